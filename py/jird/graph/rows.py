"""Ops over the width of each token's row, which models of users' own are written with."""

from collections.abc import Sequence

import numpy as np

from jird.graph.elementwise import softmax
from jird.graph.tensor import Array, Tensor


class RowSum(Tensor):
    """[batch, tokens, 1]."""

    takes_epilogue = True

    def __init__(self, x: Tensor) -> None:
        super().__init__((*x.shape[:-1], 1), x, cursor=x.cursor)
        self.x = x

    def compute(self, x: Array) -> Array:
        return np.asarray(x.sum(axis=-1, keepdims=True))


class Softmax(Tensor):
    takes_epilogue = True

    def __init__(self, x: Tensor) -> None:
        super().__init__(x.shape, x, cursor=x.cursor)
        self.x = x

    def compute(self, x: Array) -> Array:
        return softmax(x)


class Join(Tensor):
    """The parts, side by side."""

    MOST = 6  # a kernel binds eight buffers, with the result and the cursor

    def __init__(self, *parts: Tensor) -> None:
        assert len(parts) <= self.MOST and len({part.shape[:-1] for part in parts}) == 1
        width = sum(part.width for part in parts)
        super().__init__((*parts[0].shape[:-1], width), *parts, cursor=parts[0].cursor)

    @classmethod
    def of(cls, parts: Sequence[Tensor]) -> Tensor:
        """For any number of parts."""
        if len(parts) == 1:
            return parts[0]
        return cls.of([cls(*parts[first : first + cls.MOST]) for first in range(0, len(parts), cls.MOST)])

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, axis=-1)
