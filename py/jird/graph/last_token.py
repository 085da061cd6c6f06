"""A prefill needs the output of its last token alone, so the end of the last layer can skip the others."""

from jird.graph.experts import Experts, Route
from jird.graph.ops import Columns, Last, LayerNorm, Linear, Permute, RMSNorm
from jird.graph.rewrite import reading
from jird.graph.tensor import Elementwise, Tensor, in_order

PER_TOKEN = Columns | Elementwise | Experts | LayerNorm | Linear | Permute | RMSNorm | Route


def last_token(x: Tensor) -> Tensor:
    """The same as `Last(x)`. Whatever follows the last op that may mix tokens runs for one token."""
    nodes = [node for node in in_order([x]) if node.cursor]
    mixer = [node for node in nodes if not isinstance(node, PER_TOKEN)][-1]
    later: set[Tensor] = {mixer}
    changed: dict[Tensor, Tensor] = {mixer: Last(mixer)}
    for node in nodes[nodes.index(mixer) + 1 :]:
        if not later.isdisjoint(node.inputs):
            changed |= {each: Last(each) for each in node.inputs if each.cursor and each not in changed}
            changed[node] = twin = reading(node, changed)
            twin.shape, twin.cursor = (node.shape[0], 1, node.width), None
            later.add(node)
    return changed[x]
