"""Finds the layers and the head in the graph of a whole `forward`.

Prefill runs the head for the last token alone, training runs it in chunks, and the inspector runs it on each
layer's output. A family's file says where its head starts. A user's model does not have to.
"""

from itertools import pairwise

import numpy as np

from jird import graph
from jird.graph import Tensor, in_order
from jird.graph.backward import InputGradient
from jird.graph.rewrite import substitute
from jird.graph.rows import Join, RowSum, Softmax
from jird.graph.tensor import is_residual_sum

MIXERS = graph.Attention, graph.ShortConvolution
# These treat each token alike, wherever it is.
TOKENWISE = (
    *(graph.Elementwise, graph.Linear, InputGradient, graph.RMSNorm, graph.LayerNorm),
    *(graph.Columns, graph.Permute, Join, RowSum, Softmax),
)


def hidden_states(ids: Tensor, logits: Tensor) -> list[Tensor]:
    """The input of each layer, and last that of the head. A layer starts where tokens are next mixed."""
    place = {ids: 0}
    for node in in_order([logits], until=[ids]):
        if any(source in place for source in node.inputs):
            place[node] = len(place)
    cuts = [node for node in _cuts(place) if node.dtype == np.float32]

    body = max(index for node, index in place.items() if not isinstance(node, TOKENWISE))
    sums = [y for x, y in pairwise(cuts) if is_residual_sum(y) and x in y.inputs and place[y] >= body]
    last = sums[-1] if sums else next(node for node in cuts if place[node] >= body)

    alike = [node for node in cuts if node.width == last.width]
    mixers = [index for node, index in place.items() if isinstance(node, MIXERS)]
    before_mixers = ([node for node in alike if place[node] < mixer] for mixer in mixers)
    starts = [nodes[-1] for nodes in before_mixers if nodes] or alike[:1]
    return list(dict.fromkeys([*starts, last]))


def apply_head(logits: Tensor, last: Tensor, x: Tensor) -> Tensor:
    """What leads from `last` to `logits`, applied to x, which may have any number of tokens."""
    output = substitute(logits, {last: x})
    for node in in_order([output], until=[x]):
        if len(node.shape) == 3:
            node.shape, node.cursor = (*x.shape[:2], node.width), x.cursor
    return x * 1.0 if output is x else output  # a program needs something to compute


def _cuts(place: dict[Tensor, int]) -> list[Tensor]:
    """The nodes that every path goes through: those that no edge jumps over."""
    cuts, earliest = [], len(place)
    for node, index in reversed(place.items()):
        if earliest >= index:
            cuts.append(node)
        earliest = min([earliest, *(place[source] for source in node.inputs if source in place)])
    return cuts[::-1]
