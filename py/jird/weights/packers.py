"""Turns the pieces of a checkpoint into weights on a back end."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jird.compiler import Backend, GpuBackend, NumPyBackend, Scratch, Shard, dispatch, lower
from jird.graph import BLOCK, Tensor, Weight
from jird.host import Bytes, to_bytes
from jird.weights.pieces import Piece, Segment

PACK_WORKGROUPS = 256


def open_packer(
    backend: Backend, outputs: Sequence[Tensor], plan: Sequence[Piece]
) -> "_GpuPacker | _NumPyPacker":
    if isinstance(backend, GpuBackend):
        return _GpuPacker(backend, outputs, max(piece.nbytes for piece in plan))
    assert isinstance(backend, NumPyBackend)
    return _NumPyPacker(backend)


class _NumPyPacker:
    """NumPy computes in f32, so it keeps the f32 values that each format stands for."""

    def __init__(self, backend: NumPyBackend) -> None:
        self.backend = backend

    async def pack(self, piece: Piece, data: Bytes) -> None:
        raw = np.frombuffer(to_bytes(data), np.uint8)
        for segment in piece.segments:
            weight, rows = segment.weight, segment.rows
            values = segment.stored.widen(raw[segment.offset : segment.offset + segment.nbytes])
            values = values.reshape(len(rows), *weight.shape[1:])
            if weight.format.bits < segment.stored.bits:
                values = weight.format.unpack(weight.format.pack(values), weight.width)
            self.backend.array(weight)[rows.start : rows.stop] = values

    async def finish(self) -> None:
        pass


class _GpuPacker:
    """Writes each piece to one staging buffer, from which wgsl/pack.wgsl fills the shards."""

    def __init__(self, backend: GpuBackend, outputs: Sequence[Tensor], largest_piece: int) -> None:
        self.backend = backend
        self.source, self.job = Scratch(largest_piece), Scratch(32)
        self.packed: asyncio.Future[object] | None = None
        self.homes: dict[Weight, list[tuple[Shard, range]]] = defaultdict(list)
        memories = (memory for each in lower(outputs, backend.tuning) for memory in each.memories)
        for shard in dict.fromkeys(memory for memory in memories if isinstance(memory, Shard)):
            backend.buffer(shard)
            for weight, places in shard.bank.places():
                self.homes[weight].append((shard, places))

    async def pack(self, piece: Piece, data: Bytes) -> None:
        if self.packed:
            await self.packed  # or a fast source would pile its bytes up in the queue
        else:
            await self.backend.check()  # a GPU too small for the shards says so before the download
        self.backend.gpu.write(self.backend.buffer(self.source), data)
        for segment in piece.segments:
            for shard, places in self.homes[segment.weight]:
                await self._pack(segment, shard, places[segment.rows.start : segment.rows.stop])
        self.packed = asyncio.ensure_future(
            self.backend.gpu.read(self.backend.buffer(self.job), 0, 4, np.uint32)
        )

    async def _pack(self, segment: Segment, shard: Shard, places: range) -> None:
        """`places` are the bank's rows for the segment's. Those that lie in this shard are packed."""
        skipped, wanted = (
            len(range(places.start, end, places.step)) for end in (shard.first, shard.first + shard.rows)
        )
        if not (here := places[skipped:wanted]):
            return
        bank, format = shard.bank, shard.bank.format
        job = (
            segment.offset * 8 // segment.stored.bits + skipped * bank.width,
            len(here),
            bank.width,
            here.start - shard.first,
            here.step,
            bank.row_bytes // 4,
            format.code_words(bank.width),
        )
        kernel = dispatch(
            "pack",
            (PACK_WORKGROUPS, 1, 1),
            {"job": self.job, "source": self.source, "shard": shard},
            ["shard"],
            stored=segment.stored,
            format=format,
            size=1 if bank.is_vector else format.group or BLOCK,
            threads=PACK_WORKGROUPS * 64,
        )
        run = await self.backend.link([kernel])
        self.backend.gpu.write(self.backend.buffer(self.job), np.array(job, np.uint32).tobytes())
        run(1)

    async def finish(self) -> None:
        if self.packed:
            await self.packed
        await self.backend.check()
        for memory in (self.source, self.job):
            self.backend.gpu.free(self.backend.buffers.pop(memory))
