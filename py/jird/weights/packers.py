"""Turns the pieces of a checkpoint into weights on a back end.

A piece is first packed, which gives the bytes that a cache keeps, and those are then put in their places.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from jird.compiler import Backend, GpuBackend, NumPyBackend, Program, Scratch, Shard, dispatch, lower
from jird.compiler.kernel import Memory
from jird.graph import BLOCK, Array, Tensor, Weight
from jird.host import Bytes, to_bytes
from jird.weights.pieces import Piece, Segment
from jird.weights.safetensors import FLOATS

WORKGROUPS = 512
IN_FLIGHT = 2  # pieces in the GPU's queue, or a fast source would pile its bytes up there


class Packer(Protocol):
    """Calls may overlap, and pieces may come in any order."""

    async def pack(self, piece: Piece, data: Sequence[Bytes], keep: bool) -> Bytes | None:
        """Loads a piece from the bytes of its reads. With `keep`, returns its packed form."""

    async def place(self, piece: Piece, packed: Bytes) -> None:
        """Loads a piece from its packed form."""

    async def finish(self) -> None: ...


def open_packer(backend: Backend, outputs: Sequence[Tensor], plan: Sequence[Piece]) -> Packer:
    if isinstance(backend, GpuBackend):
        return _GpuPacker(backend, outputs, plan)
    assert isinstance(backend, NumPyBackend)
    return _NumPyPacker(backend)


def _starts(piece: Piece) -> Iterator[tuple[Segment, int]]:
    """Each segment, with the word of the packed piece at which it starts."""
    sizes = (segment.packed_bytes // 4 for segment in piece.segments)
    return zip(piece.segments, accumulate(sizes, initial=0), strict=False)


class _NumPyPacker:
    """NumPy computes in f32, so it keeps the f32 values that each format stands for."""

    def __init__(self, backend: NumPyBackend) -> None:
        self.backend = backend

    async def pack(self, piece: Piece, data: Sequence[Bytes], keep: bool) -> Bytes | None:
        reads = [np.frombuffer(to_bytes(each), np.uint8) for each in data]
        packed = []
        for segment in piece.segments:
            read, offset = piece.locate(segment.spans[0])
            values = FLOATS[segment.tensor.dtype].widen(reads[read][offset : offset + segment.nbytes])
            values = values.reshape(len(segment.rows), -1)
            words = segment.weight.format.pack(values) if segment.weight.shape[1:] else values.view(np.uint32)
            self._place(segment, words)
            packed.append(words)
        return b"".join(words.tobytes() for words in packed) if keep else None

    async def place(self, piece: Piece, packed: Bytes) -> None:
        words = np.frombuffer(to_bytes(packed), np.uint32)
        for segment, start in _starts(piece):
            self._place(
                segment, words[start : start + segment.packed_bytes // 4].reshape(len(segment.rows), -1)
            )

    def _place(self, segment: Segment, words: Array) -> None:
        weight, rows = segment.weight, segment.rows
        values = (
            weight.format.unpack(words, weight.width) if weight.shape[1:] else words.view(np.float32)[:, 0]
        )
        self.backend.array(weight)[rows.start : rows.stop] = values

    async def finish(self) -> None:
        pass


class _Job(NamedTuple):
    """One run of a kernel. The numbers are the fields of its `Job` struct."""

    kernel: str
    source: Memory
    target: Memory
    numbers: tuple[int, ...]
    constants: tuple[tuple[str, Hashable], ...] = ()


class _GpuPacker:
    """A piece goes from one staging buffer to another by wgsl/pack.wgsl, and to the shards by place.wgsl."""

    def __init__(self, backend: GpuBackend, outputs: Sequence[Tensor], plan: Sequence[Piece]) -> None:
        self.backend, self.gpu = backend, backend.gpu
        self.source = Scratch(max(piece.nbytes + 4 * len(piece.reads) for piece in plan))
        self.packed = Scratch(max(piece.packed_bytes for piece in plan))
        self.job = Scratch(64)
        self.programs: dict[Hashable, Program] = {}
        self.flying: deque[asyncio.Future[object]] = deque()
        self.turn = asyncio.Lock()
        self.homes: dict[Weight, list[tuple[Shard, range]]] = defaultdict(list)
        memories = (memory for each in lower(outputs, backend.tuning) for memory in each.memories)
        for shard in dict.fromkeys(memory for memory in memories if isinstance(memory, Shard)):
            backend.buffer(shard)
            for weight, places in shard.bank.places():
                self.homes[weight].append((shard, places))

    async def pack(self, piece: Piece, data: Sequence[Bytes], keep: bool) -> Bytes | None:
        async with self.turn:
            await self._wait()
            self.gpu.write(self.backend.buffer(self.source), data[0])
            for segment, start in _starts(piece):
                offsets = [piece.locate(span)[1] for span in segment.spans]
                await self._run(self._packing(segment, offsets, start))
            packed = await self._spread(piece, piece.packed_bytes if keep else 4)
        return await packed if keep else None

    async def place(self, piece: Piece, packed: Bytes) -> None:
        async with self.turn:
            await self._wait()
            self.gpu.write(self.backend.buffer(self.packed), packed)
            await self._spread(piece, 4)

    async def finish(self) -> None:
        await asyncio.gather(*self.flying)
        await self.backend.check()
        for memory in (self.source, self.packed, self.job):
            if memory in self.backend.buffers:
                self.gpu.free(self.backend.buffers.pop(memory))

    async def _wait(self) -> None:
        if not self.flying:
            await self.backend.check()  # a GPU too small for the shards says so before the download
        elif len(self.flying) == IN_FLIGHT:
            await self.flying.popleft()

    async def _spread(self, piece: Piece, nbytes: int) -> "asyncio.Future[Bytes]":
        """Queues the packed piece's way to the shards, then a read of its first bytes."""
        for segment, start in _starts(piece):
            for job in self._placings(segment, start):
                await self._run(job)
        done = self.gpu.read_bytes(self.backend.buffer(self.packed), nbytes)
        self.flying.append(done)  # type: ignore[arg-type]
        return done

    def _packing(self, segment: Segment, offsets: Sequence[int], start: int) -> _Job:
        weight, stored = segment.weight, FLOATS[segment.tensor.dtype]
        format, width = weight.format, weight.width if weight.shape[1:] else 1
        numbers = (
            offsets[0] * 8 // stored.bits,
            start,
            len(segment.rows),
            width,
            len(segment.words),
            format.code_words(width),
        )
        size = (format.group or BLOCK) if weight.shape[1:] else 1
        constants = (("stored", stored), ("format", format), ("size", size))
        return _Job("pack", self.source, self.packed, numbers, constants)

    def _placings(self, segment: Segment, start: int) -> Iterator[_Job]:
        rows, words = segment.rows, segment.words
        for shard, places in self.homes[segment.weight]:
            if places[rows[0]] < shard.first + shard.rows and places[rows[-1]] >= shard.first:
                numbers = (start, rows.start, len(rows), words.start, len(words), places.start, places.step)
                numbers += (shard.first, shard.rows, shard.bank.row_bytes // 4)
                yield _Job("place", self.packed, shard, numbers)

    async def _run(self, job: _Job) -> None:
        key = job._replace(numbers=())
        if key not in self.programs:
            operands = {"job": self.job, "source": job.source, "out": job.target}
            constants = dict(job.constants, threads=WORKGROUPS * 64)
            kernel = dispatch(job.kernel, (WORKGROUPS, 1, 1), operands, ["out"], **constants)
            self.programs[key] = await self.backend.link([kernel])
        self.gpu.write(self.backend.buffer(self.job), np.array(job.numbers, np.uint32).tobytes())
        self.programs[key](1)
