"""Groups a graph's nodes so that each group becomes one kernel, or a short fixed sequence of them.

The pass walks from the outputs back to the inputs. Each node that no group has yet starts a group, and takes
in the producers that nothing else reads.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from jird.graph import Attention, Elementwise, Linear, RMSNorm, Rope, Store, Tensor, in_order

# A kernel may bind eight buffers. These are what each kind has left for elementwise operands.
MAP_OPERANDS = 6
TAIL_OPERANDS = 2


@dataclass(frozen=True)
class Map:
    """A tree of elementwise ops, root first."""

    nodes: tuple[Elementwise, ...]

    @property
    def operands(self) -> list[Tensor]:
        sources = (source for node in self.nodes for source in node.inputs)
        return list(dict.fromkeys(source for source in sources if source not in self.nodes))


@dataclass(frozen=True)
class Projection:
    """Linears that read the same input, with the norm before them and the elementwise tail after them.

    Without a tail their outputs lie side by side. With one, it turns the one or two into a single output.
    """

    linears: tuple[Linear, ...]
    norm: RMSNorm | None
    tail: Map | None

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return (*(self.tail.nodes if self.tail else ()), *self.linears, *filter(None, [self.norm]))


@dataclass(frozen=True)
class Heads:
    """What happens to each head between a projection and attention. Any of the three may be absent."""

    source: Tensor
    norm: RMSNorm | None
    rope: Rope | None
    store: Store | None

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return tuple(node for node in (self.store, self.rope, self.norm) if node)


@dataclass(frozen=True)
class CachedAttention:
    """Attention for one new token, which prepares its own heads and writes the cache itself."""

    attention: Attention
    q: Heads
    k: Heads
    v: Heads

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return (self.attention, *self.q.nodes, *self.k.nodes, *self.v.nodes)


@dataclass(frozen=True)
class Single:
    node: Tensor

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return (self.node,)


Group = Map | Projection | Heads | CachedAttention | Single


def fuse(outputs: Sequence[Tensor], matvec_tokens: int) -> list[Group]:
    """The groups, in an order in which they can run. Linears of up to `matvec_tokens` take in their norm."""
    nodes = [node for node in in_order(outputs) if node.inputs]
    fusion = _Fusion(nodes, outputs, matvec_tokens)
    groups: list[Group] = []
    owner: dict[Tensor, int] = {}
    for node in reversed(nodes):
        if node not in owner:
            groups.append(fusion.group(node))
            owner.update(dict.fromkeys(groups[-1].nodes, len(groups) - 1))
    needs = {
        index: sorted({owner[x] for node in group.nodes for x in node.inputs if x.inputs} - {index})
        for index, group in enumerate(groups)
    }
    return [groups[index] for index in TopologicalSorter(needs).static_order()]


class _Fusion:
    def __init__(self, nodes: list[Tensor], outputs: Sequence[Tensor], matvec_tokens: int) -> None:
        self.outputs = set(outputs)
        self.matvec_tokens = matvec_tokens
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for node in nodes:
            for source in node.inputs:
                self.readers[source].append(node)

    def group(self, node: Tensor) -> Group:
        match node:
            case Elementwise():
                tree = self.map(node)
                return self.tailed(tree) or tree
            case Linear():
                return self.projection(self.siblings(node), None)
            case Attention():
                return self.cached(node) or Single(node)
            case Rope() | Store():
                return self.heads(node)
        return Single(node)

    def private(self, node: Tensor, *readers: Tensor) -> bool:
        """Whether nothing but `readers` needs the node's value."""
        return node not in self.outputs and all(reader in readers for reader in self.readers[node])

    def map(self, root: Elementwise) -> Map:
        tree = Map((root,))
        waiting = list(root.inputs)
        for node in waiting:
            if isinstance(node, Elementwise) and node not in tree.nodes and self.private(node, *tree.nodes):
                larger = Map((*tree.nodes, node))
                if len(larger.operands) <= MAP_OPERANDS:
                    tree = larger
                    waiting.extend(node.inputs)
        return tree

    def siblings(self, linear: Linear) -> tuple[Linear, ...]:
        """The linears whose weights can share a buffer with this one's. An output keeps its own."""

        def kind(node: Linear) -> object:
            return node if node in self.outputs else (node.weight.format, node.bias is None)

        readers = self.readers[linear.x]
        return tuple(other for other in readers if isinstance(other, Linear) and kind(other) == kind(linear))

    def tailed(self, tree: Map) -> Projection | None:
        operands = tree.operands
        for operand in operands:
            if isinstance(operand, Linear):
                linears = self.siblings(operand)
                fits = len(linears) <= 2 and len(operands) - len(linears) <= TAIL_OPERANDS
                if fits and all(self.private(linear, *tree.nodes) for linear in linears):
                    return self.projection(linears, tree)
        return None

    def projection(self, linears: tuple[Linear, ...], tail: Map | None) -> Projection:
        x = linears[0].x
        few = x.shape[1] <= self.matvec_tokens
        if few and isinstance(x, RMSNorm) and x.gain.width == x.width and self.private(x, *linears):
            return Projection(linears, x, tail)
        return Projection(linears, None, tail)

    def heads(self, last: Tensor) -> Heads:
        store = rope = norm = None
        source = last
        if isinstance(source, Store):
            store, source = source, source.x
        if isinstance(source, Rope) and (store is None or self.private(source, store)):
            rope, source = source, source.x
            if (
                isinstance(source, RMSNorm)
                and source.gain.width == rope.table.width
                and self.private(source, rope)
            ):
                norm, source = source, source.x
        return Heads(source, norm, rope, store)

    def cached(self, node: Attention) -> CachedAttention | None:
        if node.shape[1] > 1 or not all(self.private(x, node) for x in (node.q, node.k, node.v)):
            return None
        q, k, v = (self.heads(x) for x in (node.q, node.k, node.v))
        if not (k.store and v.store) or v.rope:
            return None
        # Within eight bindings there is room for one rope table, and for one buffer of projections.
        tables = {heads.rope.table for heads in (q, k) if heads.rope}
        joined = self.siblings(q.source) if isinstance(q.source, Linear) else ()
        if len(tables) > 1 or k.source not in joined or v.source not in joined:
            return None
        return CachedAttention(node, q, k, v) if all(t.width == node.head_size for t in tables) else None
