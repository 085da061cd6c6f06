"""Jird's half of the comparison. pyodide.mjs runs it, as one of:

kernels
check URL DTYPE...
time FOLDER DTYPE [portable]
"""

import io
import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

import js
import numpy as np
from pyodide.http import pyfetch

import jird
from jird import host


async def check(url: str, *dtypes: str) -> dict[str, float]:
    """The relative error of the logits against PyTorch's, through prefill and through cached decode."""
    reference = np.load(io.BytesIO(await (await pyfetch(f"{url}/reference.npz")).bytes()))
    ids, want = reference["ids"].tolist(), reference["logits"]
    errors = {}
    for dtype in dtypes:
        with closing(await jird.load(url, dtype=dtype, device="gpu")) as model:
            for name, chunk in ("prefill", 64), ("decode", 1):
                got = (await model._decoder.logits(ids, chunk))[:, ::97]
                errors[f"{dtype} {name}"] = float(np.abs(got - want).max() / np.abs(want).max())
    assert all(error < 5e-3 for error in errors.values()), errors
    return errors


async def kernels() -> dict[str, object]:
    import kernel_cases

    passed = await kernel_cases.check_all(host.open_gpu, ["gpu", "tuned", "small tile"])
    return {"passed": passed, "fast tiles": await kernel_cases.check_fast_tiles(host.open_gpu)}


async def time(folder: str, dtype: str, path: str = "best") -> dict[str, object]:
    """From files picked from disk. The device is tested first, as it is only once in a browser."""
    if path == "portable":
        host.open_gpu = partial(host.open_gpu, portable=True)
    doctor, files, peak = await jird.doctor(), await js.pick(folder), []

    def on_progress(progress: jird.Progress) -> None:
        peak.append(js.process.memoryUsage.rss())

    report = await jird.bench(files, dtype=dtype, device="gpu", profile=True, on_progress=on_progress)
    return report | {"load_resident_bytes": max(peak), "self_test": doctor["self_test"]}


async def main() -> None:
    task, *arguments = sys.argv[1:]
    tasks: dict[str, Callable[..., Awaitable[object]]] = {"check": check, "kernels": kernels, "time": time}
    print(json.dumps(await tasks[task](*arguments)))
