"""Plans the byte ranges in which weights are fetched: bounded in size, and cut between rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jird.graph import Format, Weight
from jird.weights.safetensors import FLOATS, Stored

PIECE_BYTES = 8 << 20


@dataclass(frozen=True)
class Segment:
    """Rows of a matrix, or elements of a vector, within a piece."""

    weight: Weight
    stored: Format
    rows: range
    offset: int  # bytes into the piece
    nbytes: int


@dataclass
class Piece:
    file: str
    start: int
    nbytes: int = 0
    segments: list[Segment] = field(default_factory=list)


def plan(weights: Iterable[Weight], tensors: Mapping[str, Stored], limit: int) -> list[Piece]:
    """Neighbours in a file share a piece. Tensors that no weight uses are never fetched."""
    pieces: list[Piece] = []
    for weight in sorted(weights, key=lambda weight: (tensors[weight.name].file, tensors[weight.name].start)):
        tensor = tensors[weight.name]
        stored = FLOATS[tensor.dtype]
        row_bytes = (tensor.stop - tensor.start) // weight.shape[0]
        row = 0
        while row < weight.shape[0]:
            start = tensor.start + row * row_bytes
            piece = pieces[-1] if pieces else None
            if not (
                piece
                and (piece.file, piece.start + piece.nbytes) == (tensor.file, start)
                and piece.nbytes + row_bytes <= limit
                and piece.nbytes % (stored.bits // 8) == 0  # the packing kernel reads aligned values
            ):
                pieces.append(piece := Piece(tensor.file, start))
            count = min(max((limit - piece.nbytes) // row_bytes, 1), weight.shape[0] - row)
            piece.segments.append(
                Segment(weight, stored, range(row, row + count), piece.nbytes, count * row_bytes)
            )
            piece.nbytes += count * row_bytes
            row += count
    return pieces
