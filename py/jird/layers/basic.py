"""Layers that work on each token alone."""

from collections.abc import Callable

from jird import graph
from jird.errors import UnsupportedError
from jird.graph import Tensor
from jird.weights import Weights


class Linear:
    def __init__(self, weights: Weights, inputs: int, outputs: int, bias: bool = False) -> None:
        self.weight = weights.matrix("weight", outputs, inputs)
        self.bias = weights.vector("bias", outputs) if bias else None
        self.order = weights.order("weight")

    def __call__(self, x: Tensor) -> Tensor:
        return project(x, self)[0]


def project(x: Tensor, *siblings: Linear) -> list[Tensor]:
    """Each sibling's output. Those that want x in the same order read one copy, and so can share a kernel."""
    inputs = {each.order: graph.Permute(x, each.order) if each.order else x for each in siblings}
    return [graph.Linear(inputs[each.order], each.weight, each.bias) for each in siblings]


class Embedding:
    def __init__(self, weights: Weights, vocabulary: int, width: int, tied: bool) -> None:
        # A tied table is the output layer too, and at 4 bits it costs more accuracy than any other matrix.
        self.weight = weights.matrix("weight", vocabulary, width, sensitive=tied)
        if weights.order("weight"):
            raise UnsupportedError("Jird does not implement act-order for an embedding table.")

    def __call__(self, ids: Tensor) -> Tensor:
        return graph.Gather(self.weight, ids)

    def as_linear(self, x: Tensor) -> Tensor:
        return graph.Linear(x, self.weight)


class RMSNorm:
    def __init__(self, weights: Weights, size: int, eps: float) -> None:
        self.weight = weights.vector("weight", size)
        self.eps = eps

    def __call__(self, x: Tensor) -> Tensor:
        return graph.RMSNorm(x, self.weight, self.eps)


class GatedMLP:
    def __init__(
        self,
        weights: Weights,
        width: int,
        inner: int,
        activation: Callable[[Tensor], Tensor],
        bias: bool = False,
    ) -> None:
        self.gate_proj = Linear(weights / "gate_proj", width, inner, bias)
        self.up_proj = Linear(weights / "up_proj", width, inner, bias)
        self.down_proj = Linear(weights / "down_proj", inner, width, bias)
        self.activation = activation

    def __call__(self, x: Tensor) -> Tensor:
        gate, up = project(x, self.gate_proj, self.up_proj)
        return self.down_proj(self.activation(gate) * up)
