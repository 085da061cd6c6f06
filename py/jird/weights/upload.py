"""Streams a checkpoint's bytes to a back end, a few pieces at a time."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from jird.compiler import Backend
from jird.errors import SourceError
from jird.graph import Tensor, Weight, in_order
from jird.host import Bytes, Folder
from jird.weights import pieces
from jird.weights.packers import open_packer
from jird.weights.safetensors import Stored

FETCHES = 4  # pieces on their way at once


async def upload(
    folder: Folder,
    tensors: Mapping[str, Stored],
    outputs: Sequence[Tensor],
    backend: Backend,
    on_progress: Callable[[int, int], object],
) -> None:
    """Loads the weights of the graph that ends in `outputs`. Progress is (bytes done, bytes in all)."""
    plan = pieces.plan(
        (node for node in in_order(outputs) if isinstance(node, Weight)), tensors, pieces.PIECE_BYTES
    )
    packer = open_packer(backend, outputs, plan)

    async def fetch_piece(piece: pieces.Piece) -> list[Bytes]:
        data = []
        for file, start, stop in piece.reads:
            if (part := await folder.read_range(file, start, stop)) is None:
                raise SourceError(f"{file} vanished from {folder.label} while it was being read.")
            data.append(part)
        return data

    fetches = (asyncio.ensure_future(fetch_piece(piece)) for piece in plan)
    flying = deque(islice(fetches, FETCHES))
    done, total = 0, sum(piece.nbytes for piece in plan)
    try:
        on_progress(done, total)
        for piece in plan:
            data = await flying.popleft()
            flying.extend(islice(fetches, 1))
            await packer.pack(piece, data, keep=False)
            on_progress(done := done + piece.nbytes, total)
        await packer.finish()
    finally:
        for fetch in flying:
            fetch.cancel()
        await asyncio.gather(*flying, return_exceptions=True)
