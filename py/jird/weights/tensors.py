"""Tensors as files have them: plain floats, or the codes of some other program's quantiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jird.errors import SourceError
from jird.graph import BF16, F16, F32, Array, Constant, Format
from jird.graph.formats import Scales
from jird.io.files import Folder, to_bytes

FLOATS = {"F32": F32, "F16": F16, "BF16": BF16}


@dataclass(frozen=True)
class Encoding(ABC):
    """How a file encodes a quantised matrix: the NumPy meaning of a file in wgsl/packing/encodings/.

    `codes` and `scales` take the bytes of each span of a slice, and how many rows those make.
    """

    kernel: ClassVar[str]
    transposed: ClassVar[bool] = False  # the file has the matrix input by input, not row by row

    bits: int  # of a code in the file
    format: Format  # the narrowest that holds it without loss

    @abstractmethod
    def codes(self, parts: Sequence[Array], rows: int) -> Array:
        """u8 [rows, width]."""

    @abstractmethod
    def scales(self, parts: Sequence[Array], rows: int) -> Scales:
        """The scales as `self.format` has them."""

    def scales_as(self, format: Format, parts: Sequence[Array], rows: int) -> Scales:
        """The scales in a format that was widened from `self.format`."""
        scales = self.scales(parts, rows)
        if format.affine != self.format.affine:
            scales = Scales(self.format.lines(scales).view(np.uint8))
        return scales._replace(entries=np.repeat(scales.entries, self.format.group // format.group, axis=1))


@dataclass(frozen=True)
class TensorInfo:
    """A tensor, and where its bytes are. For a quantised matrix, those are the bytes of its codes."""

    file: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int
    encoding: Encoding | None = None
    scales: tuple["TensorInfo", ...] = ()  # the tensors that hold its scales and offsets, if they lie apart
    order: Constant | None = None  # the inputs sorted by group, if the file has them in another order
    head: int = 0  # if set, rows 2i and 2i + 1 of each head of this size belong at i and i + head / 2
    optional: bool = False  # the model need not use it
    parts: tuple["TensorInfo", ...] = ()  # if its first axis counts matrices that lie apart, those matrices


async def read_whole(folder: Folder, tensor: TensorInfo) -> bytes:
    """The bytes of one of the few small tensors that shape the graph itself."""
    if (data := await folder.read_range(tensor.file, tensor.start, tensor.stop)) is None:
        raise SourceError(f"{tensor.file} vanished from {folder.label} while it was being read.")
    return to_bytes(data)


def widened(formats: Sequence[Format]) -> Format:
    """The narrowest format that holds each of these without loss."""
    # The middle code, which is a centred format's zero point, moves with the number of bits.
    kinds = {(format.affine, format.affine == "centred" and format.bits) for format in formats}
    return Format(
        "codes",
        max(format.bits for format in formats),
        math.gcd(*(format.group for format in formats)),
        affine=formats[0].affine if len(kinds) == 1 else "f32",
    )


def fields(data: Array, bits: int) -> Array:
    """Bytes [..., n] as their fields of so many bits, lowest first: [..., n * 8 / bits]."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.reshape(data[..., None] >> shifts & 2**bits - 1, (*data.shape[:-1], -1))
