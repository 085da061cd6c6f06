"""Streams a checkpoint's bytes to a back end, a few pieces at a time."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import numpy as np

from jird.compiler import Backend, GpuBackend, NumPyBackend, Scratch, Shard, dispatch, lower
from jird.errors import SourceError
from jird.graph import BLOCK, Tensor, Weight, in_order
from jird.host import Bytes, Folder, to_bytes
from jird.weights import pieces
from jird.weights.pieces import Piece, Segment
from jird.weights.safetensors import Stored

FETCHES = 4  # pieces on their way at once
PACK_WORKGROUPS = 256


async def upload(
    folder: Folder,
    tensors: Mapping[str, Stored],
    outputs: Sequence[Tensor],
    backend: Backend,
    on_progress: Callable[[int, int], None],
) -> None:
    """Loads the weights of the graph that ends in `outputs`. Progress is (bytes done, bytes in all)."""
    plan = pieces.plan((node for node in in_order(outputs) if isinstance(node, Weight)), tensors, pieces.PIECE_BYTES)
    packer: _GpuPacker | _NumPyPacker
    if isinstance(backend, GpuBackend):
        packer = _GpuPacker(backend, outputs, max(piece.nbytes for piece in plan))
    else:
        assert isinstance(backend, NumPyBackend)
        packer = _NumPyPacker(backend)

    fetches = (asyncio.ensure_future(folder.read_range(p.file, p.start, p.start + p.nbytes)) for p in plan)
    flying = deque(islice(fetches, FETCHES))
    done, total = 0, sum(piece.nbytes for piece in plan)
    try:
        on_progress(done, total)
        for piece in plan:
            data = await flying.popleft()
            if data is None:
                raise SourceError(f"{piece.file} vanished from {folder.label} while it was being read.")
            flying.extend(islice(fetches, 1))
            await packer.pack(piece, data)
            on_progress(done := done + piece.nbytes, total)
        await packer.finish()
    finally:
        for fetch in flying:
            fetch.cancel()
        await asyncio.gather(*flying, return_exceptions=True)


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
        self.packed = asyncio.ensure_future(self.backend.gpu.read(self.backend.buffer(self.job), 0, 4, np.uint32))

    async def _pack(self, segment: Segment, shard: Shard, places: range) -> None:
        """`places` are the bank's rows for the segment's. Those that lie in this shard are packed."""
        skipped, wanted = (len(range(places.start, end, places.step)) for end in (shard.first, shard.first + shard.rows))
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
