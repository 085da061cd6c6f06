"""A brief run that times a few variants of the two kernels that matter most, and keeps the best."""

from dataclasses import replace
from typing import Any

from jird import graph as g
from jird.compiler import measure
from jird.compiler.backend import GpuBackend
from jird.compiler.tuning import Tuning
from jird.host import Gpu

MATVECS: list[dict[str, Any]] = [{"unorm": True}, {"unorm": False}]
MATMULS: list[dict[str, Any]] = [{"registers": (8, 8, 2)}, {"registers": (8, 4, 1)}, {"registers": (4, 4, 1)}]
LONGEST_DISPATCH = 0.1  # seconds


async def tune(gpu: Gpu, tuning: Tuning) -> Tuning:
    backend = GpuBackend(gpu, tuning)

    async def best(changes: list[dict[str, Any]], tokens: int, rows: int) -> tuple[Tuning, measure.Speed]:
        weight = g.Weight("probe", (rows, 1024), g.Q4)
        candidates = [replace(tuning, **change) for change in changes]
        probes = [measure.projection(tokens, weight, candidate) for candidate in candidates]
        await backend.commands([each for probe in probes for each in probe])  # compiles them side by side
        speeds = [await measure.speed(backend, probe) for probe in probes]
        return min(zip(candidates, speeds, strict=True), key=lambda pair: pair[1].seconds)

    try:
        tuning, _ = await best(MATVECS, 1, 32768)
        tuning, speed = await best(MATMULS, 512, 4096)
        await gpu.check()
    finally:
        backend.release()
    return replace(tuning, dispatch_flops=speed.flops * LONGEST_DISPATCH)
