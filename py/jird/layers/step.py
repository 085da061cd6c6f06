"""What a model's layers need to know about the step that they are traced for."""

from collections.abc import Hashable

from numpy.typing import DTypeLike

from jird.graph import Constant, Rope, Slot, Store, Tensor
from jird.layers.rotary import Rotary


class Step:
    """Graphs traced with one Step share its tables and caches. Without a cache dtype, nothing is kept."""

    def __init__(self, context: int, cache_dtype: DTypeLike | None) -> None:
        self.context, self.cache_dtype = context, cache_dtype
        self.tables: dict[Rotary, Constant] = {}
        self.caches: dict[Hashable, Slot] = {}

    def rotate(self, x: Tensor, rotary: Rotary) -> Tensor:
        if rotary not in self.tables:
            self.tables[rotary] = Constant(rotary.table(self.context))
        return Rope(x, self.tables[rotary])

    def remember(self, key: Hashable, x: Tensor) -> Tensor:
        """The rows of every token so far, this step's last."""
        if self.cache_dtype is None:
            return x
        if key not in self.caches:
            self.caches[key] = Slot((x.shape[0], self.context, x.width), self.cache_dtype)
        return Store(self.caches[key], x)
