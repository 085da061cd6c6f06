"""The ops that gradients are made of. `dy` is always the gradient of the loss by an op's result.

A training step fills all of its tokens, from position 0. Padding is masked in the loss.
"""

import numpy as np

from jird.graph.ops import Attention, Columns, LayerNorm, RMSNorm
from jird.graph.tensor import Array, Constant, Tensor, Weight


class After(Tensor):
    """x itself, at no cost. What reads it waits for the `earlier` ops, and is not fused with x's readers."""

    def __init__(self, x: Tensor, *earlier: Tensor) -> None:
        super().__init__(x.shape, x, *earlier, cursor=x.cursor)
        self.x = x

    def compute(self, x: Array, *earlier: Array) -> Array:
        return x


class Rows(Tensor):
    """`count` tokens from `first` on, counted through the whole batch. Past its end, the last is repeated."""

    def __init__(self, x: Tensor, first: int, count: int) -> None:
        # As data, so that all chunks share their kernels.
        self.first = Constant(np.array([first]))
        super().__init__((1, count, x.width), x, self.first)
        self.x = x

    def compute(self, x: Array, first: Array) -> Array:
        rows = int(first[0]) + np.arange(self.shape[1])
        return np.take(x.reshape(-1, self.width), rows, axis=0, mode="clip")[None]


class Stack(Tensor):
    """The gradient of x, from the gradients of the `Rows` that it was cut into."""

    def __init__(self, x: Tensor, parts: dict[Rows, Tensor]) -> None:
        super().__init__(x.shape, *parts.values(), cursor=x.cursor)
        self.firsts = [rows.first for rows in parts]

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, axis=1)[0, : self.shape[0] * self.shape[1]].reshape(self.shape)


class Widen(Tensor):
    """The gradient of what some `Columns` were cut from: dy in their place, and zeros elsewhere."""

    takes_epilogue = True

    def __init__(self, columns: Columns, dy: Tensor) -> None:
        super().__init__(columns.x.shape, dy, cursor=dy.cursor)
        self.dy, self.start = dy, columns.start
        self.run, self.pitch = columns.run or columns.width, columns.pitch or self.width

    def compute(self, dy: Array) -> Array:
        padding = [(0, 0), (self.start, self.pitch - self.start - self.run)]
        return np.pad(dy.reshape(-1, self.run), padding).reshape(self.shape)


class InputGradient(Tensor):
    """dy · weight, for a weight of any format."""

    takes_epilogue = True

    def __init__(self, dy: Tensor, weight: Weight) -> None:
        super().__init__((*dy.shape[:-1], weight.width), dy, weight, cursor=dy.cursor)
        self.dy, self.weight = dy, weight

    def compute(self, dy: Array, weight: Array) -> Array:
        return (_flat(dy) @ weight).reshape(*dy.shape[:-1], -1)


class NormGradient(Tensor):
    """The gradient of a norm's input."""

    takes_epilogue = True

    def __init__(self, norm: RMSNorm | LayerNorm, dy: Tensor) -> None:
        super().__init__(dy.shape, dy, *norm.inputs[:2], cursor=dy.cursor)
        self.norm, self.dy = norm, dy
        self.centred, self.offset = (False, norm.offset) if isinstance(norm, RMSNorm) else (True, 0.0)

    def compute(self, dy: Array, x: Array, gain: Array | float = 1) -> Array:
        x, dy = x.reshape(-1, self.norm.size), dy.reshape(-1, self.norm.size) * (gain + self.offset)
        if self.centred:
            x, dy = (each - each.mean(axis=-1, keepdims=True) for each in (x, dy))
        variance = np.mean(x * x, axis=-1, keepdims=True) + self.norm.eps
        along = np.mean(x * dy, axis=-1, keepdims=True) / variance
        return np.reshape((dy - x * along) / np.sqrt(variance), self.shape)


class AttentionGradient(Tensor):
    """The gradients of causal attention's q, k and v, side by side. The scores are computed again."""

    def __init__(self, attention: Attention, dy: Tensor) -> None:
        q, k, v = attention.q, attention.k, attention.v
        shape = (*dy.shape[:-1], q.width + k.width + v.width)
        super().__init__(shape, dy, attention, q, k, v, cursor=dy.cursor)
        self.attention, self.dy = attention, dy

    def compute(self, *batches: Array) -> Array:
        return np.stack([self._sequence(*sequence) for sequence in zip(*batches, strict=True)])

    def _sequence(self, *rows: Array) -> Array:
        node, tokens = self.attention, self.shape[1]
        _, probabilities = node.probabilities(rows[2], rows[3], 0, tokens)
        # Each as [kv heads, group, tokens, head size].
        dy, y, q, k, v = (
            x.reshape(tokens, node.kv_heads, -1, node.head_size).transpose(1, 2, 0, 3) for x in rows
        )
        scores = (
            probabilities * (dy @ v.swapaxes(-1, -2) - np.sum(dy * y, axis=-1, keepdims=True)) * node.scale
        )
        dk, dv = (
            np.sum(a.swapaxes(-1, -2) @ b, axis=1, keepdims=True)
            for a, b in ((scores, q), (probabilities, dy))
        )
        return np.hstack([x.transpose(2, 0, 1, 3).reshape(tokens, -1) for x in (scores @ k, dk, dv)])


class Accumulate(Tensor):
    """Adds to `total`, a weight's gradient, in place. `so_far` is the total, or the last op to add to it."""

    def __init__(self, so_far: "Weight | Accumulate", dy: Tensor, *others: Tensor) -> None:
        super().__init__(so_far.shape, so_far, dy, *others)
        self.total: Weight = so_far if isinstance(so_far, Weight) else so_far.total
        self.dy = dy


class AddProducts(Accumulate):
    """Adds dyᵀ · x, for a Linear's matrix."""

    def compute(self, total: Array, dy: Array, x: Array) -> Array:
        total += _flat(dy).T @ _flat(x)
        return total


class AddColumns(Accumulate):
    """Adds the sum of dy over all tokens and heads, for a vector."""

    def compute(self, total: Array, dy: Array) -> Array:
        total += dy.reshape(-1, len(total)).sum(axis=0)
        return total


class AddRows(Accumulate):
    """Adds each token's dy to the row that its id names, for a Gather's table."""

    def compute(self, total: Array, dy: Array, ids: Array) -> Array:
        np.add.at(total, ids.reshape(-1), _flat(dy))
        return total


def _flat(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
