"""What a model's layers need to know about the step that they are traced for."""

from collections.abc import Hashable

from jird.errors import UnsupportedError
from jird.graph import Q8, Cache, Constant, Rope, Store, Tensor
from jird.layers.rotary import Rotary


class Step:
    """Graphs traced with one Step share its tables and caches. Without a cache dtype, nothing is kept."""

    def __init__(self, context: int, cache_dtype: str | None) -> None:
        self.context, self.cache_dtype = context, cache_dtype
        self.tables: dict[Rotary, Constant] = {}
        self.caches: dict[Hashable, Cache] = {}

    def rotate(self, x: Tensor, rotary: Rotary) -> Tensor:
        if rotary not in self.tables:
            self.tables[rotary] = Constant(rotary.table(self.context))
        return Rope(x, self.tables[rotary])

    def remember(self, key: Hashable, x: Tensor, head_size: int) -> Tensor:
        """The rows of every token so far, this step's last."""
        if self.cache_dtype is None:
            return x
        if self.cache_dtype == "q8" and head_size % Q8.group:
            raise UnsupportedError(
                f"A q8 KV cache needs heads that are a multiple of {Q8.group} wide, and this model's are "
                f"{head_size}. Leave kv_dtype out."
            )
        if key not in self.caches:
            self.caches[key] = Cache(x.shape[0], self.context, x.width, self.cache_dtype)
        return Store(self.caches[key], x)
