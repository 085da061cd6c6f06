"""Attention, and what is done to heads on their way to it."""

from collections.abc import Hashable
from typing import NamedTuple

from jird.compiler.fusion import CachedAttention, HeadOps
from jird.compiler.kernel import Context, Scratch, Work
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.compiler.tuning import KEY_TILE, SubgroupTile
from jird.graph import Attention, Cursor
from jird.graph.packed import PackedAttention
from jird.host import MatrixUnit


class HeadSteps(NamedTuple):
    """The arguments of `prepare` in wgsl/attention/head_ops.wgsl."""

    eps: float | None = None  # of the norm, if there is one
    gained: bool = False
    rotary_dims: int = 0  # that RoPE rotates
    adjacent: bool = False


NO_STEPS = HeadSteps()


@lowers(HeadOps)
def prepare(builder: Builder, group: HeadOps) -> None:
    x = group.source
    size = next((step.size for step in (group.rope, group.norm) if step), x.width)
    operands: Operands = {"out": builder.view(group.nodes[0], size)}
    constants: dict[str, Hashable] = {
        "steps": _steps(builder, "x", group, size, operands),
        "size": size,
        "heads": x.width // size,
        "context": group.store.shape[1] if group.store else None,
        "paged": bool(group.store and group.store.cache.paged),
    }
    grid = (ceil(x.width // size * ceil(size, 4), THREADS), x.shape[1])
    builder.emit("attention/prepare_heads", x, grid, operands, constants)


@lowers(Attention, PackedAttention)
def prefill(builder: Builder, node: Attention) -> None:
    operands = _keys(builder, node)
    operands |= {"q": builder.view(node.q, node.head_size), "out": builder.view(node, node.head_size)}
    if isinstance(node, PackedAttention):
        operands |= {"bounds": node.bounds, "bias": node.bias and builder.view(node.bias).memory}
    if builder.tuning.lanes_per_row == 1:
        _serial(builder, node, operands, (NO_STEPS,))
        return
    tuning, constants = builder.tuning, _constants(node)
    if unit := _matrix_unit(builder, node):
        name, queries = "attention/subgroup_attention", 64
        constants["unit"] = unit
    else:
        # More queries share each key that is loaded, but only pay while there are workgroups to spare.
        many = node.causal and node.head_size <= 128 and tuning.chunk < node.shape[1] <= tuning.long_chunk
        name, queries = "attention/prefill_attention", 64 if many else 32
    grid = (node.heads, ceil(node.shape[1], queries))
    builder.emit(name, node, grid, operands, constants | {"queries": queries}, work=_work(node))


def _matrix_unit(builder: Builder, node: Attention) -> MatrixUnit | None:
    """The unit that the matmuls use, if it suits subgroup_attention.wgsl and the cache is rounded anyway."""
    tile = builder.tuning.fast_matmul
    if not (isinstance(tile, SubgroupTile) and tile.half and tile.unit.lanes == 2 * tile.unit.m):
        return None
    rounded = all(builder.view(x).encoding in ("f16", "q8") for x in (node.k, node.v))
    return tile.unit if rounded and node.head_size in (32, 64, 96, 128) else None


@lowers(CachedAttention)
def decode(builder: Builder, group: CachedAttention) -> None:
    node, size = group.attention, group.attention.head_size
    operands, out = _keys(builder, node), builder.view(node, size)
    steps = tuple(_steps(builder, *each, size, operands) for each in zip("qkv", group.heads, strict=False))
    if builder.tuning.lanes_per_row == 1:
        _serial(builder, node, operands | {"out": out}, steps)
        return
    tuning, keys = builder.tuning, min(node.capacity, node.window or node.capacity)
    large = size * min(node.heads // node.kv_heads, 4) >= tuning.large_heads
    # A tile's keys and values wait in registers, so wider heads take fewer of them.
    tile = KEY_TILE >> (ceil(size, 128) - 1).bit_length() if large else KEY_TILE
    most = min(tuning.splits, ceil(keys, tile)) if large or keys > tuning.unsplit else 1
    # The keys of causal attention grow with the context, so a step picks one of two forms when it runs.
    forms: dict[Context, int] = {"any": most}
    if most > 1 and node.causal and not large:
        forms = {"short": 1, "long": most}
    for context, splits in forms.items():
        partials = Scratch(node.shape[0] * node.heads * splits * (ceil(size, 4) + 1) * 16)
        result: Operands = {"partials": partials} if splits > 1 else {"out": out}
        grid = (node.kv_heads * ceil(node.heads // node.kv_heads, 4), splits)
        constants = _constants(node) | {"splits": splits, "steps": steps, "tile_keys": tile}
        writes = (*_caches(steps), *result)
        builder.emit(
            "attention/attend", node, grid, operands | result, constants, writes, _work(node), context
        )
        if splits > 1:
            merged: Operands = {**result, "cursors": node.cursor, "extents": _extents(node), "out": out}
            builder.emit("attention/merge_splits", node, (node.heads, 1), merged, constants, context=context)


def _serial(builder: Builder, node: Attention, operands: Operands, steps: tuple[HeadSteps, ...]) -> None:
    grid = (ceil(node.heads, 8), node.shape[1])
    constants = _constants(node) | {"steps": steps}
    builder.emit(
        "attention/attend_serial", node, grid, operands, constants, (*_caches(steps), "out"), _work(node)
    )


def _keys(builder: Builder, node: Attention) -> Operands:
    keys, values = (builder.view(x, node.head_size) for x in (node.k, node.v))
    return {"keys": keys, "values": values, "cursors": node.cursor, "extents": _extents(node)}


def _extents(node: Attention) -> Cursor | None:
    return None if node.extent is node.cursor else node.extent


def _caches(steps: tuple[HeadSteps, ...]) -> tuple[str, ...]:
    """A kernel that prepares a key and a value writes them too."""
    return ("keys", "values") if steps[1:] else ()


def _steps(builder: Builder, name: str, heads: HeadOps, size: int, operands: Operands) -> HeadSteps:
    """Binds what wgsl/attention/head_ops.wgsl reads for these heads."""
    norm, rope = heads.norm, heads.rope
    operands[name] = builder.view(heads.source, size)
    operands["cursors"] = heads.source.cursor
    operands[f"{name}_gain"] = builder.gain(norm)
    steps = HeadSteps(norm.eps, norm.gain is not None) if norm else NO_STEPS
    if rope:
        operands["rope"] = builder.view(rope.table)
        steps = steps._replace(rotary_dims=rope.table.width, adjacent=rope.adjacent)
    return steps


def _constants(node: Attention) -> dict[str, Hashable]:
    assert node.head_size <= 512, "a workgroup has a thread for each vec4 of a head"
    shape = {"size": node.head_size, "heads": node.heads, "group": node.heads // node.kv_heads}
    mask = {"context": node.k.shape[1], "paged": node.paged, "causal": node.causal, "window": node.window}
    reach = {"reach": node.reach} if isinstance(node, PackedAttention) else {}
    return {**shape, **mask, **reach, "scale": node.scale}


def _work(node: Attention) -> Work:
    batch, tokens, width = node.shape
    return Work(2 * batch * node.k.shape[2] * node.k.dtype.itemsize, 4 * batch * tokens * width, per_key=True)
