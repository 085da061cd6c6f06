"""A brief run that times a few variants of the two kernels that matter most, and keeps the best."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from jird import graph as g
from jird.compiler import measure
from jird.compiler.backend import GpuBackend
from jird.compiler.kernel import Dispatch
from jird.compiler.tuning import Tuning
from jird.host import Gpu

T = TypeVar("T", bound=Hashable)
LONGEST_DISPATCH = 0.1  # seconds


async def tune(gpu: Gpu, tuning: Tuning) -> Tuning:
    backend = GpuBackend(gpu, tuning)
    tall, square = (g.Weight("probe", (rows, 1024), g.Q4) for rows in (32768, 1024))
    shapes = [(1, 1), (2, 1)] + [(2, 2)] * (gpu.adapter.workgroup_bytes >= 32 << 10)

    def matmuls(batch: int) -> dict[tuple[int, int], list[Dispatch]]:
        variants = {shape: replace(tuning, matmul=shape, sparse_matmul=shape) for shape in shapes}
        return {shape: measure.projection(square, each, 512, batch) for shape, each in variants.items()}

    async def best(probes: Mapping[T, Sequence[Dispatch]]) -> tuple[T, measure.Speed]:
        await backend.commands([each for probe in probes.values() for each in probe])  # compiles all at once
        speeds = {choice: await measure.speed(backend, probe) for choice, probe in probes.items()}
        return min(speeds.items(), key=lambda pair: pair[1].seconds)

    try:
        unorm, _ = await best(
            {way: measure.projection(tall, replace(tuning, unorm=way)) for way in (True, False)}
        )
        sparse, _ = await best(matmuls(batch=1))
        dense, speed = await best(matmuls(batch=6))
        await gpu.check()
    finally:
        backend.release()
    flops = speed.flops * LONGEST_DISPATCH
    return replace(tuning, unorm=unorm, matmul=dense, sparse_matmul=sparse, dispatch_flops=flops)
