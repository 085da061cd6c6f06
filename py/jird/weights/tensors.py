"""Tensors as files have them: plain floats, or the codes of some other program's quantiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from jird.errors import SourceError
from jird.graph import BF16, F16, F32, Array, Constant, Format
from jird.graph.formats import RowOrder, Scales
from jird.io.files import Folder, to_bytes

FLOATS = {"F32": F32, "F16": F16, "BF16": BF16}
# What undoes a converter's change to the values of a vector. wgsl/packing/pack.wgsl has each too.
CONVERSIONS: dict[str, Callable[[Array], Array]] = {
    "less_one": lambda values: values - 1,
    "log_of_negative": lambda values: np.log(np.maximum(-values, 1e-37)),
}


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

    def level_shift(self, format: Format) -> int:
        """What each level gains in a widened format, so that a centred zero point is still the middle."""
        if self.format.affine != "centred":
            return 0
        own = self.format.middle if self.format.codebook else 1 << self.bits - 1
        return (format if format.affine == "centred" else self.format).middle - own

    def codes_as(self, format: Format, parts: Sequence[Array], rows: int) -> Array:
        """The codes in a format that was widened from `self.format`."""
        codes = self.codes(parts, rows)
        return codes if format.codebook else self.format.levels(codes) + self.level_shift(format)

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
    inputs: Constant | None = None  # the input that each column takes, if the file has shuffled them for good
    row_order: RowOrder = RowOrder()  # noqa: RUF009 (a tuple is immutable)
    conversion: str = ""  # one of CONVERSIONS
    optional: bool = False  # the model need not use it
    parts: tuple["TensorInfo", ...] = ()  # if its first axis counts matrices that lie apart, those matrices


async def read_whole(folder: Folder, tensor: TensorInfo) -> bytes:
    """The bytes of one of the few small tensors that shape the graph itself."""
    if (data := await folder.read_range(tensor.file, tensor.start, tensor.stop)) is None:
        raise SourceError(f"{tensor.file} vanished from {folder.label} while it was being read.")
    return to_bytes(data)


def widened(formats: Sequence[Format]) -> Format:
    """The narrowest format that holds each of these without loss."""
    # Caches hold centred 4-bit codes that are beside wider ones with f32 entries, so that must not change.
    kinds = {(format.affine, format.affine == "centred" and format.level_bits == 4) for format in formats}
    codebook = formats[0].codebook if len({format.codebook for format in formats}) == 1 else ()
    return Format(
        "codes",
        4 if codebook else max(format.level_bits for format in formats),
        math.gcd(*(format.group for format in formats)),
        affine=formats[0].affine if len(kinds) == 1 else "f32",
        codebook=codebook,
    )


def with_whole_bytes(tensors: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
    """The tensors whose codes of 5 or 6 bits earlier releases packed as 8, and as they packed them."""
    return {
        name: replace(tensor, encoding=replace(encoding, format=replace(encoding.format, bits=8)))
        for name, tensor in tensors.items()
        if (encoding := tensor.encoding) and encoding.format.bits in (5, 6)
    }


def fields(data: Array, bits: int) -> Array:
    """Bytes [..., n] as their fields of so many bits, lowest first: [..., n * 8 / bits]."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.reshape(data[..., None] >> shifts & 2**bits - 1, (*data.shape[:-1], -1))
