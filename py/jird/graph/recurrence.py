"""Ops that carry a state of fixed size from step to step. At position 0 they start afresh."""

import numpy as np

from jird.graph.elementwise import sigmoid
from jird.graph.ops import cursor_of
from jird.graph.tensor import Array, Slot, Tensor, Weight, state_slots


class ShortConvolution(Tensor):
    """A causal convolution of each channel over its last few tokens. The taps are [width * size], flat.

    The state [batch, size - 1, width] holds the inputs before this step.
    """

    takes_epilogue = True

    def __init__(self, x: Tensor, taps: Weight, state: Slot) -> None:
        self.size = taps.width // x.width
        assert state.shape[1:] == (self.size - 1, x.width)
        super().__init__(x.shape, x, taps, state, cursor_of(x), cursor=x.cursor)
        self.x, self.taps, self.state = x, taps, state

    def compute(self, x: Array, taps: Array, state: Array, cursor: Array) -> Array:
        slots = state_slots(cursor)
        inputs = np.concatenate([np.where(cursor[:, :1, None] == 0, 0, state[slots]), x], axis=1)
        for slot, rows, length in zip(slots, inputs, cursor[:, 1], strict=True):
            if length:
                state[slot] = rows[length : length + self.size - 1]
        return np.asarray(sum(inputs[:, i : i + x.shape[1]] * taps[i :: self.size] for i in range(self.size)))


class DeltaRule(Tensor):
    """The gated delta rule. Each head keeps a matrix that maps keys to values.

    For each token the matrix decays, moves by beta towards giving the token's value for its key, and is then
    read with the query. Queries and keys are scaled to unit length first, and several heads may share them.

        decay = exp(-exp(log_rate) * softplus(a + bias))        beta = sigmoid(b)

    The state is [batch, heads, key size / 4, value size, 4], with the keys padded to whole vec4s.
    """

    EPS = 1e-6

    def __init__(
        self, qkv: Tensor, a: Tensor, b: Tensor, log_rate: Weight, bias: Weight, key_size: int, state: Slot
    ) -> None:
        """A row of `qkv` is all the queries, then all the keys, then all the values."""
        _, self.heads, _, self.value_size, _ = state.shape
        width = self.heads * self.value_size
        self.key_size, self.key_heads = key_size, (qkv.width - width) // (2 * key_size)
        shape = (*qkv.shape[:2], width)
        super().__init__(shape, qkv, a, b, log_rate, bias, state, cursor_of(qkv), cursor=qkv.cursor)

    @staticmethod
    def state_shape(heads: int, key_size: int, value_size: int) -> tuple[int, ...]:
        return heads, -(-key_size // 4), value_size, 4

    def compute(
        self, qkv: Array, a: Array, b: Array, log_rate: Array, bias: Array, state: Array, cursor: Array
    ) -> Array:
        qk = qkv[..., : -self.width].reshape(*qkv.shape[:2], 2, self.key_heads, self.key_size)
        qk = qk / np.sqrt(np.sum(qk * qk, axis=-1, keepdims=True) + self.EPS)
        qk = np.pad(qk, [(0, 0)] * 4 + [(0, -self.key_size % 4)]).repeat(self.heads // self.key_heads, axis=3)
        values = qkv[..., -self.width :].reshape(*qkv.shape[:2], self.heads, 1, self.value_size)
        decay = np.exp(-np.exp(log_rate) * np.logaddexp(a + bias, 0))[..., None, None]
        beta = sigmoid(b)[..., None, None]

        out = np.zeros_like(values)
        for i in np.flatnonzero(cursor[:, 1]):
            (position, length), slot = cursor[i, :2], state_slots(cursor)[i]
            matrix = state[slot].swapaxes(-1, -2).reshape(self.heads, -1, self.value_size)
            matrix = matrix.copy() if position else np.zeros(matrix.shape, np.float32)
            for t, (query, key) in enumerate(qk[i, :length, :, :, None]):
                matrix *= decay[i, t]
                matrix += key.swapaxes(-1, -2) * ((values[i, t] - key @ matrix) * beta[i, t])
                out[i, t] = query @ matrix
            state[slot] = matrix.reshape(self.heads, -1, 4, self.value_size).swapaxes(-1, -2)
        return np.reshape(out * self.key_size**-0.5, (*qkv.shape[:2], self.width))


class CopyState(Tensor):
    """Copies one sequence's state over another's, in a pool of them. `slots` is (source, target)."""

    def __init__(self, pool: Slot, slots: Slot) -> None:
        super().__init__(pool.shape, pool, slots)
        self.pool, self.slots, self.home, self.dtype = pool, slots, pool, pool.dtype

    def compute(self, pool: Array, slots: Array) -> Array:
        pool[slots[1]] = pool[slots[0]]
        return pool
