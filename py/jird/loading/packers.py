"""Describes the pieces of a checkpoint to a back end's packer, which knows nothing of files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jird.compiler import Backend
from jird.compiler.packer import Extent, Region, RegionSource
from jird.graph import Array
from jird.io.files import Bytes
from jird.weights.pieces import Piece, WeightSlice, pack_slice
from jird.weights.tensors import FLOATS

CORNER_ROWS = 8


class PiecePacker:
    """Calls may overlap, and pieces may come in any order."""

    def __init__(self, backend: Backend, plan: Sequence[Piece]) -> None:
        source_bytes = max(sum(read.stop - read.start + 4 for read in piece.reads) for piece in plan)
        self._packer = backend.packer(source_bytes, max(piece.packed_bytes for piece in plan))

    async def pack(self, piece: Piece, data: Sequence[Bytes], keep: bool) -> Bytes | None:
        """Loads a piece from the bytes of its reads. With `keep`, returns its packed form."""
        sources = [_source(piece, weight_slice) for weight_slice in piece.slices]
        return await self._packer.pack(_regions(piece), sources, data, keep)

    async def place(self, piece: Piece, packed: Bytes) -> None:
        """Loads a piece from its packed form."""
        await self._packer.place(_regions(piece), packed)

    async def finish(self) -> None:
        await self._packer.finish()


def _regions(piece: Piece) -> list[Region]:
    return [Region(s.weight, s.rows, s.words, s.tensor.row_order, s.tensor.order) for s in piece.slices]


def _source(piece: Piece, weight_slice: WeightSlice) -> RegionSource:
    extents = tuple(Extent(*piece.locate(span), span.stop - span.start) for span in weight_slice.spans)
    encoding = weight_slice.tensor.encoding or FLOATS[weight_slice.tensor.dtype]
    source = RegionSource(encoding, extents, weight_slice.first_column, partial(pack_slice, weight_slice))
    return source._replace(
        corner=partial(_corner, weight_slice, source), conversion=weight_slice.tensor.conversion
    )


def _corner(weight_slice: WeightSlice, source: RegionSource) -> RegionSource:
    weight, encoding = weight_slice.weight, weight_slice.tensor.encoding
    rows, words = weight_slice.rows, weight_slice.words
    if not (encoding and encoding.transposed):
        rows = rows[:CORNER_ROWS]
    elif words.start < weight.format.code_words(weight.width):
        words = words[: weight.format.bits]  # one block of every row
    corner = replace(weight_slice, rows=rows, words=words)
    if weight.transposed:  # the first rows are spread over all of its bytes

        def pack(parts: Sequence[Array]) -> Array:
            columns = parts[0].reshape(weight.width, len(weight_slice.rows), -1)
            return pack_slice(corner, [columns[:, : len(rows)].reshape(-1)])

        return source._replace(pack=pack)
    extents = tuple(
        extent._replace(size=extent.size * corner.packed_bytes // weight_slice.packed_bytes)
        for extent in source.extents
    )
    return source._replace(extents=extents, pack=partial(pack_slice, corner))
