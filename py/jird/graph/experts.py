"""A mixture of experts: each token chooses a few of many MLPs."""

import numpy as np

from jird.graph.elementwise import FUNCTIONS, sigmoid, softmax
from jird.graph.tensor import Array, Tensor, Weight

SIGMOID_EPS = 1e-6  # added to the sum of sigmoids that normalises them


class Route(Tensor):
    """From a router's logits, each token's `top_k` experts, and then the routing weight of each.

    The weights are the softmax of the logits, or their sigmoids. A bias on the sigmoids changes only which
    experts are chosen. Of equal experts the first wins.
    """

    def __init__(
        self,
        logits: Tensor,
        top_k: int,
        normalised: bool,
        sigmoid: bool = False,
        bias: Weight | None = None,
        scale: float = 1.0,
    ) -> None:
        assert top_k <= logits.width and (sigmoid or not bias)
        super().__init__((*logits.shape[:2], 2 * top_k), logits, *filter(None, [bias]), cursor=logits.cursor)
        self.logits, self.bias, self.top_k, self.experts = logits, bias, top_k, logits.width
        self.normalised, self.sigmoid, self.scale = normalised, sigmoid, scale

    def compute(self, logits: Array, bias: Array | None = None) -> Array:
        scores = sigmoid(logits) if self.sigmoid else softmax(logits)
        keys = logits if bias is None else scores + bias
        chosen = np.argsort(-keys, axis=-1, kind="stable")[..., : self.top_k]
        weights = np.take_along_axis(scores, chosen, axis=-1)
        if self.normalised:
            weights /= weights.sum(axis=-1, keepdims=True) + SIGMOID_EPS * self.sigmoid
        return np.concatenate([chosen.astype(np.float32), weights * self.scale], axis=-1)


class Experts(Tensor):
    """The weighted sum of each token's experts, which are SwiGLU MLPs.

    Each matrix has the rows of the first expert, then those of the second, and so on.
    """

    takes_epilogue = True

    def __init__(self, x: Tensor, routes: Route, gate: Weight, up: Weight, down: Weight) -> None:
        self.experts, self.top_k, self.inner = routes.experts, routes.top_k, down.width
        assert gate.shape == up.shape == (self.experts * self.inner, x.width) and gate.format == up.format
        assert down.shape[0] == self.experts * x.width
        super().__init__(x.shape, x, routes, gate, up, down, cursor=x.cursor)
        self.x, self.routes, self.gate, self.up, self.down = x, routes, gate, up, down

    def compute(self, x: Array, routes: Array, *matrices: Array) -> Array:
        gate, up, down = (each.reshape(self.experts, -1, each.shape[1]) for each in matrices)
        chosen, weights = np.split(routes, 2, axis=-1)
        out = np.zeros_like(x)
        for expert in map(int, set(chosen.flat)):
            batch, token, choice = np.nonzero(chosen == expert)
            rows = x[batch, token]
            hidden = FUNCTIONS["silu"](rows @ gate[expert].T) * (rows @ up[expert].T)
            out[batch, token] += hidden @ down[expert].T * weights[batch, token, choice, None]
        return out
