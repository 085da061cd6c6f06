"""The coarse ops. A constructor is the shape rule, and `compute` is the NumPy meaning."""

import numpy as np

from jird.graph.elementwise import softmax
from jird.graph.formats import Q8
from jird.graph.tensor import Array, Constant, Cursor, PagedCursor, Slot, Tensor, Weight, state_slots


def cursor_of(x: Tensor) -> Cursor:
    assert x.cursor is not None, "this op needs to know where its tokens are"
    return x.cursor


def _split(x: Array, size: int) -> Array:
    """[..., n * size] as [..., n, size]."""
    return x.reshape(*x.shape[:-1], -1, size)


class Gather(Tensor):
    """The rows of a table that `ids` [batch, tokens] name."""

    def __init__(self, table: Weight, ids: Tensor) -> None:
        super().__init__((*ids.shape, table.width), table, ids, cursor=ids.cursor)
        self.table, self.ids = table, ids

    def compute(self, table: Array, ids: Array) -> Array:
        return np.take(table, ids, axis=0, mode="clip")


class Positions(Tensor):
    """Where each of the tokens is in its sequence, as ids [batch, tokens]."""

    dtype = np.dtype(np.int32)

    def __init__(self, x: Tensor) -> None:
        super().__init__(x.shape[:2], x, cursor_of(x), cursor=x.cursor)

    def compute(self, x: Array, cursor: Array) -> Array:
        return np.asarray(cursor[:, :1] + np.arange(x.shape[1], dtype=np.int32))


class Linear(Tensor):
    """x · weightᵀ + bias, with the weight as [outputs, inputs]."""

    def __init__(self, x: Tensor, weight: Weight, bias: Weight | None = None) -> None:
        assert x.width == weight.width
        parameters = (weight, bias) if bias else (weight,)
        super().__init__((*x.shape[:-1], weight.shape[0]), x, *parameters, cursor=x.cursor)
        self.x, self.weight, self.bias = x, weight, bias

    def compute(self, x: Array, weight: Array, bias: Array | float = 0) -> Array:
        return np.asarray(x @ weight.T + bias)


class RMSNorm(Tensor):
    """Normalises each segment of a row that is as long as the gain: the whole row, or one head.

    The result is multiplied by offset + gain. Where there is no gain, give the segment's size in its place.
    """

    takes_epilogue = True

    def __init__(self, x: Tensor, gain: Weight | int, eps: float, offset: float = 0.0) -> None:
        self.gain = None if isinstance(gain, int) else gain
        self.size = gain if isinstance(gain, int) else gain.width
        assert x.width % self.size == 0
        super().__init__(x.shape, x, *filter(None, [self.gain]), cursor=x.cursor)
        self.x, self.eps, self.offset = x, eps, offset

    def compute(self, x: Array, gain: Array | float = 1) -> Array:
        return np.reshape(_normalised(_split(x, self.size), self.eps) * (gain + self.offset), x.shape)


class LayerNorm(Tensor):
    takes_epilogue = True

    def __init__(self, x: Tensor, gain: Weight | Constant, bias: Weight | None, eps: float) -> None:
        assert x.width == gain.width
        super().__init__(x.shape, x, gain, *filter(None, [bias]), cursor=x.cursor)
        self.x, self.gain, self.bias, self.size, self.eps = x, gain, bias, x.width, eps

    def compute(self, x: Array, gain: Array, bias: Array | float = 0) -> Array:
        return np.asarray(_normalised(x - x.mean(axis=-1, keepdims=True), self.eps) * gain + bias)


def _normalised(x: Array, eps: float) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps))


class Rope(Tensor):
    """Rotates pairs of dimensions in each head of `size`. Row i of the table is token i's cosines and sines.

    Only a head's first n dimensions rotate, where n is the table's width: dimension i with i + n/2, or with
    its neighbour if they are `adjacent`.
    """

    def __init__(self, x: Tensor, table: Tensor, size: int = 0, adjacent: bool = False) -> None:
        self.size = size or table.width
        assert x.width % self.size == 0 and table.width <= self.size
        super().__init__(x.shape, x, table, cursor_of(x), cursor=x.cursor)
        self.x, self.table, self.adjacent = x, table, adjacent

    def compute(self, x: Array, table: Array, cursor: Array) -> Array:
        positions = cursor[:, :1] + np.arange(x.shape[1])
        cos, sin = np.split(np.take(table, positions, axis=0, mode="clip")[:, :, None], 2, axis=-1)
        n, heads = self.table.width, _split(x, self.size).copy()
        pairs = (np.s_[0:n:2], np.s_[1:n:2]) if self.adjacent else (np.s_[: n // 2], np.s_[n // 2 : n])
        a, b = (heads[..., each] for each in pairs)
        a[:], b[:] = a * cos - b * sin, b * cos + a * sin
        return heads.reshape(x.shape)


class Cache(Slot):
    """Keys or values [batch, context, width], as f32, f16 or q8. A q8 row is packed like a row of weights.

    A `paged` cache is a pool [rows, 1, width], in which a `PagedCursor` finds each sequence's rows.
    """

    def __init__(self, batch: int, context: int, width: int, encoding: str, paged: bool = False) -> None:
        dtype = {"f32": np.float32, "f16": np.float16, "q8": np.uint32}[encoding]
        super().__init__((batch, context, Q8.row_words(width) if encoding == "q8" else width), dtype)
        self.width, self.encoding, self.paged = width, encoding, paged

    def encode(self, rows: Array) -> Array:
        if self.encoding == "q8":
            return Q8.pack(rows)
        return np.asarray(np.clip(rows, np.finfo(self.dtype).min, np.finfo(self.dtype).max), self.dtype)

    def decode(self, rows: Array) -> Array:
        return Q8.unpack(rows, self.width) if self.encoding == "q8" else rows.astype(np.float32)


def is_paged(keys: Tensor) -> bool:
    return isinstance(cache := keys.home or keys, Cache) and cache.paged


class CacheWrite(Tensor):
    """Writes this step's rows into a cache, which is a ring if it is short. The value is the whole cache."""

    def __init__(self, cache: Cache, x: Tensor) -> None:
        assert cache.width == x.width
        super().__init__(cache.shape, cache, x, cursor_of(x))
        self.cache, self.x, self.dtype, self.width = cache, x, cache.dtype, cache.width
        self.home = cache

    def compute(self, cache: Array, x: Array, cursor: Array) -> Array:
        for rows, place, slot in zip(x, cursor, state_slots(cursor), strict=True):
            positions = place[0] + np.arange(place[1])
            if not len(positions):
                continue
            if self.cache.paged:
                cache[place[PagedCursor.HEADER + positions], 0] = self.cache.encode(rows[: place[1]])
            else:
                cache[slot, positions % cache.shape[1]] = self.cache.encode(rows[: place[1]])
        return cache


class Attention(Tensor):
    """Grouped-query attention. Keys and values start at position 0: a cache, or this step's own.

    A query sees the keys up to its own if it is `causal`, and else all of the sequence; with a `window`, only
    those that are nearer than that. `extent` is the cursor of the keys, if they are of another sequence.
    """

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        head_size: int,
        scale: float,
        *,
        causal: bool = True,
        window: int = 0,
        extent: Cursor | None = None,
    ) -> None:
        assert k.shape == v.shape and q.width % k.width == 0 and k.width % head_size == 0
        super().__init__(q.shape, q, k, v, cursor_of(q), *filter(None, [extent]), cursor=q.cursor)
        self.q, self.k, self.v, self.head_size, self.scale = q, k, v, head_size, scale
        self.causal, self.window, self.extent = causal and not extent, window, extent
        self.heads, self.kv_heads = q.width // head_size, k.width // head_size
        self.paged = is_paged(k)
        # The most keys that a sequence can have in `k`.
        self.capacity = cursor_of(q).width - PagedCursor.HEADER if self.paged else k.shape[1]

    def compute(self, q: Array, k: Array, v: Array, cursor: Array, extent: Array | None = None) -> Array:
        out = np.zeros_like(q)
        for b, (place, slot) in enumerate(zip(cursor, state_slots(cursor), strict=True)):
            position, length = place[:2]
            if length:
                end = position + length if extent is None else extent[b, :2].sum()
                own = (place[PagedCursor.HEADER :][:end], 0) if self.paged else slot
                keys, probabilities = self.probabilities(q[b, :length], k[own], position, end)
                values = v[own]
                weighted = probabilities @ self._by_head(self.v, values[keys % len(values)])
                out[b, :length] = weighted.transpose(2, 0, 1, 3).reshape(length, -1)
        return out

    def probabilities(self, q: Array, k: Array, position: int, end: int) -> tuple[Array, Array]:
        """For one sequence: the positions of the visible keys, and [kv heads, group, queries, keys]."""
        keys = np.arange(max(position - self.window + 1, 0) if self.window else 0, end)
        scores = self._by_head(self.q, q) @ self._by_head(self.k, k[keys % len(k)]).swapaxes(-1, -2)
        scores *= self.scale
        ahead = keys - np.arange(position, position + len(q))[:, None]
        scores[..., (self.causal & (ahead > 0)) | (abs(ahead) >= (self.window or np.inf))] = -np.inf
        return keys, softmax(scores)

    def _by_head(self, node: Tensor, x: Array) -> Array:
        """[tokens, width] as [kv heads, group, tokens, head size]."""
        if isinstance(cache := node.home or node, Cache):
            x = cache.decode(x)
        return x.reshape(len(x), self.kv_heads, -1, self.head_size).transpose(1, 2, 0, 3)


class Columns(Tensor):
    """`width` columns from `start` on. With a `pitch`, they are a run of `run` from every `pitch` columns."""

    def __init__(self, x: Tensor, start: int, width: int, run: int = 0, pitch: int = 0) -> None:
        super().__init__((*x.shape[:-1], width), x, cursor=x.cursor)
        self.x, self.start, self.run, self.pitch = x, start, run, pitch

    def compute(self, x: Array) -> Array:
        parts = _split(x, self.pitch or self.x.width)[..., self.start : self.start + (self.run or self.width)]
        return parts.reshape(*x.shape[:-1], self.width)


class Permute(Tensor):
    """Column i of the result is column order[i] of x. Unlike `Columns`, it is one kernel for any choice."""

    def __init__(self, x: Tensor, order: Constant) -> None:
        super().__init__((*x.shape[:-1], order.width), x, order, cursor=x.cursor)
        self.x, self.order = x, order

    def compute(self, x: Array, order: Array) -> Array:
        return np.take(x, order.astype(np.int32), axis=-1)


class Last(Tensor):
    """The last token of each sequence."""

    def __init__(self, x: Tensor) -> None:
        super().__init__((x.shape[0], 1, x.width), x, cursor_of(x))
        self.x = x

    def compute(self, x: Array, cursor: Array) -> Array:
        return np.take_along_axis(x, cursor[:, 1, None, None] - 1, axis=1)
