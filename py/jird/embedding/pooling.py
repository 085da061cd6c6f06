"""From the rows of a text's tokens to one row."""

import numpy as np

from jird.graph import Array, Tensor
from jird.graph.pooling import PoolRanges
from jird.layers.packed import PackedStep, PackedTexts


def pool(x: Tensor, mode: str, step: PackedStep) -> Tensor:
    """`mode` is one of `POOLINGS`."""

    def ranges(batch: PackedTexts) -> Array:
        starts = batch.ends - 1 if mode == "lasttoken" else batch.starts + _skipped(batch)
        return np.stack([starts, starts + 1 if mode == "cls" else batch.ends], axis=1)

    def weights(batch: PackedTexts) -> Array:
        pooled = batch.positions >= batch.per_token(_skipped(batch))
        each = pooled * (batch.positions + 1 if mode == "weightedmean" else 1)
        totals = np.add.reduceat(each, batch.starts) ** (0.5 if mode == "mean_sqrt_len_tokens" else 1)
        return np.asarray(each / batch.per_token(totals))

    if "mean" in mode:
        x = x * step.token_input(weights, 1, dtype=np.float32)
    return PoolRanges(x, step.text_input(ranges, 2), "max" if mode == "max" else "add")


def _skipped(batch: PackedTexts) -> Array:
    return np.asarray(np.minimum(batch.prompts, batch.lengths - 1))
