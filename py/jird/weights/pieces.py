"""Plans the pieces in which weights are fetched, packed and cached. A piece is bounded before and after."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jird.errors import SourceError
from jird.graph import BLOCK, Array, Weight
from jird.graph.formats import LAYOUT
from jird.io.files import Bytes, Origin
from jird.weights.tensors import CONVERSIONS, FLOATS, TensorInfo

PIECE_BYTES = 8 << 20
TABLE_BYTES = 1 << 20  # in a piece of a table: a lookup by the host reads all of it
MAX_SLICES = 16  # in a piece; each is two submits
MAX_READS = 8
_FORMAT = attrgetter("name", "bits", "group", "refits", "affine")  # spelled out, so that keys last


class Span(NamedTuple):
    file: str
    start: int
    stop: int

    @property
    def nbytes(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class WeightSlice:
    """A rectangle of a packed weight, and the bytes that it is made from. A vector is a column."""

    weight: Weight
    tensor: TensorInfo
    rows: range
    words: range  # of each row
    spans: tuple[Span, ...]
    first_column: int = 0  # that the spans hold

    @property
    def nbytes(self) -> int:
        return sum(span.nbytes for span in self.spans)

    @property
    def packed_bytes(self) -> int:
        return 4 * len(self.rows) * len(self.words)


@dataclass(frozen=True)
class Piece:
    """A unit of fetching and caching. Its packed form is the rectangles of its slices, each row by row."""

    slices: tuple[WeightSlice, ...]

    @cached_property
    def reads(self) -> list[Span]:
        """The ranges to fetch. Neighbours are joined if that leaves each span on a word of its read."""
        reads: list[Span] = []
        for span in sorted(span for weight_slice in self.slices for span in weight_slice.spans):
            last = reads[-1] if reads else None
            if last and (last.file, last.stop) == span[:2] and last.nbytes % 4 == 0:
                reads[-1] = last._replace(stop=span.stop)
            else:
                reads.append(span)
        return reads

    @cached_property
    def nbytes(self) -> int:
        return sum(weight_slice.nbytes for weight_slice in self.slices)

    @cached_property
    def packed_bytes(self) -> int:
        return sum(weight_slice.packed_bytes for weight_slice in self.slices)

    @cached_property
    def key(self) -> str:
        """Names the packed bytes, among all that one revision of a checkpoint can give."""
        content = [
            (s.weight.name, _FORMAT(s.weight.format), s.rows.start, s.words.start, len(s.words), s.spans)
            for s in self.slices
        ]
        return hashlib.sha256(json.dumps([LAYOUT, content]).encode()).hexdigest()[:32]

    @property
    def on_device(self) -> bool:
        return self.slices[0].weight.on_device

    def locate(self, span: Span) -> tuple[int, int]:
        """The read that holds a span, and how many bytes into it."""
        return next(
            (index, span.start - read.start)
            for index, read in enumerate(self.reads)
            if read.file == span.file and read.start <= span.start < read.stop
        )


def plan(weights: Iterable[Weight], tensors: Mapping[str, TensorInfo], limit: int) -> list[Piece]:
    """Pieces in the order of the files, with tables last. Tensors that no weight uses are never fetched."""
    pieces: list[Piece] = []
    tables: list[Piece] = []
    parts = (part for weight in weights for part in _parts(weight, tensors[weight.name]))
    for weight, tensor, rows in sorted(parts, key=lambda part: (part[1].file, part[1].start)):
        for weight_slice in _cut(weight, tensor, rows, TABLE_BYTES if weight.is_table else limit):
            if weight.is_table:
                tables.append(Piece((weight_slice,)))
            elif pieces and _fits(longer := Piece((*pieces[-1].slices, weight_slice)), limit):
                pieces[-1] = longer
            else:
                pieces.append(Piece((weight_slice,)))
    return pieces + tables


def _parts(weight: Weight, tensor: TensorInfo) -> list[tuple[Weight, TensorInfo, range]]:
    """The tensors that a weight is made from, each with the rows that it fills."""
    parts = tensor.parts or (tensor,)
    rows = weight.shape[0] // len(parts)
    return [(weight, part, range(index * rows, (index + 1) * rows)) for index, part in enumerate(parts)]


def _fits(piece: Piece, limit: int) -> bool:
    return (
        max(piece.nbytes, piece.packed_bytes) <= limit
        and len(piece.slices) <= MAX_SLICES
        and len(piece.reads) <= MAX_READS
    )


def _cut(weight: Weight, tensor: TensorInfo, rows: range, limit: int) -> Iterable[WeightSlice]:
    if tensor.encoding and tensor.encoding.transposed:
        yield from _cut_columns(weight, tensor, rows, tensor.encoding.format.group, limit)
        return
    words = range(weight.format.row_words(weight.width) if weight.shape[1:] else 1)
    if weight.transposed:
        whole = Span(tensor.file, tensor.start, tensor.stop)
        yield WeightSlice(weight, tensor, rows, words, (whole,))
        return
    for some, spans in _slices([tensor, *tensor.scales], len(rows), 4 * len(words), limit):
        yield WeightSlice(weight, tensor, rows[some.start : some.stop], words, spans)


def _cut_columns(
    weight: Weight, tensor: TensorInfo, rows: range, group: int, limit: int
) -> Iterable[WeightSlice]:
    """A range of a transposed file holds part of every row: the codes of some blocks, or some scales."""
    width, format = weight.width, weight.format
    for blocks, spans in _slices([tensor], width // BLOCK, 4 * len(rows) * format.bits, limit):
        words = range(blocks.start * format.bits, blocks.stop * format.bits)
        yield WeightSlice(weight, tensor, rows, words, spans, blocks.start * BLOCK)

    def word(column: int) -> int:
        return format.code_words(width) + -(-min(column, width) // format.group) * format.entry_bytes // 4

    for groups, spans in _slices(
        tensor.scales, -(-width // group), 4 * len(rows) * (word(group) - word(0)), limit
    ):
        words = range(word(groups.start * group), word(groups.stop * group))
        yield WeightSlice(weight, tensor, rows, words, spans, groups.start * group)


def _slices(
    parts: Sequence[TensorInfo], count: int, packed_bytes: int, limit: int
) -> Iterable[tuple[range, tuple[Span, ...]]]:
    """Cuts tensors that each hold `count` equal units, of which one packs into `packed_bytes`."""
    sizes = [(part.stop - part.start) // count for part in parts]
    step = max(limit // max(sum(sizes), packed_bytes), 1)
    for first in range(0, count, step):
        units = range(first, min(first + step, count))
        spans = (
            Span(part.file, part.start + units.start * size, part.start + units.stop * size)
            for part, size in zip(parts, sizes, strict=True)
        )
        yield units, tuple(spans)


def pack_slice(weight_slice: WeightSlice, parts: Sequence[Array]) -> Array:
    """A slice's packed rows, from the bytes of its spans."""
    weight, encoding, rows = weight_slice.weight, weight_slice.tensor.encoding, len(weight_slice.rows)
    format = weight.format
    if not encoding:
        values = FLOATS[weight_slice.tensor.dtype].widen(parts[0])
        if conversion := weight_slice.tensor.conversion:
            values = CONVERSIONS[conversion](values)
        values = values.reshape(-1, rows).T.copy() if weight.transposed else values.reshape(rows, -1)
        return format.pack(values) if weight.shape[1:] else values.view(np.uint32)
    sections = []
    if weight_slice.words.start < format.code_words(weight.width):
        sections.append(format.pack_codes(encoding.codes_as(format, parts, rows)))
    if weight_slice.words.stop > format.code_words(weight.width):
        sections.append(format.pack_scales(encoding.scales_as(format, parts, rows)))
    return np.hstack(sections)[:, : len(weight_slice.words)]


async def fetch(origin: Origin, file: str, start: int, stop: int) -> Bytes:
    if (data := await origin.read_range(file, start, stop)) is None:
        raise SourceError(f"{file} vanished from {origin.label} while it was being read.")
    return data
