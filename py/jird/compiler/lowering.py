"""Turns each fused group into dispatches. Each method is one half of the kernel that it names in wgsl/."""

from collections.abc import Hashable, Sequence

import numpy as np

from jird.compiler.banks import Bank, Shard
from jird.compiler.fusion import CachedAttention, Group, Heads, Map, Projection, Single, fuse
from jird.compiler.kernel import Dispatch, Memory, Scratch, View, dispatch
from jird.compiler.memory import share
from jird.compiler.tuning import Tuning
from jird.graph import BLOCK, Attention, Gather, Last, Permute, RMSNorm, Sample, Slot, Store, Tensor, Weight

THREADS = 64  # in a workgroup of the kernels that have no better reason
Operands = dict[str, View | Memory | None]


def lower(outputs: Sequence[Tensor], tuning: Tuning) -> list[Dispatch]:
    """The dispatches that compute the outputs, in order."""
    lowering = _Lowering(outputs, tuning)
    for group in fuse(outputs, tuning.matvec_tokens):
        lowering.group(group)
    return share(lowering.dispatches)


def home(tensor: Tensor) -> Tensor:
    """The tensor whose memory holds this one's value. An op that keeps state has its slot's."""
    if isinstance(tensor, Store):
        return tensor.cache
    return tensor.inputs[-1] if isinstance(tensor, Sample) else tensor


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


def _expression(node: Tensor, names: dict[Tensor, str], tree: Map) -> str:
    for op in tree.nodes:
        if op is node:
            return f"{op.function}({', '.join(_expression(x, names, tree) for x in op.inputs)})"
    return names[node]


def _matrix(shard: Shard) -> dict[str, Hashable]:
    """The constants of wgsl/parts/weights.wgsl."""
    return {"format": shard.bank.format, "width": shard.bank.width, "first": shard.first, "rows": shard.rows}


class _Lowering:
    def __init__(self, outputs: Sequence[Tensor], tuning: Tuning) -> None:
        self.outputs = set(outputs)
        self.tuning = tuning
        self.views: dict[Tensor, View] = {}
        self.dispatches: list[Dispatch] = []

    def view(self, tensor: Tensor, span: int = 0) -> View:
        if tensor not in self.views:
            memory: Memory = home(tensor)
            if isinstance(tensor, Weight):
                memory = Bank((tensor,)).whole()
            elif tensor.inputs and tensor not in self.outputs and not isinstance(memory, Slot):
                memory = Scratch(tensor.nbytes)
            self.views[tensor] = View(memory, tensor.width, tensor.width, half=tensor.dtype == np.float16)
        return self.views[tensor]._replace(span=span)

    def emit(
        self,
        name: str,
        over: Tensor,
        grid: tuple[int, int],
        operands: Operands,
        *writes: str,
        **constants: Hashable,
    ) -> None:
        """Adds a kernel that works on the tokens of `over`. The batch is the third axis of every grid."""
        batch, tokens = over.shape[:2]
        operands.setdefault("cursors", over.cursor if tokens > 1 else None)
        self.dispatches.append(
            dispatch(name, (*grid, batch), operands, writes or ["out"], tokens=tokens, **constants)
        )

    def group(self, group: Group) -> None:
        match group:
            case Projection():
                self.projection(group)
            case CachedAttention():
                self.cached_attention(group)
            case Heads():
                self.heads(group)
            case Map():
                self.map(group)
            case Single(Attention() as node):
                self.attention(node)
            case Single(Gather() as node):
                self.gather(node)
            case Single(RMSNorm() as node):
                self.norm(node)
            case Single(Permute() as node):
                self.permute(node)
            case Single(Last() as node):
                self.last(node)
            case Single(Sample() as node):
                self.sample(node)
            case _:
                raise NotImplementedError(f"no lowering for {group}")

    def team(self, shares: int) -> int:
        """How many threads divide `shares` pieces of work: a power of two."""
        return min(self.tuning.team, 1 << (shares - 1).bit_length())

    def formula(self, tree: Map, operands: Operands, given: Sequence[Tensor] = ()) -> str:
        """The tree as WGSL. `given` are at hand as y0 and y1; what else it reads is added to `operands`."""
        names = {tensor: f"y{index}" for index, tensor in enumerate(given)}
        for index, tensor in enumerate(x for x in tree.operands if x not in given):
            operands[f"operand{index}"] = self.view(tensor)
            names[tensor] = f"operand{index}_at(at, column)"
        return _expression(tree.nodes[0], names, tree)

    def map(self, tree: Map) -> None:
        root = tree.nodes[0]
        operands: Operands = {"out": self.view(root)}
        formula = self.formula(tree, operands)
        self.emit(
            "map",
            root,
            (_ceil(root.width, 4 * THREADS), root.shape[1]),
            operands,
            formula=formula,
            width=root.width,
        )

    def projection(self, group: Projection) -> None:
        linears, norm, tail = group.linears, group.norm, group.tail
        x = norm.x if norm else linears[0].x
        paired = tail is not None and len(linears) == 2
        bank = Bank(tuple(linear.weight for linear in linears), paired)
        operands: Operands = {"x": self.view(x), "gain": self.view(norm.gain) if norm else None}
        if biases := tuple(linear.bias for linear in linears if linear.bias):
            operands["bias"] = View(Bank(biases, paired).whole(), bank.rows, bank.rows)
        if tail or len(linears) == 1:
            operands["out"] = self.view(tail.nodes[0] if tail else linears[0])._replace(scalar=paired)
        else:
            joined = Scratch(sum(linear.nbytes for linear in linears))
            operands["out"] = View(joined, bank.rows, bank.rows)
            for linear, (_, rows) in zip(linears, bank.places(), strict=True):
                self.views[linear] = View(joined, len(rows), bank.rows, rows.start)
        formula = self.formula(tail, operands, linears) if tail else "y0"
        tokens = x.shape[1]
        for shard in bank.shards(self.tuning.binding_bytes):
            constants = {**_matrix(shard), "formula": formula, "paired": paired, "biased": bool(biases)}
            if tokens > self.tuning.matvec_tokens:
                name, grid = "matmul", (_ceil(tokens, 64), _ceil(shard.rows, 64))
            else:
                team, tile = self.team(_ceil(x.width, BLOCK)), min(tokens, 4)
                name, grid = "matvec", (_ceil(tokens, tile), _ceil(shard.rows, 4 * THREADS // team))
                constants |= {"team": team, "tile": tile, "eps": norm.eps if norm else None}
            self.emit(name, x, grid, {**operands, "weights": shard}, **constants)

    def gather(self, node: Gather) -> None:
        grid = (_ceil(node.width, 4 * THREADS), node.shape[1])
        for shard in Bank((node.table,)).shards(self.tuning.binding_bytes):
            operands: Operands = {"ids": node.ids, "weights": shard, "out": self.view(node)}
            self.emit("gather", node, grid, operands, **_matrix(shard))

    def norm(self, node: RMSNorm) -> None:
        size = node.gain.width
        operands: Operands = {
            "x": self.view(node.x, size),
            "gain": self.view(node.gain),
            "out": self.view(node, size),
        }
        grid = (node.width // size, node.shape[1])
        self.emit("norm", node, grid, operands, size=size, eps=node.eps, team=self.team(_ceil(size, 4)))

    def permute(self, node: Permute) -> None:
        operands: Operands = {"x": self.view(node.x), "order": self.view(node.order), "out": self.view(node)}
        grid = (_ceil(node.width, 4 * THREADS), node.shape[1])
        self.emit(
            "map", node, grid, operands, formula="x_at(at, u32(order_at(0u, column)))", width=node.width
        )

    def last(self, node: Last) -> None:
        operands: Operands = {"x": self.view(node.x), "out": self.view(node)}
        self.emit("last", node.x, (_ceil(node.width, 4 * THREADS), 1), operands, width=node.width)

    def prepare(self, name: str, heads: Heads, size: int, operands: Operands) -> tuple[float | None, bool]:
        """Binds what wgsl/parts/prepare.wgsl reads for these heads, and returns its (eps, turned)."""
        operands[name] = self.view(heads.source, size)
        operands["cursors"] = heads.source.cursor
        if heads.norm:
            operands[f"{name}_gain"] = self.view(heads.norm.gain)
        if heads.rope:
            operands["rope"] = self.view(heads.rope.table)
        return heads.norm.eps if heads.norm else None, heads.rope is not None

    def heads(self, group: Heads) -> None:
        x = group.source
        size = group.rope.table.width if group.rope else x.width
        operands: Operands = {"out": self.view(group.nodes[0], size)}
        steps = self.prepare("x", group, size, operands)
        heads, context = x.width // size, group.store.shape[1] if group.store else None
        grid = (_ceil(heads * _ceil(size, 4), THREADS), x.shape[1])
        self.emit("heads", x, grid, operands, steps=steps, size=size, heads=heads, context=context)

    def attention_constants(self, node: Attention) -> dict[str, Hashable]:
        assert node.head_size <= 512, "a workgroup has a thread for each quad of a head"
        group = node.heads // node.kv_heads
        return {"size": node.head_size, "group": group, "scale": node.scale, "context": node.k.shape[1]}

    def attention(self, node: Attention) -> None:
        tensors = {"q": node.q, "keys": node.k, "values": node.v, "out": node}
        operands: Operands = {name: self.view(tensor, node.head_size) for name, tensor in tensors.items()}
        operands["cursors"] = node.cursor
        grid = (node.heads, _ceil(node.shape[1], 32))
        self.emit("attention", node, grid, operands, **self.attention_constants(node))

    def cached_attention(self, group: CachedAttention) -> None:
        node, size = group.attention, group.attention.head_size
        splits = min(self.tuning.splits, _ceil(node.k.shape[1], 32))
        partials = Scratch(node.shape[0] * node.heads * (splits + 1) * (_ceil(size, 4) + 1) * 16)
        shared = {"size": size, "heads": node.heads, "splits": splits}
        operands: Operands = {
            "keys": self.view(node.k, size),
            "values": self.view(node.v, size),
            "partials": partials,
        }
        steps = tuple(self.prepare(name, getattr(group, name), size, operands) for name in "qkv")
        constants = self.attention_constants(node) | shared
        grid = (node.kv_heads * _ceil(node.heads // node.kv_heads, 4), splits + 1)
        self.emit("attend", node, grid, operands, "keys", "values", "partials", steps=steps, **constants)
        operands = {"partials": partials, "cursors": node.cursor, "out": self.view(node, size)}
        self.emit("merge", node, (node.heads, 1), operands, **shared)

    def sample(self, node: Sample) -> None:
        logits, settings, counts, cursor, next_id, drawn = node.inputs
        slices = _ceil(logits.width, 32)
        shared: Operands = {
            "settings": settings,
            "counts": counts,
            "scores": Scratch(slices * 32 * 4),
            "bests": Scratch(slices * 4),
        }
        operands = {**shared, "logits": self.view(logits)}
        self.emit(
            "score", logits, (_ceil(slices, THREADS), 1), operands, "scores", "bests", width=logits.width
        )
        operands = {**shared, "cursor": cursor, "next_id": next_id, "drawn": drawn}
        self.emit(
            "draw", logits, (1, 1), operands, "counts", "cursor", "next_id", "drawn", width=logits.width
        )
