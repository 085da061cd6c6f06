"""A checkpoint's tensors as a model's layers ask for them: by name, with the shape that they must have."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jird.errors import CheckpointError, UnsupportedError
from jird.graph import BF16, F16, F32, Q4, Q8, Constant, Format, Weight
from jird.weights.tensors import FLOATS, TensorInfo, widened

MAX_TRANSPOSED = 64 << 20  # bytes. Such a matrix is packed in one piece.
DTYPES = {"f32": F32, "f16": F16, "q8": Q8, "q4": Q4}


@dataclass(frozen=True)
class Weights:
    """`weights / "mlp"` is the part of the tree under that name."""

    stored: Mapping[str, TensorInfo]
    format: Format  # for matrices of floats. One that is quantised already keeps its codes.
    prefix: str = ""
    taken: dict[str, Weight] = field(default_factory=dict)
    joined: dict[str, Format] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)

    def __truediv__(self, name: str | int) -> "Weights":
        prefix = f"{self.prefix}{self.names.get(str(name), name)}."
        return Weights(self.stored, self.format, prefix, self.taken, self.joined, self.names)

    def renamed(self, **names: str) -> "Weights":
        """The same tree, for a family that has its own names for the parts of shared layers."""
        return replace(self, names={**self.names, **names})

    def locate(self, name: str, *places: str) -> "Weights":
        """The first of these parts that has the tensor, or else the first. An empty one is this part."""
        parts = [self / place if place else self for place in places]
        return next((part for part in parts if name in part), parts[0])

    def shape(self, name: str) -> tuple[int, ...]:
        return self._stored(self.prefix + name).shape

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.stored

    @property
    def label(self) -> str | None:
        """The bits of most codes of a checkpoint that is quantised already, such as "q4"."""
        counts: Counter[int] = Counter()
        for stored in (self.stored[name] for name in self.taken):
            if stored.encoding:
                counts[stored.encoding.bits] += math.prod(stored.shape)
        return f"q{counts.most_common(1)[0][0]}" if counts else None

    def join(self, *names: str) -> None:
        """Gives quantised matrices one format where they differ, so that one kernel can read them all."""
        tensors = [self.stored.get(self.prefix + name) for name in names]
        formats = [tensor.encoding.format for tensor in tensors if tensor and tensor.encoding]
        if len(formats) == len(names):
            self.joined.update({self.prefix + name: widened(formats) for name in names})

    def order(self, name: str) -> Constant | None:
        """The order in which a matrix takes its inputs, if it is not their own."""
        stored = self.stored[self.prefix + name]
        return stored.order or stored.inputs

    def vector(self, name: str, size: int, shape: tuple[int, ...] | None = None) -> Weight:
        """`shape`, here and for a matrix, is the file's, give or take axes of one. It is read flat."""
        return self._take(name, (size,), F32, shape)

    def matrix(
        self, name: str, rows: int, width: int, sensitive: bool = False, shape: tuple[int, ...] | None = None
    ) -> Weight:
        """A sensitive matrix keeps 8 bits in a 4-bit model."""
        return self._take(name, (rows, width), Q8 if sensitive and self.format is Q4 else self.format, shape)

    def transposed(self, name: str, rows: int, width: int) -> Weight:
        """A matrix that the file has as [inputs, outputs]."""
        weight = self.matrix(name, rows, width, shape=(width, rows))
        stored = self.stored[weight.name]
        if stored.encoding or stored.stop - stored.start > MAX_TRANSPOSED:
            raise UnsupportedError(
                f"{weight.name} is stored transposed. Jird reads that only as floats, up to "
                f"{MAX_TRANSPOSED >> 20} MiB."
            )
        weight.transposed = True
        return weight

    def table(self, name: str, rows: int, width: int) -> Weight:
        """A matrix that stays off the device."""
        weight = self.matrix(name, rows, width)
        if (encoding := self.stored[weight.name].encoding) and encoding.transposed:
            raise UnsupportedError(f"{weight.name} is quantised by column, so its rows cannot be looked up.")
        weight.is_table, weight.on_device = True, False
        return weight

    def _stored(self, name: str) -> TensorInfo:
        if (stored := self.stored.get(name)) is None:
            raise CheckpointError(f"The checkpoint has no tensor {name}, which its config requires.")
        return stored

    def _take(
        self, name: str, shape: tuple[int, ...], format: Format, in_file: tuple[int, ...] | None
    ) -> Weight:
        name = self.prefix + name
        stored = self._stored(name)
        if stored.dtype not in FLOATS and not (stored.encoding and shape[1:]):
            raise UnsupportedError(
                f"{name} is stored as {stored.dtype}. Jird reads {', '.join(FLOATS)} there."
            )
        if stored.shape != shape if in_file is None else _squeezed(stored.shape) != _squeezed(in_file):
            raise CheckpointError(
                f"{name} has shape {list(stored.shape)}, but the config requires {list(in_file or shape)}."
            )
        if stored.encoding:
            format = self.joined.get(name, stored.encoding.format)
        elif format is F16 and FLOATS[stored.dtype] is BF16:
            format = BF16  # 16 bits means the checkpoint's own
        return self.taken.setdefault(name, Weight(name, shape, format))

    def require_all_taken(self, ignored: tuple[str, ...]) -> None:
        """A tensor that no layer asked for means that this is not the model that we built.

        A tensor is ignored if its name contains one of `ignored`.
        """
        left = [
            name for name, stored in self.stored.items() if name not in self.taken and not stored.optional
        ]
        if left := [name for name in left if not any(part in name for part in ignored)]:
            more = f", and {len(left) - 1} more" if left[1:] else ""
            raise CheckpointError(f"The checkpoint has an unexpected tensor, {left[0]}{more}.")


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
