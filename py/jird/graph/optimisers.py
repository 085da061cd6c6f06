"""The ops that update weights in place. They do nothing until a step's last batch.

Each waits for `PrepareUpdate`. Every read of a weight leads to some gradient, and so comes before that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jird.graph.learning import Adam, Feed, State
from jird.graph.tensor import Array, Slot, Tensor, Weight


class OrthoGrad(Tensor):
    """Takes from a gradient its part along the weight, and restores its norm. The value is the state."""

    TINY = 1e-30

    def __init__(self, weight: Weight, gradient: Weight, state: Tensor) -> None:
        super().__init__(state.shape, weight, gradient, state)
        self.weight, self.gradient, self.home = weight, gradient, state.home

    def compute(self, weight: Array, gradient: Array, memory: Array) -> Array:
        if State(*memory).factor:
            norm = np.linalg.norm(gradient)
            gradient -= weight * (np.vdot(weight, gradient) / (np.vdot(weight, weight) + self.TINY))
            gradient *= norm / (np.linalg.norm(gradient) + self.TINY)
        return memory


class AdamW(Tensor):
    """Updates a weight and its two moments, and clears its gradient."""

    def __init__(
        self,
        weight: Weight,
        gradient: Weight,
        moments: Sequence[Weight],
        state: Tensor,
        feed: Slot,
        adam: Adam,
    ) -> None:
        self.arrays = (weight, gradient, *moments)
        super().__init__(weight.shape, *self.arrays, state, feed)
        self.state, self.feed, self.adam = state, feed, adam

    def compute(self, weight: Array, gradient: Array, m: Array, v: Array, memory: Array, fed: Array) -> Array:
        state, feed, (beta1, beta2, epsilon, decay) = State(*memory), Feed(*fed), self.adam
        if state.factor:
            gradient *= state.factor
            m += (gradient - m) * (1 - beta1)
            v += (gradient * gradient - v) * (1 - beta2)
            weight -= feed.rate * (decay * weight + m / state.first / (np.sqrt(v / state.second) + epsilon))
        if feed.step:
            gradient[...] = 0
        return weight


class MuonMatrix(NamedTuple):
    weight: Weight
    gradient: Weight
    momentum: Weight


class Muon(Tensor):
    """Updates matrices of one shape, or its transpose, by their Nesterov momentum made nearly orthogonal.

    A Newton-Schulz iteration takes each singular value s to a s + b s³ + c s⁵. The update is then scaled to
    about twice the root mean square of AdamW's, at which one learning rate serves both best.
    """

    COEFFICIENTS = 3.4445, -4.7750, 2.0315
    ITERATIONS = 5
    RMS = 0.4
    LEAST_NORM = 1e-7

    def __init__(
        self, matrices: Sequence[MuonMatrix], state: Tensor, feed: Slot, momentum: float, decay: float
    ) -> None:
        super().__init__(state.shape, state, feed, *(array for each in matrices for array in each))
        self.matrices, self.state, self.feed = matrices, state, feed
        self.momentum, self.decay = momentum, decay
        self.short, self.long = sorted(matrices[0].weight.shape)
        self.scale: float = self.RMS * self.long**0.5
        self.flops = len(matrices) * self.ITERATIONS * self.short**2 * (3 * self.long + self.short)

    def compute(self, memory: Array, fed: Array, *arrays: Array) -> Array:
        state, feed = State(*memory), Feed(*fed)
        for weight, gradient, momentum in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True):
            if state.factor:
                gradient *= state.factor
                momentum += (gradient - momentum) * (1 - self.momentum)
                update = self._orthogonalised(gradient + (momentum - gradient) * self.momentum)
                weight -= feed.rate * (self.decay * weight + self.scale * update)
            if feed.step:
                gradient[...] = 0
        return memory

    def _orthogonalised(self, x: Array) -> Array:
        if len(x) > self.short:
            return self._orthogonalised(x.T).T
        a, b, c = self.COEFFICIENTS
        x = x / max(float(np.linalg.norm(x)), self.LEAST_NORM)
        for _ in range(self.ITERATIONS):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        return x
