"""Attention, and what is done to heads on their way to it."""

from collections.abc import Hashable

from jird.compiler.fusion import CachedAttention, Heads
from jird.compiler.kernel import Scratch, Work
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil
from jird.graph import Attention

QUERIES = 32  # in a workgroup of attention.wgsl
KEYS = 64  # in a tile of attend.wgsl


def prepare(builder: Builder, group: Heads) -> None:
    x = group.source
    size = group.rope.table.width if group.rope else x.width
    operands: Operands = {"out": builder.view(group.nodes[0], size)}
    constants: dict[str, Hashable] = {
        "steps": _steps(builder, "x", group, size, operands),
        "size": size,
        "heads": x.width // size,
        "context": group.store.shape[1] if group.store else None,
    }
    grid = (ceil(x.width // size * ceil(size, 4), THREADS), x.shape[1])
    builder.emit("heads", x, grid, operands, constants)


def prefill(builder: Builder, node: Attention) -> None:
    tensors = {"q": node.q, "keys": node.k, "values": node.v, "out": node}
    operands: Operands = {name: builder.view(tensor, node.head_size) for name, tensor in tensors.items()}
    operands["cursors"] = node.cursor
    if builder.tuning.team == 1:
        _alone(builder, node, operands, None)
        return
    grid = (node.heads, ceil(node.shape[1], QUERIES))
    builder.emit("attention", node, grid, operands, _constants(node), work=_work(node))


def decode(builder: Builder, group: CachedAttention) -> None:
    node, size = group.attention, group.attention.head_size
    splits = min(builder.tuning.splits, ceil(node.k.shape[1], KEYS))
    partials = Scratch(node.shape[0] * node.heads * splits * (ceil(size, 4) + 1) * 16)
    layout: dict[str, Hashable] = {"size": size, "heads": node.heads, "splits": splits}

    operands: Operands = {"keys": builder.view(node.k, size), "values": builder.view(node.v, size)}
    steps = tuple(_steps(builder, name, getattr(group, name), size, operands) for name in "qkv")
    if builder.tuning.team == 1:
        _alone(builder, node, operands | {"out": builder.view(node, size)}, steps)
        return
    result: Operands = {"partials": partials} if splits > 1 else {"out": builder.view(node, size)}
    grid = (node.kv_heads * ceil(node.heads // node.kv_heads, 4), splits)
    constants = _constants(node) | layout | {"steps": steps}
    builder.emit("attend", node, grid, operands | result, constants, ("keys", "values", *result), _work(node))
    if splits > 1:
        operands = {"partials": partials, "cursors": node.cursor, "out": builder.view(node, size)}
        builder.emit("merge", node, (node.heads, 1), operands, layout)


def _alone(builder: Builder, node: Attention, operands: Operands, steps: Hashable) -> None:
    constants = _constants(node) | {"heads": node.heads, "steps": steps}
    writes = ("keys", "values", "out") if steps else ("out",)
    grid = (ceil(node.heads, 8), node.shape[1])
    builder.emit("attend_alone", node, grid, operands, constants, writes, _work(node))


def _steps(
    builder: Builder, name: str, heads: Heads, size: int, operands: Operands
) -> tuple[float | None, bool]:
    """Binds what wgsl/parts/prepare.wgsl reads for these heads, and returns its (eps, turned)."""
    operands[name] = builder.view(heads.source, size)
    operands["cursors"] = heads.source.cursor
    if heads.norm:
        operands[f"{name}_gain"] = builder.view(heads.norm.gain)
    if heads.rope:
        operands["rope"] = builder.view(heads.rope.table)
    return heads.norm.eps if heads.norm else None, heads.rope is not None


def _constants(node: Attention) -> dict[str, Hashable]:
    assert node.head_size <= 512, "a workgroup has a thread for each quad of a head"
    group = node.heads // node.kv_heads
    return {"size": node.head_size, "group": group, "scale": node.scale, "context": node.k.shape[1]}


def _work(node: Attention) -> Work:
    batch, tokens, width = node.shape
    return Work(2 * node.k.nbytes // node.k.shape[1], 4 * batch * tokens * width, per_key=True)
