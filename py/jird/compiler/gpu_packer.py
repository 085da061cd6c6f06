"""Packs weights on the GPU. A piece goes through pack.wgsl or repack.wgsl, and on through place.wgsl."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from jird.compiler.kernel import Memory, Scratch, dispatch
from jird.compiler.layout import Shard
from jird.compiler.linker import Linker
from jird.compiler.packer import Packer, Region, RegionSource, starts
from jird.errors import DeviceError
from jird.graph import BLOCK, Array, Constant, Format, Weight
from jird.graph.formats import MIN_SCALE, TRIMS
from jird.host.gpu import Replay
from jird.io.files import Bytes, length

WORKGROUPS = 512
IN_FLIGHT = 2  # pieces in the GPU's queue, or a fast source would pile its bytes up there
# By bits: how far a kernel's rounding of floats may be from NumPy's, as a fraction of their norm.
TOLERANCE = {4: 0.2, 8: 0.02, 16: 2e-3, 32: 0.0}


class _Job(NamedTuple):
    """One run of a kernel. The numbers are the fields of its `Job` struct."""

    kernel: str
    source: Memory
    target: Memory
    numbers: tuple[int, ...]
    constants: tuple[tuple[str, Hashable], ...] = ()
    order: Constant | None = None


class GpuPacker(Packer):
    """A cache keeps packed bytes for good, so each kernel's first result is checked against NumPy's."""

    def __init__(
        self,
        linker: Linker,
        homes: Callable[[Weight], list[Shard]],
        filled: set[Weight],
        source_bytes: int,
        packed_bytes: int,
    ) -> None:
        super().__init__(filled)
        self.linker, self.gpu, self.homes = linker, linker.gpu, homes
        self.source, self.packed, self.job = Scratch(source_bytes), Scratch(packed_bytes), Scratch(64)
        self.programs: dict[Hashable, Replay] = {}
        self.verified: set[Hashable] = set()
        self.in_flight: deque[asyncio.Future[Bytes]] = deque()

    async def pack(
        self, regions: Sequence[Region], sources: Sequence[RegionSource], data: Sequence[Bytes], keep: bool
    ) -> Bytes | None:
        async with self.gpu.exclusive:
            await self._wait()
            bases = list(accumulate((-(-length(part) // 4) * 4 for part in data), initial=0))
            for part, base in zip(data, bases, strict=False):
                self.gpu.write(self.linker.buffer(self.source), part, base)
            for (region, start), source in zip(starts(regions), sources, strict=True):
                job = self._packing(region, source, bases, start)
                await self._run(job)
                # A file may hold its codes and its scales apart, and a kernel reads each in its own way.
                kind = (
                    job.constants,
                    region.words.start >= region.weight.format.code_words(region.weight.width),
                )
                if kind not in self.verified and await self._verify(region, source, bases, start):
                    self.verified.add(kind)
            packed = await self._place(regions, 4 * sum(region.size for region in regions) if keep else 4)
        return await packed if keep else None

    async def place(self, regions: Sequence[Region], packed: Bytes) -> None:
        async with self.gpu.exclusive:
            await self._wait()
            self.gpu.write(self.linker.buffer(self.packed), packed)
            await self._place(regions, 4)

    async def finish(self) -> None:
        await asyncio.gather(*self.in_flight)
        await self.gpu.check()
        self.linker.free([self.source, self.packed, self.job])
        await super().finish()

    async def _wait(self) -> None:
        if len(self.in_flight) == IN_FLIGHT:
            await self.in_flight.popleft()

    async def _verify(self, region: Region, source: RegionSource, bases: Sequence[int], start: int) -> bool:
        """Raises if a corner of the packed region is wrong. False if its values cannot show that."""
        corner = source.corner() if source.corner else source
        parts = await asyncio.gather(*(self._source(bases[i] + at, size) for i, at, size in corner.extents))
        floats = source.encoding if isinstance(source.encoding, Format) else None
        if floats and not (np.abs(floats.widen(parts[0])) < 65504).all():  # packers saturate in other ways
            return False
        want = corner.pack(parts)
        size = 4 * len(want) * len(region.words)
        got = await self.gpu.read(self.linker.buffer(self.packed), 4 * start, size, np.uint32)
        await self.gpu.check()
        if not _agree(region, got.reshape(len(want), -1)[:, : want.shape[1]], want, bool(floats)):
            raise DeviceError(
                f"This GPU ({self.gpu.adapter.name}) fails Jird's self-test: it packs {region.weight.name} "
                'wrongly. Update the browser or the driver, or use device="cpu".'
            )
        return bool(want.any())

    async def _source(self, offset: int, size: int) -> Array:
        """Reads bytes of the piece back from the GPU, which is the only way that they reach Python."""
        skipped = offset % 4
        padded = -(-(skipped + size) // 4) * 4
        data = await self.gpu.read(self.linker.buffer(self.source), offset - skipped, padded, np.uint8)
        return data[skipped : skipped + size].copy()

    async def _place(self, regions: Sequence[Region], nbytes: int) -> "asyncio.Future[Bytes]":
        """Queues the copy of the packed piece to its shards, then a read of its first bytes."""
        for region, start in starts(regions):
            if region.weight.on_device:
                self._count(region)
                for job in self._placings(region, start):
                    await self._run(job)
        done = self.gpu.read_bytes(self.linker.buffer(self.packed), nbytes)
        self.in_flight.append(done)
        return done

    def _packing(self, region: Region, source: RegionSource, bases: Sequence[int], start: int) -> _Job:
        weight, rows, words, stored = region.weight, len(region.rows), region.words, source.encoding
        format, width = weight.format, weight.width if weight.shape[1:] else 1
        offsets = [bases[index] + at for index, at, _ in source.extents]
        if not isinstance(stored, Format):
            numbers = (*[*offsets, 0, 0][:3], start, rows, words.start, len(words), source.first_column)
            numbers += (width, format.code_words(width), format.entry_words(width))
            return _Job(
                "packing/repack",
                self.source,
                self.packed,
                numbers,
                (("encoding", stored), ("format", format)),
            )
        numbers = (offsets[0] * 8 // stored.bits, start, rows, width, len(words), format.code_words(width))
        numbers += (1, rows) if weight.transposed else (width, 1)
        size = (format.group or BLOCK) if weight.shape[1:] else 1
        constants = (("stored", stored), ("format", format), ("size", size), ("trims", TRIMS))
        return _Job(
            "packing/pack", self.source, self.packed, numbers, (*constants, ("conversion", source.conversion))
        )

    def _placings(self, region: Region, start: int) -> Iterator[_Job]:
        weight, rows, words, row_order = region.weight, region.rows, region.words, region.row_order
        code_words = weight.format.code_words(weight.width)
        order = region.order if words.start < code_words else None
        constants = (("bits", weight.format.bits),) if order else ()
        # A bias may serve two linears, as Whisper's does, and then has two places in its fused weight.
        homes = ((shard, *place) for shard in self.homes(weight) for place in shard.fused.places())
        for shard, places in ((shard, places) for shard, each, places in homes if each is weight):
            touched = places[row_order.reach(rows)]
            if touched[0] < shard.first + shard.rows and touched[-1] >= shard.first:
                numbers: tuple[int, ...] = (start, rows.start, len(rows), words.start, len(words), *row_order)
                numbers += (places.start, places.step, shard.first, shard.rows)
                numbers += (shard.fused.row_bytes // 4, code_words)
                yield _Job("packing/place", self.packed, shard, numbers, constants, order)

    async def _run(self, job: _Job) -> None:
        key = job._replace(numbers=())
        if key not in self.programs:
            operands = {"job": self.job, "source": job.source, "out": job.target, "order": job.order}
            constants = dict(job.constants, threads=WORKGROUPS * 64)
            kernel = dispatch(job.kernel, (WORKGROUPS, 1, 1), operands, ["out"], **constants)
            self.programs[key] = self.gpu.program([each.command for each in await self.linker.link([kernel])])
        self.gpu.write(self.linker.buffer(self.job), np.array(job.numbers, np.uint32).tobytes())
        self.programs[key](1)


def _agree(region: Region, got: Array, want: Array, from_floats: bool) -> bool:
    weight, format = region.weight, region.weight.format
    if from_floats and weight.shape[1:]:
        got, want = (format.unpack(np.ascontiguousarray(words), weight.width) for words in (got, want))
        flushed = MIN_SCALE * want.size**0.5  # some GPUs read and write tiny f16 values as zero
        return bool(np.linalg.norm(got - want) <= TOLERANCE[format.bits] * np.linalg.norm(want) + flushed)
    # Codes are copied. Floats may be computed, and so differ in their last bit or the sign of a zero.
    first_float = 0 if from_floats else max(format.code_words(weight.width) - region.words.start, 0)
    same = got == want
    if from_floats or format.affine == "f32":
        a, b = (words[:, first_float:].view(np.float32) for words in (got, want))
        same[:, first_float:] |= np.isclose(a, b, 1e-6, MIN_SCALE if from_floats else 1e-30, equal_nan=True)
    return bool(same.all())
