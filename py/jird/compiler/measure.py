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
    """Of one run of the dispatches. The first run is a warm-up, and shows how many to time."""
    replay = await backend.link(dispatches)
    times = 1
    for _ in range(2):
        seconds = await backend.gpu.seconds(replay, times) / times
        times = max(min(round(LONG_ENOUGH / seconds), MOST_DISPATCHES // len(dispatches)), 1)
    if times > 1:
        seconds = min(seconds, await backend.gpu.seconds(replay, times) / times)
    return Speed(seconds, total_work(dispatches, keys))


def by_kernel(dispatches: Sequence[Dispatch]) -> list[list[Dispatch]]:
    """Timing all of a kernel's dispatches in one pass keeps the timer's own cost out of the result."""
    groups: dict[Kernel, list[Dispatch]] = defaultdict(list)
    for each in dispatches:
        groups[each.kernel].append(each)
    return list(groups.values())


def projection(tokens: int, weight: g.Weight, tuning: Tuning) -> list[Dispatch]:
    """A linear layer alone. Its buffers hold zeros, which take as long as any other values."""
    return lower([g.Linear(g.Slot((1, tokens, weight.width), np.float32), weight)], tuning)


def read_ceiling(nbytes: int) -> list[Dispatch]:
    """Reads so many bytes, and does nothing else."""
    groups = min(nbytes // (256 * 16 * 8), 65535)
    each = dispatch("read_ceiling", (groups, 1, 1), {"source": Scratch(nbytes), "out": Scratch(16)}, ["out"])
    return [replace(each, work=Work(nbytes))]


def arithmetic_ceiling(groups: int) -> list[Dispatch]:
    """Multiplies and adds, and does nothing else."""
    each = dispatch("arithmetic_ceiling", (groups, 1, 1), {"out": Scratch(16)}, ["out"])
    return [replace(each, work=Work(flops=groups * 256 * 256 * 64 * 2))]
