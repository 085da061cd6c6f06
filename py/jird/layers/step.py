"""What a model's layers need to know about the step that they are traced for."""

from collections.abc import Hashable

import numpy as np

from jird.errors import UnsupportedError
from jird.graph import (
    Q8,
    Cache,
    CacheWrite,
    Constant,
    Cursor,
    Gather,
    PagedCursor,
    Positions,
    Rope,
    Slot,
    Tensor,
    Weight,
)
from jird.layers.rotary import Rotary

SNAPSHOTS = 2  # the fewest saved copies of what cannot be truncated: recurrent state and ring buffers
FIRST_ROWS = 512  # of the paged KV caches, after loading
USUAL_CONTEXT = 4096  # what memory is estimated for, and the dtype chosen by, unless a context is given
MAX_RING = 1024  # a longer window is paged, since a ring and its snapshots are allocated whole
MIN_SLACK, MAX_SLACK = 16, 512  # a ring buffer's rows beyond its window, for the tokens of one step


class InputIds(Slot):
    """Token ids, for some of which the host gives the embedding: where `given` is 1, it is in `rows`."""

    def __init__(self, tokens: int, width: int, cursor: Cursor) -> None:
        super().__init__((1, tokens), np.int32, cursor)
        self.given, self.rows = (Slot((1, tokens, size), np.float32, cursor) for size in (1, width))


class HostLookup(Slot):
    """The rows that a step's ids name, of a table that stays off the device. The host fills them in."""

    def __init__(self, table: Weight, ids: Tensor) -> None:
        super().__init__((*ids.shape, table.width), np.float32, ids.cursor)
        self.table = table


def look_up(table: Weight, ids: Tensor) -> Tensor:
    return Gather(table, ids) if table.on_device else HostLookup(table, ids)


class Step:
    """Graphs traced with one Step share its RoPE tables, KV caches and recurrent states.

    Without a cache dtype there are no caches, and each step starts from an empty state. Under a
    `PagedCursor`, a cache or a state is a pool that sequences share, and its runner decides its size.
    """

    feed: Slot | None = None  # set in a training step alone, where it has dropout's seed

    def __init__(self, context: int, cache_dtype: str | None, room: int = 0) -> None:
        self.context, self.cache_dtype = context, cache_dtype
        self.room = room  # the most bytes of the caches and the states; by default, those of one context
        self.tables: dict[Rotary, Constant | Slot] = {}  # a runner fills a slot as far as it needs
        self.caches: dict[Hashable, Cache] = {}
        self.states: dict[Hashable, Slot] = {}
        self.rings: dict[Cache, int] = {}  # the most rows that each cache with a window needs
        self.updated_caches: dict[Hashable, Tensor] = {}  # what `update_cache` last returned
        self.max_tokens = 1 << 30  # in one step

    def positions(self, x: Tensor) -> Tensor:
        return Positions(x)

    def apply_rope(self, x: Tensor, rotary: Rotary, size: int = 0, interleaved: bool = False) -> Tensor:
        if rotary not in self.tables and isinstance(x.cursor, PagedCursor):
            self.tables[rotary] = Slot((self.context, 2 * len(rotary.frequencies)), np.float32)
        elif rotary not in self.tables:
            self.tables[rotary] = Constant(rotary.table(np.arange(self.context)))
        return Rope(x, self.tables[rotary], size, interleaved)

    def update_cache(self, key: Hashable, x: Tensor, head_size: int, window: int = 0) -> Tensor:
        """Appends x to a KV cache. Returns the rows of every token so far, or of those in the window."""
        if self.cache_dtype == "q8" and head_size % Q8.group:
            raise UnsupportedError(
                f"A q8 KV cache needs heads that are a multiple of {Q8.group} wide, and this model's are "
                f"{head_size}. Omit kv_dtype."
            )
        if self.cache_dtype and key not in self.caches:
            window = window if window <= MAX_RING else 0
            slack = min(max(window, MIN_SLACK), MAX_SLACK)
            rows = min(window + slack, self.context) if window else self.context
            paged = rows == self.context and isinstance(x.cursor, PagedCursor)
            cache = Cache(x.shape[0], 1 if paged else rows, x.width, self.cache_dtype, paged)
            self.caches[key] = cache
            if window:
                self.rings[cache] = window + slack
            if rows < self.context:
                self.states[key], self.max_tokens = cache, min(self.max_tokens, slack)
        self.updated_caches[key] = CacheWrite(self.caches[key], x) if self.cache_dtype else x
        return self.updated_caches[key]

    def state(self, key: Hashable, x: Tensor, shape: tuple[int, ...]) -> Slot:
        """A recurrent layer's state, of this shape for each sequence of x."""
        slot = Slot((x.shape[0], *shape), np.float32)
        return self.states.setdefault(key, slot) if self.cache_dtype else slot

    def nbytes(self, context: int) -> int:
        """The bytes of the caches, the states and their snapshots at a given context."""
        states = (state for state in self.states.values() if not isinstance(state, Cache))
        total = (1 + SNAPSHOTS) * sum(state.nbytes for state in states)
        for cache in self.caches.values():
            rows = min(self.rings.get(cache, context), context)
            total += cache.nbytes // cache.shape[1] * rows * (1 + SNAPSHOTS * (rows < context))
        return total
