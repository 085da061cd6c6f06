"""Groups a graph's nodes so that each group becomes one kernel, or a short fixed sequence of them.

The pass walks from the outputs back to the inputs. Each node that no group has yet starts a group, and takes
in the producers that nothing else reads. Which linears share a kernel is given by the layout of the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter

from jird.compiler.layout import Layout, readers_of
from jird.compiler.tuning import Tuning
from jird.graph import (
    BLOCK,
    Attention,
    CacheWrite,
    Columns,
    Elementwise,
    Experts,
    Linear,
    Permute,
    RMSNorm,
    Rope,
    Scalar,
    Tensor,
    Weight,
    in_order,
)

# A kernel may bind eight buffers. These are what each kind has left for elementwise operands.
BINDINGS = 8
MAP_OPERANDS = 6
EPILOGUE_OPERANDS = 2
MAX_TERMS = 256  # in a formula's text, which doubles with each value that is read twice


@dataclass(frozen=True)
class Map:
    """A tree of elementwise ops, root first. A leaf may pick some columns of a wider operand."""

    nodes: tuple[Elementwise | Permute, ...]

    @cached_property
    def operands(self) -> list[Tensor]:
        """What must be bound, which numbers need not be."""
        sources = (source for node in self.nodes for source in node.inputs if not isinstance(source, Scalar))
        return list(dict.fromkeys(source for source in sources if source not in self.nodes))

    @property
    def terms(self) -> int:
        """The ops in the tree's formula, where each is written out wherever it is read."""
        counts: dict[Tensor, int] = {}
        for node in reversed(self.nodes):
            counts[node] = 1 + sum(counts.get(source, 0) for source in node.inputs)
        return counts[self.nodes[0]]


@dataclass(frozen=True)
class Prologue:
    """A formula of a normalised branch and the residual, which the matvec that first reads it works out."""

    norm: RMSNorm
    residual: Tensor
    tree: Map


@dataclass(frozen=True)
class Projection:
    """Linears that read one input and one fused weight, with the norm before them and an epilogue after.

    Without an epilogue their outputs lie side by side. An epilogue makes one output of the one or two.
    """

    linears: tuple[Linear, ...]
    norm: RMSNorm | None
    epilogue: Map | None
    prologue: Prologue | None = None

    @property
    def x(self) -> Tensor:
        return self.norm.x if self.norm else self.linears[0].x

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        before = (*self.prologue.tree.nodes, self.prologue.norm) if self.prologue else ()
        after = self.epilogue.nodes if self.epilogue else ()
        return (*after, *self.linears, *filter(None, [self.norm]), *before)


@dataclass(frozen=True)
class HeadOps:
    """What happens to each head between a projection and attention. Any of the three may be absent."""

    source: Tensor
    norm: RMSNorm | None
    rope: Rope | None
    store: CacheWrite | None

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return tuple(node for node in (self.store, self.rope, self.norm) if node)


@dataclass(frozen=True)
class CachedAttention:
    """Attention for one new token. It prepares the query and, where it can, the new key and value too."""

    attention: Attention
    heads: tuple[HeadOps, ...]  # q alone, or q, k and v

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return (self.attention, *(node for heads in self.heads for node in heads.nodes))


@dataclass(frozen=True)
class Single:
    """An op with a kernel of its own, and the elementwise epilogue after it if it takes one."""

    node: Tensor
    epilogue: Map | None = None

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return (*(self.epilogue.nodes if self.epilogue else ()), self.node)


Group = Map | Projection | HeadOps | CachedAttention | Single


def fuse(outputs: Sequence[Tensor], layout: Layout, tuning: Tuning) -> list[Group]:
    """The groups, in an order in which they can run."""
    nodes = [node for node in in_order(outputs) if node.inputs]
    fusion = _Fusion(nodes, outputs, layout, tuning.matvec_tokens)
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
    ordered = [groups[index] for index in TopologicalSorter(needs).static_order()]
    return _with_prologues(ordered, layout, tuning)


def _with_prologues(groups: Sequence[Group], layout: Layout, tuning: Tuning) -> list[Group]:
    """Moves a projection up into the norm that makes its input, if it waits for nothing else."""
    merged: list[Group] = []
    place: dict[Tensor, int] = {}
    for group in groups:
        index = len(merged)
        if isinstance(group, Projection) and group.x in place:
            before = place[group.x]
            others = (x for node in group.nodes for x in node.inputs if x is not group.x)
            joined = replace(group, prologue=_prologue(merged[before]))
            ready = all(place.get(x, -1) < before for x in others)
            if joined.prologue and ready and _prologue_pays(joined, layout, tuning):
                index, group = before, joined
        merged[index : index + 1] = [group]
        place.update(dict.fromkeys(group.nodes, index))
    return merged


def _prologue(group: Group) -> Prologue | None:
    match group:
        case Single(RMSNorm() as norm, Map() as tree) if norm.gain and norm.shape == (1, 1, norm.size):
            rows = [x for x in tree.operands if x is not norm and x.shape[1:]]
            if [x.shape for x in rows] == [norm.shape] and norm.size % BLOCK == 0:
                return Prologue(norm, rows[0], tree)
    return None


def _prologue_pays(group: Projection, layout: Layout, tuning: Tuning) -> bool:
    """Every workgroup repeats a prologue, so it suits a small matrix. It also takes bindings."""
    fused = layout[group.linears[0].weight]
    read = {layout[x] if isinstance(x, Weight) else x for node in group.nodes for x in node.inputs}
    bound = [x for x in read if x not in group.nodes and not isinstance(x, Scalar)]
    small = fused.rows * fused.width <= tuning.prologue_weights
    # The kernel writes its input, and so cannot also bind it as an operand.
    apart = not group.epilogue or group.x not in group.epilogue.operands
    return small and apart and len(bound) + 2 <= BINDINGS and len(fused.shards(tuning.binding_bytes)) == 1


class _Fusion:
    def __init__(
        self, nodes: list[Tensor], outputs: Sequence[Tensor], layout: Layout, matvec_tokens: int
    ) -> None:
        self.layout = layout
        self.outputs = set(outputs)
        self.matvec_tokens = matvec_tokens
        self.readers = readers_of(nodes)

    def group(self, node: Tensor) -> Group:
        match node:
            case Elementwise():
                tree = self.map(node)
                return self.as_epilogue(tree) or tree
            case Linear():
                return self.projection(self.siblings(node), None)
            case Attention() if node.shape[1] == 1:
                return self.cached(node)
            case Rope() | CacheWrite():
                return self.heads(node)
        return Single(node)

    def private(self, node: Tensor, *readers: Tensor) -> bool:
        """Whether nothing but `readers` needs the node's value."""
        return node not in self.outputs and all(reader in readers for reader in self.readers[node])

    def map(self, root: Elementwise) -> Map:
        tree = Map((root,))
        waiting = list(root.inputs)
        for node in waiting:
            alike = node.shape == root.shape and node not in tree.nodes
            if isinstance(node, Permute) and node.x.width <= node.width:
                continue  # Its operand could be one that the kernel holds only a value of.
            if isinstance(node, Elementwise | Permute) and alike and self.private(node, *tree.nodes):
                larger = Map((*tree.nodes, node))
                if len(larger.operands) <= MAP_OPERANDS and larger.terms <= MAX_TERMS:
                    tree = larger
                    waiting.extend(node.inputs)
        return tree

    def siblings(self, linear: Linear) -> tuple[Linear, ...]:
        """The linears that one kernel computes together with this one, in the order of their rows."""
        weights = self.layout[linear.weight].weights
        if len(weights) == 1:
            return (linear,)
        found = (x for x in self.readers[linear.x] if isinstance(x, Linear) and x.weight in weights)
        return tuple(sorted(found, key=lambda other: weights.index(other.weight)))

    def takes_epilogue(self, linear: Linear) -> bool:
        """Whether a thread of the kernel holds all the values that make one output."""
        fused = self.layout[linear.weight]
        whole = tuple(each.weight for each in self.siblings(linear)) == fused.weights
        return whole and (fused.interleaved or len(fused.weights) == 1)

    def as_epilogue(self, tree: Map) -> Projection | Single | None:
        """The tree as the epilogue of one of its operands' kernels."""
        operands = tree.operands

        def fits(*nodes: Tensor) -> bool:
            ours = all(x.shape == tree.nodes[0].shape and self.private(x, *tree.nodes) for x in nodes)
            return ours and len(operands) - len(nodes) <= EPILOGUE_OPERANDS

        for operand in operands:
            if isinstance(operand, Linear) and self.takes_epilogue(operand) and fits(*self.siblings(operand)):
                return self.projection(self.siblings(operand), tree)
        return next(
            (Single(operand, tree) for operand in operands if operand.takes_epilogue and fits(operand)), None
        )

    def projection(self, linears: tuple[Linear, ...], epilogue: Map | None) -> Projection:
        x = linears[0].x
        few = x.shape[1] <= self.matvec_tokens
        # A router's experts read its norm too, and their matvec folds it for itself.
        experts = (each for each in self.readers[x] if takes_matvec(each, self.matvec_tokens))
        if few and (norm := foldable_norm(x)) and self.private(x, *linears, *experts):
            return Projection(linears, norm, epilogue)
        return Projection(linears, None, epilogue)

    def heads(self, source: Tensor, reader: Attention | None = None) -> HeadOps:
        """The steps that end in `source`, as far as they serve `reader` or each other alone."""
        store = rope = norm = None
        size = reader.head_size if reader else 0

        def ours(*later: Tensor | None) -> bool:
            readers = [node for node in (*later, reader) if node]
            return not readers or self.private(source, readers[0])

        if isinstance(source, CacheWrite) and ours():
            store, source = source, source.x
        if isinstance(source, Rope) and size in (0, source.size) and ours(store):
            rope, size, source = source, source.size, source.x
        # A norm of a whole row is too long for each thread to sum by itself.
        if (
            isinstance(source, RMSNorm)
            and size in (0, source.size)
            and source.size <= 512
            and ours(rope, store)
        ):
            norm, source = source, source.x
        return HeadOps(source, norm, rope, store)

    def cached(self, node: Attention) -> CachedAttention:
        q, k, v = (self.heads(x, node) for x in (node.q, node.k, node.v))
        # Within eight bindings there is room for one rope table, two gains and one buffer of projections.
        tables = {heads.rope.table for heads in (q, k, v) if heads.rope}
        gains = [heads for heads in (q, k, v) if heads.norm and heads.norm.gain]
        first, *others = (_uncut(heads.source) for heads in (q, k, v))
        stacked = isinstance(first, Linear) and not self.layout[first.weight].interleaved
        joined = self.siblings(first) if isinstance(first, Linear) and stacked else ()
        fits = len(tables) <= 1 and len(gains) <= 2 and all(other in joined for other in others)
        fits = fits and self.outputs.isdisjoint(joined)
        return CachedAttention(node, (q, k, v) if fits and k.store and v.store and node.causal else (q,))


def foldable_norm(x: Tensor) -> RMSNorm | None:
    """The input of a matvec, if it is a norm that the matvec can apply as it reads."""
    return x if isinstance(x, RMSNorm) and x.gain and x.size == x.width else None


def takes_matvec(node: Tensor, matvec_tokens: int) -> bool:
    """Whether these are experts with so few tokens that each token reads its own."""
    return isinstance(node, Experts) and node.shape[0] * node.shape[1] <= matvec_tokens


def _uncut(x: Tensor) -> Tensor:
    return _uncut(x.x) if isinstance(x, Columns) else x
