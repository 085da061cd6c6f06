"""The coarse ops. A constructor is the shape rule, and `compute` is the NumPy meaning."""

import numpy as np

from jird.graph.formats import Q8
from jird.graph.tensor import Array, Constant, Cursor, Slot, Tensor, Weight


def _cursor(x: Tensor) -> Cursor:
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
        return np.take(table, ids, axis=0)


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
    """Normalises each stretch of a row that is as long as the gain: the whole row, or one head."""

    def __init__(self, x: Tensor, gain: Weight, eps: float) -> None:
        assert x.width % gain.width == 0
        super().__init__(x.shape, x, gain, cursor=x.cursor)
        self.x, self.gain, self.eps = x, gain, eps

    def compute(self, x: Array, gain: Array) -> Array:
        parts = _split(x, len(gain))
        rms = np.sqrt(np.mean(parts * parts, axis=-1, keepdims=True) + self.eps)
        return np.reshape(parts / rms * gain, x.shape)


class Rope(Tensor):
    """Turns dimension i of each head with dimension i + size/2. A table row is cosines, then sines."""

    def __init__(self, x: Tensor, table: Constant) -> None:
        assert x.width % table.width == 0
        super().__init__(x.shape, x, table, _cursor(x), cursor=x.cursor)
        self.x, self.table = x, table

    def compute(self, x: Array, table: Array, cursor: Array) -> Array:
        positions = cursor[:, :1] + np.arange(x.shape[1])
        cos, sin = np.split(np.take(table, positions, axis=0, mode="clip")[:, :, None], 2, axis=-1)
        a, b = np.split(_split(x, self.table.width), 2, axis=-1)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1).reshape(x.shape)


class Cache(Slot):
    """Keys or values [batch, context, width], as f32, f16 or q8. A q8 row is packed like a row of weights."""

    def __init__(self, batch: int, context: int, width: int, encoding: str) -> None:
        dtype = {"f32": np.float32, "f16": np.float16, "q8": np.uint32}[encoding]
        super().__init__((batch, context, Q8.row_words(width) if encoding == "q8" else width), dtype)
        self.width, self.encoding = width, encoding

    def encode(self, rows: Array) -> Array:
        if self.encoding == "q8":
            return Q8.pack(rows)
        return np.asarray(np.clip(rows, np.finfo(self.dtype).min, np.finfo(self.dtype).max), self.dtype)

    def decode(self, rows: Array) -> Array:
        return Q8.unpack(rows, self.width) if self.encoding == "q8" else rows.astype(np.float32)


class Store(Tensor):
    """Writes this step's rows into a cache. Its value is the whole cache."""

    def __init__(self, cache: Cache, x: Tensor) -> None:
        assert cache.width == x.width
        super().__init__(cache.shape, cache, x, _cursor(x))
        self.cache, self.x, self.dtype, self.width = cache, x, cache.dtype, cache.width

    def compute(self, cache: Array, x: Array, cursor: Array) -> Array:
        for sequence, rows, (position, length) in zip(cache, x, cursor, strict=True):
            sequence[position : position + length] = self.cache.encode(rows[:length])
        return cache


class Attention(Tensor):
    """Causal grouped-query attention. Keys and values start at position 0: a cache, or this step's own."""

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, head_size: int, scale: float) -> None:
        assert k.shape == v.shape and q.width % k.width == 0 and k.width % head_size == 0
        super().__init__(q.shape, q, k, v, _cursor(q), cursor=q.cursor)
        self.q, self.k, self.v, self.head_size, self.scale = q, k, v, head_size, scale
        self.heads, self.kv_heads = q.width // head_size, k.width // head_size

    def compute(self, q: Array, k: Array, v: Array, cursor: Array) -> Array:
        def by_head(node: Tensor, x: Array) -> Array:
            """[tokens, width] as [kv heads, group, tokens, head size]."""
            x = node.cache.decode(x) if isinstance(node, Store) else x
            return x.reshape(len(x), self.kv_heads, -1, self.head_size).transpose(1, 2, 0, 3)

        out = np.zeros_like(q)
        for b, (position, length) in enumerate(cursor):
            end = position + length
            scores = (
                by_head(self.q, q[b, :length]) @ by_head(self.k, k[b, :end]).swapaxes(-1, -2) * self.scale
            )
            scores[..., np.arange(end) > np.arange(position, end)[:, None]] = -np.inf
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
            mixed = weights @ by_head(self.v, v[b, :end]) / weights.sum(axis=-1, keepdims=True)
            out[b, :length] = mixed.transpose(2, 0, 1, 3).reshape(length, -1)
        return out


class Permute(Tensor):
    """Column i of the result is column order[i] of x."""

    def __init__(self, x: Tensor, order: Constant) -> None:
        assert order.shape == (x.width,)
        super().__init__(x.shape, x, order, cursor=x.cursor)
        self.x, self.order = x, order

    def compute(self, x: Array, order: Array) -> Array:
        return np.take(x, order.astype(np.int32), axis=-1)


class Last(Tensor):
    """The last token of each sequence."""

    def __init__(self, x: Tensor) -> None:
        super().__init__((x.shape[0], 1, x.width), x, _cursor(x))
        self.x = x

    def compute(self, x: Array, cursor: Array) -> Array:
        return np.take_along_axis(x, cursor[:, 1, None, None] - 1, axis=1)
