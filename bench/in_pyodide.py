"""Jird's half of the comparison. pyodide.mjs runs it, as: time FOLDER DTYPE | check URL DTYPE... | kernels"""

import io
import json
import sys
from contextlib import closing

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


async def kernels() -> dict[str, int]:
    import kernel_cases

    return {"passed": await kernel_cases.check_all(host.open_gpu)}


async def time(folder: str, dtype: str) -> dict[str, object]:
    """From files picked from disk. The device is tested first, as it is only once in a browser."""
    doctor, files, peak = await jird.doctor(), await js.pick(folder), []

    def on_progress(progress: jird.Progress) -> None:
        peak.append(js.process.memoryUsage.rss())

    report = await jird.bench(files, dtype=dtype, device="gpu", profile=True, on_progress=on_progress)
    return report | {"load_resident_bytes": max(peak), "self_test": doctor["self_test"]}


async def main() -> None:
    task, *arguments = sys.argv[1:]
    print(json.dumps(await {"check": check, "kernels": kernels, "time": time}[task](*arguments)))
