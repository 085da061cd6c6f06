"""Jird's half of the comparison of training. pyodide.mjs runs it, as one of:

check
time f32|mixed [portable]
reach TEXT LOSS
fine-tune URL
"""

import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from jird import host, train
from jird.compiler import Backend, NumPyBackend
from jird.diagnostics import train_bench as speed
from jird.runtime.backends import open_backend
from jird.train.base import BaseModel
from jird.train.hyperparameters import Hyperparameters
from jird.train.settings import Settings
from jird.train.target import TrainingTarget
from jird.train.trainer import Trainer
from jird.weights.sources import open_source

ODD = {"layers": 2, "width": 36, "heads": 3, "vocab": 263}
PLAIN = Hyperparameters(steps=20, batch=3, context=37, learning_rate=3e-3)
# Architecture, sizes, hparams, and how far a loss may lie from NumPy's.
CHECKS = [
    ("nanogpt-v1", ODD, replace(PLAIN, dropout=0.1, layer_drop=0.1, label_smoothing=0.1), 1e-3),
    ("llama", ODD, replace(PLAIN, precision="mixed"), 2e-2),
    ("qwen3", ODD, replace(PLAIN, accumulation=2, recompute=True), 1e-3),
    ("llama", ODD, replace(PLAIN, optimizer="muon", orthograd=True), 1e-3),
    ("nanogpt-v2", speed.SIZES | {"layers": 1}, Hyperparameters(steps=3, batch=4, context=128), 1e-3),
]


async def check() -> dict[str, float]:
    """The largest difference of a loss from NumPy's, which the tests hold to PyTorch's."""
    errors = {}
    for arch, sizes, hparams, tolerance in CHECKS:
        losses = []
        for backend in NumPyBackend(), await open_backend("gpu"):
            with closing(backend):
                losses.append(
                    await speed.train_steps(
                        await speed.untrained(arch, sizes, hparams, backend), hparams.steps
                    )
                )
        errors[arch] = float(np.abs(np.diff(losses, axis=0)).max())
        assert errors[arch] < tolerance, errors
    return errors


async def time(precision: str) -> dict[str, object]:
    return await speed.bench("gpu", profile=True, precision=precision)


async def reach(text: str, goal: str) -> dict[str, object]:
    """A default run on characters, until its training loss is down to `goal`. Compiling is not counted."""
    options: dict[str, Any] = {
        "arch": "nanogpt-v2",
        "size": "medium",
        "tokenizer": "char",
        "sample_tokens": 0,
    }
    with closing(await train.start([Path(text)], out=Path("/tmp/reach"), log_every=20, **options)) as run:
        marks: list[tuple[float, train.Metrics]] = []

        def note(metrics: train.Metrics) -> None:
            marks.append((perf_counter(), metrics))
            if metrics.loss <= float(goal):
                run.pause()

        await run.train(on_metrics=note)
    (start, first), (end, last) = marks[0], marks[-1]
    seconds = (end - start) * last.step / (last.step - first.step)
    return {
        "loss": last.loss,
        "validation_loss": last.validation_loss,
        "steps": last.step,
        "seconds": seconds,
    }


async def fine_tune(url: str) -> dict[str, object]:
    """Over a frozen q4 base: the first layer's gradient against PyTorch's, and then the speed of LoRA."""
    base = await BaseModel.open(open_source(url, "main", None))
    wanted = json.loads(await base.folder.origin.read("gradient.json") or b"")
    tokens = np.array(wanted.pop("tokens"))
    usual = Settings(
        base=url, dtype="q4", batch=len(tokens), context=tokens.shape[1] - 1, steps=1000, lr=1e-4
    )

    async def trainer(backend: Backend, settings: Settings) -> Trainer:
        await (target := TrainingTarget(base, settings, backend)).load(backend, lambda progress: None)
        return target.trainer

    with closing(await open_backend("gpu")) as backend:
        first_layer = await trainer(backend, replace(usual, train_layers=[0], recompute=True))
        await first_layer.step(tokens[:, :-1], tokens[:, 1:])
        (found,) = await first_layer.metrics()
    errors = {f"{name}_error": abs(getattr(found, name) / value - 1) for name, value in wanted.items()}
    assert max(errors.values()) < 1e-3, errors
    with closing(await open_backend("gpu")) as backend:
        start = perf_counter()
        lora = await trainer(backend, replace(usual, lora=8, lora_alpha=16))
        return errors | await speed.figures(lora, start, profile=True)


async def main() -> None:
    task, *arguments = sys.argv[1:]
    if arguments[-1:] == ["portable"]:
        host.open_gpu, arguments = partial(host.open_gpu, portable=True), arguments[:-1]
    tasks: dict[str, Callable[..., Awaitable[object]]] = {
        "check": check,
        "time": time,
        "reach": reach,
        "fine-tune": fine_tune,
    }
    print(json.dumps(await tasks[task](*arguments)))
