"""The passes that training applies to a model's graph: master weights, dropout and autocast."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from jird.graph import (
    Attention,
    Columns,
    Constant,
    Elementwise,
    Gather,
    Linear,
    RMSNorm,
    Rope,
    ShortConvolution,
    Slot,
    Tensor,
    Weight,
    in_order,
)
from jird.graph import backward as b
from jird.graph.backward_recurrence import DeltaGradient
from jird.graph.learning import CrossEntropy, Dropout
from jird.graph.rewrite import substitute
from jird.graph.tensor import is_residual_sum
from jird.models import LanguageModel
from jird.models.rewritten import Rewritten

AUTOCAST_OPS = (
    Linear,
    RMSNorm,
    Rope,
    Attention,
    b.InputGradient,
    b.NormGradient,
    b.AttentionGradient,
    CrossEntropy,
)
# The delta rule's gradient subtracts sums that cancel only if it reads what the forward pass had in f32.
READS_F32 = (Dropout, CrossEntropy, DeltaGradient)


class MasterWeights(Rewritten):
    """A network that reads an f32 master copy of each trained weight."""

    def __init__(self, network: LanguageModel, masters: Mapping[Tensor, Tensor]) -> None:
        super().__init__(network)
        self.masters = masters

    def change(self, node: Tensor) -> Tensor:
        return self.masters.get(node, node)


def residual_stream(x: Tensor) -> list[Tensor]:
    """The values that lead to x by `x = x + branch(x)` or `x = x * weight`, from the embedding on."""
    place = {node: index for index, node in enumerate(in_order([x]))}
    stream = [x]
    while True:
        if _adds_a_branch(x):
            x = min(x.inputs, key=place.__getitem__)  # a branch comes after what it reads
        elif isinstance(x, Elementwise) and x.function == "mul" and isinstance(x.inputs[1], Weight):
            x = x.inputs[0]
        else:
            return stream[::-1]
        stream.append(x)


def _adds_a_branch(x: Tensor) -> bool:
    """The sum of a token's embedding and its position's does not."""
    return is_residual_sum(x) and not all(isinstance(each, Gather) for each in x.inputs)


def with_dropout(x: Tensor, feed: Slot, dropout: float, layer_drop: float) -> Tensor:
    """Dropout on the embedding and on each branch. Layer drop takes a layer's branches from a sequence."""

    def drop(x: Tensor, site: int, rate: float, whole: bool = False) -> Tensor:
        return Dropout(x, feed, Constant(np.array([2 * site + whole])), rate, whole) if rate else x

    if not (dropout or layer_drop):
        return x
    stream = residual_stream(x)
    changed, layer = {stream[0]: drop(stream[0], 0, dropout)}, 0
    sums = (pair for pair in pairwise(stream) if _is_sum(pair[1]))
    for site, (before, after) in enumerate(sums, 1):
        branch = next(source for source in after.inputs if source is not before)
        layer += any(isinstance(node, Attention | ShortConvolution) for node in in_order([branch], [before]))
        dropped = drop(drop(substitute(branch, changed), site, dropout), layer, layer_drop, whole=True)
        changed[after] = substitute(before, changed) + dropped
    return substitute(x, changed)


def autocast(outputs: Sequence[Tensor]) -> None:
    """Mixed precision: marks activations and their gradients to be kept as f16. Arithmetic stays f32.

    The residual stream, what is added to it and the logits keep f32, and so do their gradients' sums.
    """
    nodes = in_order(outputs)
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in reversed(nodes):
        for index, source in enumerate(node.inputs):
            if not isinstance(node, b.After | Columns):
                readers[source].append(node)
            elif index == 0:
                readers[source] += readers[node]
    for node in nodes:
        wide = any(_is_sum(reader) or isinstance(reader, READS_F32) for reader in readers[node])
        if isinstance(node, Elementwise):  # within a formula, values never reach memory
            kept = isinstance(node.inputs[0], Linear) or not all(
                isinstance(x, Elementwise) for x in readers[node]
            )
            suits = kept and not _is_sum(node)
        else:
            suits = isinstance(node, AUTOCAST_OPS)
        if suits and not wide and node.width % 4 == 0:
            node.dtype = np.dtype(np.float16)


def _is_sum(node: Tensor) -> bool:
    return isinstance(node, Elementwise) and node.function == "add"
