"""The nodes of a graph. An activation is always [batch, tokens, width]; heads lie side by side in a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from jird.graph.elementwise import FUNCTIONS
from jird.graph.elementwise import Array as Array

if TYPE_CHECKING:
    from jird.graph.formats import Format


class Tensor:
    """A value that will exist when a program runs. Each op is a subclass."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    compute: Callable[..., Array]
    """The op's NumPy meaning, from the values of its inputs."""
    home: Tensor | None = None
    """Where the value lives, if the op updates a slot in place."""
    takes_epilogue = False
    """Whether the op's kernel can apply the elementwise ops that follow it."""

    def __init__(self, shape: tuple[int, ...], *inputs: Tensor, cursor: Cursor | None = None) -> None:
        self.shape = shape
        self.width = shape[-1]
        self.inputs = inputs
        # With a cursor, only the first `length` tokens of each sequence are defined.
        self.cursor = cursor

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __add__(self, other: Tensor | float) -> Tensor:
        return Elementwise("add", self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return Elementwise("sub", self, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return Elementwise("mul", self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return Elementwise("div", self, other)


class Slot(Tensor):
    """Memory that outlives a run: an input that the host writes, or state such as a KV cache."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, cursor: Cursor | None = None) -> None:
        super().__init__(shape, cursor=cursor)
        self.dtype = np.dtype(dtype)


class Cursor(Slot):
    """For each sequence, (position, length): the tokens before this step, and the tokens in it."""

    def __init__(self, batch: int = 1) -> None:
        super().__init__((batch, 2), np.int32)


class PagedCursor(Cursor):
    """A cursor for sequences that share pools of state. A length of 0 marks a place that no sequence has.

    After position and length come the sequence's slot among the recurrent states, and then its page table:
    for each position, its row in the paged KV caches. It is one buffer, as a kernel may bind only eight.
    """

    HEADER = 3

    def __init__(self, batch: int, context: int) -> None:
        Slot.__init__(self, (batch, self.HEADER + context), np.int32)
        self.context = context


def state_slots(cursor: Array) -> Array:
    """For each sequence, which of a layer's states is its own."""
    return cursor[:, 2] if cursor.shape[1] > 2 else np.arange(len(cursor))


class Kept(Slot):
    """What another program has left in one of its outputs."""

    def __init__(self, output: Tensor) -> None:
        super().__init__(output.shape, output.dtype)
        self.home = output


class Constant(Tensor):
    """A table computed on the host. A back end's `write` replaces its values there."""

    def __init__(self, value: Array) -> None:
        super().__init__(value.shape)
        self.value = value.astype(np.float32)


class Scalar(Constant):
    """A number, which kernels have in their text."""

    def __init__(self, value: float) -> None:
        super().__init__(np.array([value]))


class Weight(Tensor):
    """A checkpoint's matrix or vector, and the format in which the device keeps it."""

    transposed = False  # the file has the matrix as [inputs, outputs]
    is_table = False  # that a step reads only a few rows of, so that it need not be on the device
    on_device = True  # if not, the host looks up those rows

    def __init__(self, name: str, shape: tuple[int, ...], format: Format) -> None:
        super().__init__(shape)
        self.name = name
        self.format = format


class Elementwise(Tensor):
    """An operand may be smaller than the result: a number, a vector for all tokens, or a value for each."""

    def __init__(self, function: str, *operands: Tensor | float) -> None:
        tensors = [x if isinstance(x, Tensor) else Scalar(x) for x in operands]
        whole = max(tensors, key=lambda x: (len(x.shape), x.width))
        rows, width = whole.shape[:-1], max(x.width for x in tensors)
        assert all(x.shape[:-1] in (rows, ()) and x.width in (width, 1) for x in tensors)
        super().__init__((*rows, width), *tensors, cursor=whole.cursor)
        self.function = function
        self.compute = FUNCTIONS[function]


def _unary(function: str) -> Callable[[Tensor], Tensor]:
    return lambda x: Elementwise(function, x)


silu, gelu, gelu_tanh = _unary("silu"), _unary("gelu"), _unary("gelu_tanh")
sigmoid, tanh, sin = _unary("sigmoid"), _unary("safe_tanh"), _unary("sin")
exp, softplus = _unary("exp"), _unary("softplus")


def maximum(a: Tensor, b: Tensor | float) -> Tensor:
    return Elementwise("max", a, b)


def minimum(a: Tensor, b: Tensor | float) -> Tensor:
    return Elementwise("min", a, b)


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def is_residual_sum(node: Tensor) -> bool:
    """Whether the node adds two whole activations, as `x + branch(x)` does."""
    whole = {source for source in node.inputs if source.inputs and source.shape == node.shape}
    return isinstance(node, Elementwise) and node.function == "add" and len(whole) == 2


def in_order(outputs: Iterable[Tensor], until: Container[Tensor] = ()) -> list[Tensor]:
    """Every node that the outputs need, short of `until`, each after its inputs."""
    done: dict[Tensor, None] = {}
    path: list[Tensor] = []
    waiting = [iter(outputs)]  # no recursion: graphs are deep
    while waiting:
        for node in waiting[-1]:
            if node not in done and node not in until:
                path.append(node)
                waiting.append(iter(node.inputs))
                break
        else:
            waiting.pop()
            if path:
                done[path.pop()] = None
    return list(done)
