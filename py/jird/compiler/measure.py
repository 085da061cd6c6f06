"""Times kernels on a device: alone, as parts of a program, and against what the device can do at best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jird import graph as g
from jird.compiler.backend import GpuBackend
from jird.compiler.kernel import Dispatch, Kernel, Scratch, Work, dispatch
from jird.compiler.lowering import lower
from jird.compiler.tuning import Tuning
from jird.host import Gpu, memory_budget

LONG_ENOUGH = 0.01  # seconds: browsers round timestamps to a tenth of a millisecond
MOST_DISPATCHES = 2000  # in one timed pass


@dataclass(frozen=True)
class Speed:
    seconds: float
    work: Work

    @property
    def bytes_per_second(self) -> float:
        return self.work.nbytes / self.seconds

    @property
    def flops(self) -> float:
        return self.work.flops / self.seconds


def total_work(dispatches: Sequence[Dispatch], keys: int = 0) -> Work:
    """With `keys` as the mean number that a token attends to."""
    shares = [(each.work, keys if each.work.per_key else 1) for each in dispatches]
    return Work(sum(work.nbytes * n for work, n in shares), sum(work.flops * n for work, n in shares))


async def speed(backend: GpuBackend, dispatches: Sequence[Dispatch], keys: int = 0) -> Speed:
    """Of one run of the dispatches. One run is a warm-up, and the next shows how many to time."""
    replay = await backend.link(dispatches)
    await backend.gpu.seconds(replay, 1)
    seconds = await backend.gpu.seconds(replay, 1)
    if (times := min(round(LONG_ENOUGH / seconds), MOST_DISPATCHES // len(dispatches))) > 1:
        seconds = await backend.gpu.seconds(replay, times) / times
    return Speed(seconds, total_work(dispatches, keys))


def by_kernel(dispatches: Sequence[Dispatch]) -> list[list[Dispatch]]:
    """Timing all of a kernel's dispatches in one pass keeps the timer's own cost out of the result."""
    groups: dict[Kernel, list[Dispatch]] = defaultdict(list)
    for each in dispatches:
        groups[each.kernel].append(each)
    return list(groups.values())


def projection(weight: g.Weight, tuning: Tuning, tokens: int = 1, batch: int = 1) -> list[Dispatch]:
    """A linear layer alone. Its buffers hold zeros, which take as long as any other values."""
    return lower([g.Linear(g.Slot((batch, tokens, weight.width), np.float32), weight)], tuning)


async def ceilings(gpu: Gpu, tuning: Tuning) -> dict[str, float]:
    """The most that the device reads and computes, and the matvec on a matrix too large for its caches."""
    software = gpu.adapter.software
    nbytes = min(
        gpu.adapter.binding_bytes, 16 << 20 if software else memory_budget(True) // 160 * 16, 512 << 20
    )
    operands = {"source": Scratch(nbytes), "out": Scratch(16)}
    reading = dispatch("read_ceiling", (nbytes >> 15, 1, 1), operands, ["out"])
    groups = 8 if software else 4096  # of 256 threads, with 256 rounds of 64 multiply-adds
    computing = dispatch("arithmetic_ceiling", (groups, 1, 1), {"out": Scratch(16)}, ["out"])
    matrix = g.Weight("probe", (nbytes // (4 * g.Q4.row_words(4096)), 4096), g.Q4)

    async def alone(*dispatches: Dispatch) -> Speed:
        backend = GpuBackend(gpu, tuning)
        try:
            return await speed(backend, dispatches)
        finally:
            backend.release()

    read = await alone(replace(reading, work=Work(nbytes)))
    arithmetic = await alone(replace(computing, work=Work(flops=groups * 256 * 256 * 64 * 2)))
    matvec = await alone(*projection(matrix, tuning))
    await gpu.check()
    return {
        "read_gbps": read.bytes_per_second / 1e9,
        "arithmetic_tflops": arithmetic.flops / 1e12,
        "matvec_bandwidth_share": matvec.bytes_per_second / read.bytes_per_second,
    }
