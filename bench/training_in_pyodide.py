"""Jird's half of the comparison of training. pyodide.mjs runs it, as one of:

check
time f32|mixed [portable]
"""

import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from jird import host
from jird.compiler import NumPyBackend
from jird.tasks.settling import open_backend
from jird.train import speed
from jird.train.recipe import Recipe

ODD = {"layers": 2, "width": 36, "heads": 3, "vocab": 263}
PLAIN = Recipe(steps=20, batch=3, context=37, learning_rate=3e-3)
# Architecture, sizes, recipe, and how far a loss may lie from NumPy's.
CHECKS = [
    ("nanogpt-v1", ODD, replace(PLAIN, dropout=0.1, layer_drop=0.1, label_smoothing=0.1), 1e-3),
    ("llama", ODD, replace(PLAIN, precision="mixed"), 2e-2),
    ("qwen3", ODD, replace(PLAIN, accumulation=2, recompute=True), 1e-3),
    ("nanogpt-v2", speed.SIZES | {"layers": 1}, Recipe(steps=3, batch=4, context=128), 1e-3),
]


async def check() -> dict[str, float]:
    """The largest difference of a loss from NumPy's, which the tests hold to PyTorch's."""
    errors = {}
    for arch, sizes, recipe, tolerance in CHECKS:
        losses = []
        for backend in NumPyBackend(), await open_backend("gpu"):
            with closing(backend):
                losses.append(
                    await speed.teach(await speed.untrained(arch, sizes, recipe, backend), recipe.steps)
                )
        errors[arch] = float(np.abs(np.subtract(*losses)).max())
        assert errors[arch] < tolerance, errors
    return errors


async def time(precision: str, path: str = "best") -> dict[str, object]:
    if path == "portable":
        host.open_gpu = partial(host.open_gpu, portable=True)
    return await speed.bench("gpu", profile=path == "best", precision=precision)


async def main() -> None:
    task, *arguments = sys.argv[1:]
    tasks: dict[str, Callable[..., Awaitable[object]]] = {"check": check, "time": time}
    print(json.dumps(await tasks[task](*arguments)))
