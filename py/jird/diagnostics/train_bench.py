"""`jird bench --train`: how fast a small model trains on this device, and where the time goes."""

import statistics
import time
from contextlib import closing
from typing import Any

import numpy as np

from jird.compiler import Backend, measure
from jird.compiler.linker import Launch
from jird.host import Gpu
from jird.runtime.backends import open_backend
from jird.train import scratch
from jird.train.hyperparameters import Hyperparameters
from jird.train.trainer import Trainer

SIZES = {"layers": 6, "width": 256, "heads": 4, "context": 128, "vocab": 2000, "batch": 32}
PATIENCE = 3.0  # seconds of timing
LOG_SECONDS = 0.5  # between read-backs, as in a run


async def bench(device: str = "auto", profile: bool = False, precision: str = "f32") -> dict[str, Any]:
    """Trains nanogpt-v2 on made-up text. docs/performance.md explains each key."""
    with closing(await open_backend(device)) as backend:
        gpu = backend.gpu
        # A CPU would take minutes over the whole batch.
        sizes = SIZES if gpu and not gpu.adapter.software else SIZES | {"batch": 1}
        hparams = Hyperparameters(1000, sizes["batch"], sizes["context"], precision=precision)
        start = time.perf_counter()
        trainer = await untrained("nanogpt-v2", sizes, hparams, backend)
        report = {"device": backend.device_name, "precision": precision, "sizes": sizes}
        return report | await figures(trainer, start, profile)


async def figures(trainer: Trainer, start: float, profile: bool) -> dict[str, Any]:
    """Times a trainer that has its weights. `start` is when its set-up began."""
    backend, hparams = trainer.backend, trainer.hparams
    first, _ = await _round(trainer, 1)
    ready, steps = time.perf_counter(), 1
    rounds: list[float] = []
    while not rounds or time.perf_counter() - ready < PATIENCE:
        last, seconds = await _round(trainer, steps)
        rounds.append(seconds)
        steps = max(round(LOG_SECONDS / seconds), 1)
    seconds, dispatches = statistics.median(rounds), trainer.launches()
    report: dict[str, Any] = {
        "start_s": ready - start,
        "train_tps": hparams.batch * hparams.context / seconds,
        "step_ms": seconds * 1e3,
        "first_loss": first,
        "last_loss": last,
        "memory_bytes": trainer.nbytes(backend),
        "dispatches_per_step": len(dispatches),
    }
    if profile and (gpu := backend.gpu):
        report["gpu_ms_per_step"] = (await measure.speed(gpu, dispatches)).seconds * 1e3
        keys = hparams.context // 2
        report["profile"] = [await _profile(gpu, each, keys) for each in measure.by_kernel(dispatches)]
    return report


async def untrained(arch: str, sizes: dict[str, int], hparams: Hyperparameters, backend: Backend) -> Trainer:
    layers = sizes["layers"]
    config = scratch.config(arch, layers, sizes["width"], sizes["heads"], hparams.context, sizes["vocab"])
    trainer = Trainer(scratch.network(config), hparams)
    await trainer.start(backend)
    for name, weight in trainer.weights.items():
        trainer.write(name, scratch.initial(name, weight.shape, layers, hparams.seed, std=0.02))
    return trainer


async def train_steps(trainer: Trainer, steps: int) -> list[float]:
    """Trains on new text and returns the losses. Each id is a little above the one before."""
    hparams, random = trainer.hparams, np.random.default_rng(trainer.steps)
    for _ in range(steps):
        rises = random.integers(0, 8, (hparams.batch * hparams.accumulation, hparams.context + 1))
        tokens = rises.cumsum(axis=1) % trainer.network.vocabulary
        await trainer.step(tokens[:, :-1], tokens[:, 1:])
    return [each.loss for each in await trainer.metrics()]


async def _round(trainer: Trainer, steps: int) -> tuple[float, float]:
    """The last loss, and the seconds of a step."""
    start = time.perf_counter()
    losses = await train_steps(trainer, steps)
    return losses[-1], (time.perf_counter() - start) / steps


async def _profile(gpu: Gpu, dispatches: list[Launch], keys: int) -> dict[str, Any]:
    speed = await measure.speed(gpu, dispatches, keys)
    kernel = dispatches[0].dispatch.kernel
    constants: dict[str, Any] = dict(kernel.constants)
    shape = constants.get("sizes") or [
        constants[key] for key in ("rows", "width", "size") if key in constants
    ]
    return {
        "kernel": f"{kernel.label} {'x'.join(map(str, shape))}".strip(),
        "dispatches": len(dispatches),
        "ms": speed.seconds * 1e3,
        "gbps": speed.bytes_per_second / 1e9,
        "tflops": speed.flops / 1e12,
    }
