"""The gradients of matrices and through them, and the ordered sums that stand in for float atomics."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from jird.compiler.kernel import Scratch, View, Work
from jird.compiler.layout import Shard
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.compiler.lowering.matrices import matrix_constants, may_round
from jird.compiler.tuning import SubgroupTile
from jird.graph import Tensor, Weight
from jird.graph.backward import AddColumns, AddProducts, AddRows, InputGradient

ADDED = "y0 + out_at(at, column)"


class Factors(NamedTuple):
    """a · b, or aᵀ · b if it is `transposed`, where b has `depth` rows."""

    a: View
    b: View | Shard
    depth: int
    transposed: bool


@lowers(InputGradient)
def input_gradient(builder: Builder, node: InputGradient) -> None:
    shards = builder.shards(node.weight)
    terms = [Factors(_columns(builder.view(node.dy), shard), shard, shard.rows, False) for shard in shards]
    result: Operands = {}
    _product(builder, terms, _tokens(node), node.width, builder.epilogue(node, result), result)


@lowers(AddProducts)
def add_products(builder: Builder, node: AddProducts) -> None:
    _, dy, x = node.inputs
    for shard, total in _totals(builder, node.total):
        terms = [Factors(_columns(builder.view(dy), shard), builder.view(x), _tokens(x), True)]
        _product(builder, terms, shard.rows, x.width, ADDED, {"out": total})


@lowers(AddColumns)
def add_columns(builder: Builder, node: AddColumns) -> None:
    width, size = node.dy.width, node.total.width
    rows = math.isqrt(_tokens(node.dy))
    partial = View(Scratch(4 * rows * width), width, width)
    _sum(builder, builder.view(node.dy), _tokens(node.dy), rows, "y0", {"out": partial})
    by_head = partial._replace(width=size, stride=size)
    _sum(builder, by_head, rows * width // size, 1, ADDED, {"out": builder.view(node.total)})


@lowers(AddRows)
def add_rows(builder: Builder, node: AddRows) -> None:
    _, dy, ids = node.inputs
    tokens = _tokens(dy)
    sorted_ids: Operands = {"ids": builder.view(ids).memory, "order": Scratch(4 * tokens)}
    lanes = builder.lanes(ceil(tokens, 512))
    grid = ceil(tokens * lanes, THREADS), 1, 1
    builder.launch("train/order", grid, sorted_ids, {"count": tokens, "lanes": lanes}, ("order",))
    for shard, total in _totals(builder, node.total):
        constants: dict[str, Hashable] = {
            "count": tokens,
            "width": dy.width,
            "first": shard.first,
            "rows": shard.rows,
        }
        operands = sorted_ids | {"dy": builder.view(dy), "out": total}
        builder.launch("train/scatter", (ceil(dy.width, 4 * THREADS), tokens, 1), operands, constants)


def _product(
    builder: Builder, terms: list[Factors], rows: int, width: int, formula: str, result: Operands
) -> None:
    """The sum of the terms, [rows, width], goes through the formula to `out`."""
    staged = builder.tuning.lanes_per_row > 1
    # Only a is scaled into the range of f16, so an activation b must be in it already.
    a, b = terms[0][:2]
    rounds = may_round(a, b, result["out"]) if isinstance(b, Shard) else may_round(b)
    tile = builder.tuning.tile_for(rows * width, rounds)
    grid = ceil(width, tile.width), ceil(rows, tile.height if staged else 8)
    if isinstance(tile, SubgroupTile):
        name, variant = "train/subgroup_gradient", dict[str, Hashable](tile=tile)
    else:
        name, variant = "train/matmul_gradient", {"staged": staged, "half": tile.half}
    most = builder.tuning.busy_workgroups // math.prod(grid) if staged else 1
    splits = [max(min(most, term.depth // builder.tuning.split_depth), 1) for term in terms]
    partial = View(Scratch(4 * sum(splits) * rows * width), width, width) if sum(splits) > 1 else None
    for index, term in enumerate(terms):
        constants: dict[str, Hashable] = {
            **variant,
            "sizes": (rows, width, term.depth),
            "transposed": term.transposed,
            "splits": splits[index],
            "first_split": sum(splits[:index]),
            "formula": "y0" if partial else formula,
        }
        operands: Operands = {"a": term.a, "weights" if isinstance(term.b, Shard) else "b": term.b}
        if isinstance(term.b, Shard):
            constants |= matrix_constants(builder, term.b)
        operands |= {"out": partial} if partial else result
        work = Work(4 * (rows + width) * term.depth, 2 * rows * width * term.depth)
        builder.launch(name, (*grid, splits[index]), operands, constants, work=work)
    if partial:
        _sum(builder, partial, sum(splits) * rows, rows, formula, result)


def _sum(builder: Builder, x: View, count: int, rows: int, formula: str, result: Operands) -> None:
    """Row i of `out` is the sum of x's rows i, i + rows and so on, through the formula."""
    constants: dict[str, Hashable] = {"sizes": (rows, x.width, count), "formula": formula}
    grid = ceil(rows * ceil(x.width, 4), THREADS)
    builder.launch(
        "train/sum", (min(grid, 65535), 1, 1), {"x": x} | result, constants, work=Work(4 * count * x.width)
    )


def _totals(builder: Builder, total: Weight) -> Iterator[tuple[Shard, View]]:
    for shard in builder.shards(total):
        yield shard, View(shard, total.width, shard.fused.row_bytes // 4)


def _columns(dy: View, shard: Shard) -> View:
    """The columns of dy that belong to the shard's rows."""
    return dy._replace(offset=dy.offset + shard.first, width=shard.rows)


def _tokens(x: Tensor) -> int:
    return x.shape[0] * x.shape[1]
