"""Makes a changed copy of a graph. Adapters, dropout and recomputation enter a model in this way."""

from collections.abc import Callable, Collection
from copy import copy

from jird.graph.tensor import Tensor, in_order


def rewrite(output: Tensor, change: Callable[[Tensor], Tensor], until: Collection[Tensor] = ()) -> Tensor:
    """`change` sees each node after `until`, with its inputs changed, and returns it or a stand-in."""
    changed: dict[Tensor, Tensor] = {}
    for node in in_order([output], until):
        changed[node] = change(reading(node, changed))
    return changed.get(output, output)


def substitute(output: Tensor, changed: dict[Tensor, Tensor]) -> Tensor:
    """What `output` would be with some nodes `changed`. Each node on the way is added to those."""
    for node in in_order([output], changed):
        changed[node] = reading(node, changed)
    return changed[output]


def reading(node: Tensor, changed: dict[Tensor, Tensor]) -> Tensor:
    """The node, or a copy of it that reads the stand-ins of its inputs."""
    inputs = tuple(changed.get(source, source) for source in node.inputs)
    if inputs == node.inputs:
        return node
    twin = copy(node)
    named = {name: value for name, value in vars(node).items() if isinstance(value, Tensor)}
    vars(twin).update({name: changed.get(value, value) for name, value in named.items()}, inputs=inputs)
    return twin
