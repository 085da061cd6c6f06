"""What a model's layers need to know about the step that they are traced for."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import DTypeLike

from jird.graph import Cache, Constant, Rope, Store, Tensor
from jird.layers.rotary import Rotary


class Step:
    """Graphs traced with one Step share its tables and caches. Without a cache dtype, nothing is kept."""

    def __init__(self, context: int, cache_dtype: DTypeLike | None) -> None:
        self.context = context
        self.encoding = cache_dtype and ("q8" if cache_dtype == "q8" else f"f{np.finfo(cache_dtype).bits}")
        self.tables: dict[Rotary, Constant] = {}
        self.caches: dict[Hashable, Cache] = {}

    def rotate(self, x: Tensor, rotary: Rotary) -> Tensor:
        if rotary not in self.tables:
            self.tables[rotary] = Constant(rotary.table(self.context))
        return Rope(x, self.tables[rotary])

    def remember(self, key: Hashable, x: Tensor) -> Tensor:
        """The rows of every token so far, this step's last."""
        if self.encoding is None:
            return x
        if key not in self.caches:
            self.caches[key] = Cache(x.shape[0], self.context, x.width, self.encoding)
        return Store(self.caches[key], x)
