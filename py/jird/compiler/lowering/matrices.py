"""The kernels that read packed weights."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jird.compiler.fusion import Projection, Prologue
from jird.compiler.kernel import Scratch, View, Work
from jird.compiler.layout import FusedWeight, LayoutError, Shard
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.compiler.lowering.rows import emit_map
from jird.compiler.tuning import SubgroupTile
from jird.graph import BLOCK, Gather, Linear, Tensor


class PrologueSteps(NamedTuple):
    """The constants of wgsl/linear/prologue.wgsl."""

    formula: str
    eps: float


@lowers(Gather)
def gather(builder: Builder, node: Gather) -> None:
    grid = (ceil(node.width, 4 * THREADS), node.shape[1])
    for shard in builder.shards(node.table):
        operands: Operands = {
            "ids": builder.view(node.ids).memory,
            "weights": shard,
            "out": builder.view(node),
        }
        builder.emit("linear/gather", node, grid, operands, matrix_constants(builder, shard))


@lowers(Projection)
def project(builder: Builder, group: Projection) -> None:
    x, linears, norm, epilogue = group.x, group.linears, group.norm, group.epilogue
    fused = builder.layout[linears[0].weight]
    paired = epilogue is not None and fused.interleaved
    biases = _biases(builder, linears, fused)
    operands: Operands = {"x": builder.view(x), "gain": builder.gain(norm), "bias": biases}
    prologue = _prologue(builder, group.prologue, operands) if group.prologue else None
    joined = None
    if epilogue or len(fused.weights) == 1:
        operands["out"] = builder.view(epilogue.nodes[0] if epilogue else linears[0])._replace(scalar=paired)
    else:
        joined = Scratch(4 * x.shape[0] * x.shape[1] * fused.rows)
        operands["out"] = View(joined, fused.rows, fused.rows)
    formula = builder.formula(epilogue, operands, linears) if epilogue else "y0"

    # One token of each of several sequences makes one tile, so that they read the weights together.
    decoding = x.shape[1] == 1
    over = Tensor((1, x.shape[0], x.width)) if decoding else x
    batch, tokens = over.shape[:2]
    for shard in fused.shards(builder.tuning.binding_bytes):
        constants = matrix_constants(builder, shard) | {
            "formula": formula,
            "paired": paired,
            "biased": bool(biases),
        }
        if tokens > builder.tuning.matvec_tokens and not decoding:
            rounds = may_round(shard, operands["x"], operands["out"])
            tile = builder.tuning.tile_for(batch * tokens * shard.rows, rounds)
            name = "linear/subgroup_matmul" if isinstance(tile, SubgroupTile) else "linear/matmul"
            grid = ceil(tokens, tile.height), ceil(shard.rows, tile.width)
            constants["tile"] = tile.dividing(ceil(x.width, BLOCK) * BLOCK)
        else:
            name, (grid, shape) = "linear/matvec", _matvec_shape(builder, shard, tokens)
            constants |= shape | {"eps": norm.eps if norm else None, "prologue": prologue}
        work = Work(shard.nbytes, 2 * batch * tokens * shard.rows * x.width)
        builder.emit(name, over, grid, {**operands, "weights": shard}, constants, ("out", "input"), work)
    if joined:
        for linear in linears:
            _cut(builder, linear, View(joined, fused.rows, fused.rows), fused.rows_of(linear.weight))


def _prologue(builder: Builder, prologue: Prologue, operands: Operands) -> PrologueSteps:
    """The kernel now writes what would have been its x."""
    norm, residual = prologue.norm, prologue.residual
    operands["input"] = operands.pop("x")
    operands |= {"branch": builder.view(norm.x), "residual": builder.view(residual)}
    operands["branch_gain"] = builder.gain(norm)
    return PrologueSteps(builder.formula(prologue.tree, operands, (norm, residual), "factor"), norm.eps)


def _biases(builder: Builder, linears: Sequence[Linear], fused: FusedWeight) -> View | None:
    """The biases must be fused as their matrices are."""
    biases = builder.layout[linears[0].bias] if linears[0].bias else None
    places = list(biases.places()) if biases else []
    for linear in linears:
        if (biases or linear.bias) and (linear.bias, fused.rows_of(linear.weight)) not in places:
            raise LayoutError(f"{linear.weight.name} has other biases here than in the layout.")
    return View(biases.whole(), fused.rows, fused.rows) if biases else None


def _cut(builder: Builder, linear: Linear, joined: View, columns: range) -> None:
    """Finds one linear's result among those of its fused weight."""
    if columns.step == 1 and linear not in builder.outputs:
        builder.views[linear] = joined._replace(width=len(columns), offset=columns.start)
    else:
        formula = f"x_at(at, {columns.start}u + column * {columns.step}u)"
        emit_map(builder, linear, formula, {"x": joined})


def _matvec_shape(builder: Builder, shard: Shard, tokens: int) -> tuple[tuple[int, int], dict[str, Hashable]]:
    tuning = builder.tuning
    lanes, tile = builder.lanes(ceil(shard.fused.width, BLOCK)), min(tokens, tuning.matvec_tile)
    # More rows for each thread share its loads of x, but only pay while there are threads to spare.
    row_vecs = min(tuning.row_vecs, max(tuning.matvec_sums // tile, 1))
    while row_vecs > 1 and shard.rows * lanes < 4 * row_vecs * tuning.busy_threads:
        row_vecs //= 2
    adjacent = min(tuning.adjacent_lanes, lanes) if tile > 1 else lanes
    threads = min(max(THREADS, lanes, lanes * 32 // adjacent), 256)
    grid = ceil(tokens, tile), ceil(shard.rows, 4 * row_vecs * threads // lanes)
    subgroup = min(tuning.subgroup, adjacent)
    return grid, {
        "threads": threads,
        "lanes": lanes,
        "adjacent": adjacent,
        "tile": tile,
        "row_vecs": row_vecs,
        "subgroup": subgroup,
    }


def may_round(*operands: object) -> bool:
    """Whether a product may round its factors to f16: one of them, or its result, has no more bits anyway."""
    return any(
        each.fused.format.bits <= 16 if isinstance(each, Shard) else each.encoding == "half"
        for each in operands
        if isinstance(each, Shard | View)
    )


def matrix_constants(builder: Builder, shard: Shard) -> dict[str, Hashable]:
    """The constants of wgsl/linear/weights.wgsl."""
    return {
        "format": shard.fused.format,
        "width": shard.fused.width,
        "first": shard.first,
        "rows": shard.rows,
        "unorm": builder.tuning.unorm,
    }
