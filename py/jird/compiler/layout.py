"""Where weights lie on the GPU: fused with their siblings, and cut into shards that each fit one binding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jird.graph import Elementwise, Experts, Format, Linear, Tensor, Weight, in_order

# A matvec workgroup takes four rows or more, and a dispatch has at most 65,535 workgroups on an axis.
MAX_ROWS = 4 * 65535


class FusedWeight(NamedTuple):
    """Weights that one kernel reads as one: stacked, or with their rows interleaved.

    A vector counts as a column, with one f32 in each row.
    """

    weights: tuple[Weight, ...]
    interleaved: bool = False
    experts: bool = False  # a kernel takes the rows of a few experts, so MAX_ROWS does not bound a shard

    @property
    def format(self) -> Format:
        return self.weights[0].format

    @property
    def is_vector(self) -> bool:
        return len(self.weights[0].shape) == 1

    @property
    def rows(self) -> int:
        return sum(weight.shape[0] for weight in self.weights)

    @property
    def width(self) -> int:
        return 1 if self.is_vector else self.weights[0].width

    @property
    def row_bytes(self) -> int:
        return 4 if self.is_vector else 4 * self.format.row_words(self.width)

    def places(self) -> Iterator[tuple[Weight, range]]:
        """Each weight, with the rows that it takes."""
        start = 0
        for index, weight in enumerate(self.weights):
            if self.interleaved:
                yield weight, range(index, self.rows, len(self.weights))
            else:
                yield weight, range(start, start + weight.shape[0])
                start += weight.shape[0]

    def rows_of(self, weight: Weight) -> range:
        return dict(self.places())[weight]

    def shards(self, binding_bytes: int) -> list["Shard"]:
        # Kernels write four rows at a time, which also keeps interleaved pairs together.
        step, rows = max(binding_bytes // self.row_bytes // 4, 1) * 4, self.rows
        step = step if self.experts else min(step, MAX_ROWS)
        return [Shard(self, first, min(step, rows - first)) for first in range(0, rows, step)]

    def whole(self) -> "Shard":
        return Shard(self, 0, self.rows)


class Shard(NamedTuple):
    """The rows of a fused weight that lie in one buffer."""

    fused: FusedWeight
    first: int
    rows: int

    @property
    def nbytes(self) -> int:
        return self.rows * self.fused.row_bytes


class Layout:
    """The weights of a model, as they are fused. Every program of the model is compiled for this layout.

    A weight that the layout does not name, such as an adapter's, lies alone.
    """

    def __init__(self, fused: Iterable[FusedWeight] = ()) -> None:
        self.fused = tuple(fused)
        self._homes = {weight: each for each in self.fused for weight in each.weights}

    @classmethod
    def of(cls, outputs: Sequence[Tensor]) -> "Layout":
        """Fuses the matrices that read one input in these graphs, such as q, k and v, and their biases."""
        nodes, ends = in_order(outputs), set(outputs)
        readers = readers_of(nodes)
        siblings: dict[object, list[Linear]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, Linear) and node not in ends:
                siblings[node.x, node.weight.format, node.bias is None].append(node)
        uses: dict[tuple[FusedWeight, ...], set[Linear]] = defaultdict(set)
        for linears in siblings.values():
            if len({linear.weight for linear in linears}) == len(linears) > 1:
                paired = _combined(linears, readers)
                matrices = tuple(linear.weight for linear in linears)
                biases = tuple(linear.bias for linear in linears if linear.bias)
                uses[tuple(FusedWeight(each, paired) for each in (matrices, biases) if each)].update(linears)
        fused = [
            each
            for group, linears in uses.items()
            # Any other op that reads a weight, as an embedding or a gradient does, needs it alone.
            if all(linears.issuperset(readers[weight]) for each in group for weight in each.weights)
            for each in group
        ]
        for gate, up, down in dict.fromkeys((x.gate, x.up, x.down) for x in nodes if isinstance(x, Experts)):
            fused += [
                FusedWeight((gate, up), interleaved=True, experts=True),
                FusedWeight((down,), experts=True),
            ]
        taken = {weight for each in fused for weight in each.weights}
        rest = (node for node in nodes if isinstance(node, Weight) and node not in taken)
        return cls([*fused, *(FusedWeight((weight,)) for weight in rest)])

    def __getitem__(self, weight: Weight) -> FusedWeight:
        return self._homes.get(weight) or FusedWeight((weight,))

    def alone(self, weight: Weight) -> FusedWeight:
        """For the ops that cannot read a part of a fused weight."""
        if len((fused := self[weight]).weights) > 1:
            raise LayoutError(f"{weight.name} is fused with other weights, and is needed alone.")
        return fused


class LayoutError(RuntimeError):
    """A graph does not suit the weights on its back end. That is a fault in the program, not in its input."""


def readers_of(nodes: Iterable[Tensor]) -> Mapping[Tensor, list[Tensor]]:
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node)
    return readers


def _combined(linears: Sequence[Linear], readers: Mapping[Tensor, list[Tensor]]) -> bool:
    """Whether two linears serve one elementwise formula, as gate and up do. Their rows are interleaved."""

    def formula(node: Tensor) -> set[Tensor]:
        found = [node]
        for each in found:
            if all(isinstance(reader, Elementwise) for reader in readers[each]):
                found += [reader for reader in readers[each] if reader not in found]
        return set(found)

    if len(linears) != 2 or linears[0].shape != linears[1].shape:
        return False
    return bool(formula(linears[0]) & formula(linears[1]))
