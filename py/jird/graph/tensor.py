"""The nodes of a graph. An activation is always [batch, tokens, width]; heads lie side by side in a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from jird.graph.formats import Format

Array = NDArray[Any]


class Tensor:
    """A value that will exist when a program runs. Each op is a subclass."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    compute: Callable[..., Array]
    """The op's NumPy meaning, from the values of its inputs."""

    def __init__(self, shape: tuple[int, ...], *inputs: Tensor, cursor: Cursor | None = None) -> None:
        self.shape = shape
        self.width = shape[-1]
        self.inputs = inputs
        # With a cursor, only the first `length` tokens of each sequence are defined.
        self.cursor = cursor

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __add__(self, other: Tensor) -> Tensor:
        return Elementwise("add", self, other)

    def __mul__(self, other: Tensor) -> Tensor:
        return Elementwise("mul", self, other)


class Slot(Tensor):
    """Memory that outlives a run: an input that the host writes, or state such as a KV cache."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, cursor: Cursor | None = None) -> None:
        super().__init__(shape, cursor=cursor)
        self.dtype = np.dtype(dtype)


class Cursor(Slot):
    """For each sequence, (position, length): the tokens before this step, and the tokens in it."""

    def __init__(self, batch: int = 1) -> None:
        super().__init__((batch, 2), np.int32)


class Constant(Tensor):
    """A table computed on the host."""

    def __init__(self, value: Array) -> None:
        super().__init__(value.shape)
        self.value = value.astype(np.float32)


class Weight(Tensor):
    """A checkpoint's matrix or vector, and the format in which the device keeps it."""

    def __init__(self, name: str, shape: tuple[int, ...], format: Format) -> None:
        super().__init__(shape)
        self.name = name
        self.format = format


def _silu(x: Array) -> Array:
    return np.asarray(x / (1 + np.exp(np.minimum(-x, 80))))


# wgsl/parts/elementwise.wgsl has a function of the same name for each.
FUNCTIONS: dict[str, Callable[..., Array]] = {"add": np.add, "mul": np.multiply, "silu": _silu}


class Elementwise(Tensor):
    def __init__(self, function: str, *operands: Tensor) -> None:
        first = operands[0]
        assert all(operand.shape == first.shape for operand in operands)
        super().__init__(first.shape, *operands, cursor=first.cursor)
        self.function = function
        self.compute = FUNCTIONS[function]


def silu(x: Tensor) -> Tensor:
    return Elementwise("silu", x)


def in_order(outputs: Iterable[Tensor]) -> list[Tensor]:
    """Every node that the outputs need, each after its inputs. No recursion: graphs are deep."""
    done: dict[Tensor, None] = {}
    stack = [(output, False) for output in outputs][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return list(done)
