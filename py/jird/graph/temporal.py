"""Ops along time, for sound. Their tokens are samples or frames, and each rate has a cursor of its own."""

import numpy as np

from jird.graph.ops import cursor_of
from jird.graph.tensor import Array, Cursor, Slot, Tensor, Weight


class Unfold(Tensor):
    """The window that each output of a convolution reads, channel by channel. A Linear does the rest.

    Window t starts `padding` tokens before token t * stride. Outside the input it reads zeros, unless there
    is a `history` [batch, padding, width]: a ring of the tokens of earlier steps, which this op keeps up.
    """

    def __init__(
        self,
        x: Tensor,
        kernel: int,
        cursor: Cursor,
        *,
        stride: int = 1,
        dilation: int = 1,
        padding: int = 0,
        tokens: int | None = None,
        history: Slot | None = None,
    ) -> None:
        assert history is None or history.shape == (x.shape[0], padding, x.width)
        shape = x.shape[0], tokens or x.shape[1], x.width * kernel
        super().__init__(shape, x, cursor_of(x), cursor, *([history] if history else []), cursor=cursor)
        self.x, self.history = x, history
        self.kernel, self.stride, self.dilation, self.padding = kernel, stride, dilation, padding

    def compute(self, x: Array, spans: Array, cursor: Array, history: Array | None = None) -> Array:
        taps = np.arange(cursor[:, 1].max())[:, None] * self.stride + np.arange(self.kernel) * self.dilation
        out = np.empty((len(x), len(taps), self.width), np.float32)
        for b, (position, length) in enumerate(spans):
            rows = np.zeros((max(self.padding + length, taps.max() + 1), self.x.width), np.float32)
            rows[self.padding :][:length] = x[b, :length]
            if history is not None:
                before = np.arange(position - self.padding, position)
                rows[: self.padding] = np.where(before[:, None] < 0, 0, history[b, before % self.padding])
                history[b, (before + length) % self.padding] = rows[length:][: self.padding]
            out[b] = rows[taps].swapaxes(1, 2).reshape(len(taps), -1)
        return out


class Upsample(Tensor):
    """A transposed convolution whose kernel is twice its stride, and whose output o reads inputs 2o and 2o+1.

    `pairs` is its input unfolded two tokens at a time. The weight is [inputs, kernel].
    """

    def __init__(self, pairs: Tensor, weight: Weight, bias: Weight, cursor: Cursor) -> None:
        batch, tokens, width = pairs.shape
        assert width == 2 * weight.shape[0] == 4 * bias.width
        self.pairs, self.weight, self.bias, self.rate = pairs, weight, bias, weight.width // 2
        super().__init__((batch, tokens * self.rate, bias.width), pairs, weight, bias, cursor=cursor)

    def compute(self, pairs: Array, weight: Array, bias: Array) -> Array:
        # The earlier token of a pair meets the second half of the kernel.
        halves = weight.reshape(self.width, 2, 2, self.rate)[:, :, ::-1].reshape(self.width, 4, self.rate)
        out = np.einsum("btoi,oij->btjo", pairs.reshape(*pairs.shape[:2], self.width, 4), halves)
        return np.asarray(out.reshape(len(pairs), -1, self.width) + bias)


class GroupNorm(Tensor):
    """Normalises all of a sequence as one group, over both its tokens and its channels."""

    def __init__(self, x: Tensor, gain: Weight, bias: Weight, eps: float) -> None:
        super().__init__(x.shape, x, gain, bias, cursor_of(x), cursor=x.cursor)
        self.x, self.gain, self.bias, self.eps = x, gain, bias, eps

    def compute(self, x: Array, gain: Array, bias: Array, cursor: Array) -> Array:
        live = [rows[:length] for rows, length in zip(x, cursor[:, 1], strict=True)]
        mean, variance = (np.array([f(rows) for rows in live])[:, None, None] for f in (np.mean, np.var))
        return np.asarray((x - mean) / np.sqrt(variance + self.eps) * gain + bias)


class HalfSnake(Tensor):
    """x + sin²(αx) / α in as many channels as `alpha` has, and a leaky ReLU in the rest."""

    LEAK = 0.01

    def __init__(self, x: Tensor, alpha: Weight) -> None:
        super().__init__(x.shape, x, alpha, cursor=x.cursor)
        self.x, self.alpha = x, alpha

    def compute(self, x: Array, alpha: Array) -> Array:
        first, rest = np.split(x, [len(alpha)], axis=-1)
        snake = first + np.sin(alpha * first) ** 2 / (alpha + 1e-9)
        return np.concatenate([snake, np.maximum(rest, self.LEAK * rest)], axis=-1)


class WeightNorm(Tensor):
    """Fills the vector `scales` with the factors that give each row of a matrix the length in `lengths`."""

    def __init__(self, matrix: Weight, lengths: Weight, scales: Slot) -> None:
        assert lengths.shape == scales.shape == matrix.shape[:1]
        super().__init__(scales.shape, matrix, lengths, scales)
        self.matrix, self.lengths = matrix, lengths
        self.home = scales

    def compute(self, matrix: Array, lengths: Array, scales: Array) -> Array:
        scales[:] = lengths / np.maximum(np.linalg.norm(matrix, axis=1), 1e-8)
        return scales


class Scheduled(Tensor):
    """Adds to the logits [1, 1, vocabulary] the row of `biases` that `schedule` names for the next position.

    So what may be sampled can change from token to token, while the sampler still runs ahead of the host.
    """

    BARRED = -1e9

    def __init__(self, logits: Tensor, biases: Tensor, schedule: Slot, cursor: Cursor) -> None:
        assert logits.shape == (1, 1, biases.width)
        super().__init__(logits.shape, logits, biases, schedule, cursor)

    def compute(self, logits: Array, biases: Array, schedule: Array, cursor: Array) -> Array:
        return np.asarray(logits + biases[np.take(schedule, cursor[0, :2].sum(), mode="clip")])
