"""Runs a graph by the NumPy meanings of its ops."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jird.graph.tensor import Array, Constant, Tensor, in_order


def evaluate(outputs: Sequence[Tensor], memory: Mapping[Tensor, Array]) -> list[Array]:
    """`memory` holds the weights and the slots. Ops that keep state change their slots in place."""
    values: dict[Tensor, Array] = {}
    for node in schedule(outputs, memory, values):
        values[node] = node.compute(*(values[source] for source in node.inputs))
    return [values[output] for output in outputs]


def schedule(
    outputs: Sequence[Tensor], memory: Mapping[Tensor, Array], values: dict[Tensor, Array]
) -> Iterator[Tensor]:
    """Yields each op once `values` holds its inputs. The caller puts its result there."""
    nodes = in_order(outputs)
    readers = Counter([*outputs, *(source for node in nodes for source in node.inputs)])
    for node in nodes:
        if node.inputs:
            yield node
            if node.dtype == np.float16 and not node.home:
                values[node] = values[node].astype(np.float16).astype(np.float32)
        elif isinstance(node, Constant):
            values[node] = memory.get(node, node.value)
        elif node.cursor:  # spend nothing on the tokens past the longest sequence
            values[node] = memory[node][:, : memory[node.cursor][:, 1].max()]
        else:
            values[node] = memory[node.home or node]
        for source in node.inputs:
            readers[source] -= 1
            if not readers[source]:
                del values[source]
