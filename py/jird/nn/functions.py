"""The functions of `jird.nn`. None has weights."""

from collections.abc import Sequence

from jird.graph.rows import Join, Softmax
from jird.nn.tensor import Tensor, elementwise, over_width
from jird.nn.trace import mistake


def relu(x: Tensor) -> Tensor:
    return elementwise("max", x, 0)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise mistake(f'approximate must be "none" or "tanh", not {approximate!r:.60}.')
    return elementwise("gelu" if approximate == "none" else "gelu_tanh", x)


def silu(x: Tensor) -> Tensor:
    return elementwise("silu", x)


def sigmoid(x: Tensor) -> Tensor:
    return elementwise("sigmoid", x)


def tanh(x: Tensor) -> Tensor:
    return elementwise("safe_tanh", x)


def exp(x: Tensor) -> Tensor:
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    return elementwise("log", x)


def sqrt(x: Tensor) -> Tensor:
    return elementwise("sqrt", x)


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    return Tensor(Softmax(over_width("softmax", x, dim)), "softmax", x)


def cat(tensors: Sequence[Tensor], dim: int = -1) -> Tensor:
    """Joins activations side by side."""
    if not isinstance(tensors, Sequence) or not tensors:
        raise mistake(f"cat takes a list of tensors, not {tensors!r:.60}.")
    return Tensor(Join.of([over_width("cat", x, dim) for x in tensors]), "cat", *tensors)
