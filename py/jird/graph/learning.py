"""The ops of a training step besides the gradients: dropout, the loss and the clipping.

They keep their state on the device, so that steps can follow each other without the host.
"""

from typing import NamedTuple

import numpy as np

from jird.graph.backward import Accumulate, Rows
from jird.graph.sampling import scramble
from jird.graph.tensor import Array, Constant, Slot, Tensor

PATIENCE = 200  # updates without an overflow, after which the loss scale doubles
LARGEST_SCALE = 2.0**24
SKIPPED = -1.0  # in the log, for the norm of a gradient that overflowed


class Feed(NamedTuple):
    """What the host says of each batch, as f32. wgsl/train/state.wgsl has the same."""

    token_weight: float = 0  # of each counted token in the step's loss
    noise: float = 0  # dropout's seed, a whole number
    step: float = 0  # from 1, with the step's last batch. With 0, gradients only accumulate.
    rate: float = 0


class State(NamedTuple):
    """What the optimiser knows besides the moments, as f32. Checkpoints hold it, so its order is fixed."""

    step: float = 0
    scale: float = 1  # multiplies the loss, so that small gradients do not vanish in f16
    streak: float = 0  # updates since the scale last changed
    first: float = 0  # 1 - beta1 ** updates
    second: float = 0  # 1 - beta2 ** updates
    broken: float = 0  # the step at which training diverged; nothing is updated from then on
    factor: float = 0  # unscales and clips this step's gradient; 0 skips the update
    loss: float = 0  # of this step's batches so far
    accuracy: float = 0


class Adam(NamedTuple):
    beta1: float
    beta2: float
    epsilon: float
    decay: float


class Dropout(Tensor):
    """Zeroes values, or `whole` sequences, at `rate`, and scales up the rest.

    The choice is a hash of the batch's noise, the `site` and the place, so the gradient can make it again.
    """

    takes_epilogue = True

    def __init__(self, x: Tensor, feed: Slot, site: Constant, rate: float, whole: bool) -> None:
        super().__init__(x.shape, x, feed, site, cursor=x.cursor)
        self.x, self.feed, self.site, self.rate, self.whole = x, feed, site, rate, whole
        self.threshold = int(rate * 2**32)

    def compute(self, x: Array, feed: Array, site: Array) -> Array:
        stream = scramble(scramble(np.array([Feed(*feed).noise], np.uint32)) ^ site.astype(np.uint32))
        shape = (len(x), 1, 1) if self.whole else x.shape
        places = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
        return np.asarray(x * (scramble(scramble(places) ^ stream) >= self.threshold) / (1 - self.rate))


class CrossEntropy(Tensor):
    """Writes the loss of each of some rows to `token_losses`, and whether its target came first.

    Both are 0 where the target is negative.

    Given the feed and the state, the value is the gradient of the logits. Otherwise it is the losses.
    """

    def __init__(
        self,
        logits: Tensor,
        rows: Rows,
        targets: Slot,
        token_losses: Slot,
        learning: tuple[Slot, Slot] | tuple[()] = (),
        smoothing: float = 0.0,
    ) -> None:
        shape = logits.shape if learning else token_losses.shape
        super().__init__(shape, logits, rows.first, targets, token_losses, *learning)
        self.smoothing, self.home = smoothing, None if learning else token_losses

    def compute(
        self, logits: Array, first: Array, targets: Array, token_losses: Array, *learning: Array
    ) -> Array:
        place = np.s_[int(first[0]) : int(first[0]) + logits.shape[1]]
        (rows,) = np.nonzero(targets.reshape(-1)[place] >= 0)
        wanted = np.arange(len(rows)), targets.reshape(-1)[place][rows]
        scores = logits[0, rows] - logits[0, rows].max(axis=-1, keepdims=True)
        probabilities = np.exp(scores)
        total = probabilities.sum(axis=-1)
        loss = np.log(total) - (1 - self.smoothing) * scores[wanted] - self.smoothing * scores.mean(axis=-1)
        hit = (scores[wanted] == 0) & ((scores == 0).sum(axis=-1) == 1)
        token_losses[place] = 0
        token_losses[place][rows] = np.stack([loss, hit], axis=1)
        if not learning:
            return token_losses
        probabilities = probabilities / total[:, None] - self.smoothing / logits.shape[-1]
        probabilities[wanted] -= 1 - self.smoothing
        gradient = np.zeros_like(logits)
        gradient[0, rows] = probabilities * (Feed(*learning[0]).token_weight * State(*learning[1]).scale)
        return gradient


class Squares(Tensor):
    """With a step's last batch, adds the squares of a finished gradient to the partial sums `so_far`."""

    def __init__(self, so_far: Tensor, gradient: Accumulate, feed: Slot) -> None:
        super().__init__(so_far.shape, so_far, gradient, feed)
        self.gradient, self.feed = gradient, feed
        self.home = so_far if isinstance(so_far, Slot) else so_far.home

    def compute(self, sums: Array, gradient: Array, feed: Array) -> Array:
        if Feed(*feed).step:
            sums[0] += np.square(gradient).sum()
        return sums


class PrepareUpdate(Tensor):
    """Tallies a batch. After a step's last, it decides the update and the loss scale, and logs the step.

    A row of the log, which is a ring, is (loss, accuracy, gradient norm, loss scale). The value is the state.
    """

    def __init__(
        self,
        state: Slot,
        log: Slot,
        squares: Tensor,
        token_losses: Slot,
        feed: Slot,
        adam: Adam,
        clip: float,
        scaled: bool,
    ) -> None:
        super().__init__(state.shape, state, log, squares, token_losses, feed)
        self.home, self.adam, self.clip, self.scaled = state, adam, clip, scaled

    def compute(self, memory: Array, log: Array, squares: Array, token_losses: Array, fed: Array) -> Array:
        state, feed = State(*memory), Feed(*fed)
        loss, accuracy = token_losses.sum(axis=0, dtype=np.float64) * feed.token_weight + (
            state.loss,
            state.accuracy,
        )
        state = state._replace(loss=loss, accuracy=accuracy, factor=0)
        if feed.step:
            norm = np.sqrt(squares.sum()) / state.scale
            squares[:] = 0
            logged = norm if np.isfinite(norm) else SKIPPED
            log[int(feed.step) % len(log)] = loss, accuracy, logged, state.scale
            state = self._updated(state._replace(step=feed.step), norm)._replace(loss=0, accuracy=0)
        memory[:] = state
        return memory

    def _updated(self, state: State, norm: float) -> State:
        overflowed = not np.isfinite(norm)
        if state.broken or not np.isfinite(state.loss) or (overflowed and state.scale <= 1):
            return state._replace(broken=state.broken or state.step)
        if overflowed:
            return state._replace(scale=state.scale / 2, streak=0)
        grows = self.scaled and state.streak + 1 >= PATIENCE
        return state._replace(
            factor=(min(1, self.clip / (norm + 1e-6)) if self.clip else 1) / state.scale,
            first=state.first * self.adam.beta1 + (1 - self.adam.beta1),
            second=state.second * self.adam.beta2 + (1 - self.adam.beta2),
            scale=min(2 * state.scale, LARGEST_SCALE) if grows else state.scale,
            streak=0 if grows else state.streak + 1,
        )
