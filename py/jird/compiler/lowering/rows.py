"""The small kernels that pass once over the rows of an activation."""

from collections.abc import Hashable

from jird.compiler.fusion import Map
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.graph import Columns, Last, LayerNorm, Permute, Positions, RMSNorm, Tensor
from jird.graph.rows import Join, RowSum, Softmax


@lowers(Map)
def elementwise(builder: Builder, tree: Map) -> None:
    operands: Operands = {}
    emit_map(builder, tree.nodes[0], builder.formula(tree, operands), operands)


@lowers(Columns)
def columns(builder: Builder, node: Columns) -> None:
    whole = builder.view(node.x)
    assert not whole.run, "columns that lie in runs cannot be cut again"
    view = whole._replace(width=node.width, offset=whole.offset + node.start, run=node.run, pitch=node.pitch)
    if node in builder.outputs:
        emit_map(builder, node, "x_at(at, column)", {"x": view})
    else:
        builder.views[node] = view


@lowers(Positions)
def positions(builder: Builder, node: Positions) -> None:
    operands: Operands = {"out": builder.view(node).memory, "cursors": node.cursor}
    builder.emit("rows/positions", node, (ceil(node.shape[1], THREADS), 1), operands, {})


@lowers(Permute)
def permute(builder: Builder, node: Permute) -> None:
    operands: Operands = {"x": builder.view(node.x), "order": builder.view(node.order)}
    emit_map(builder, node, "x_at(at, u32(order_at(0u, column)))", operands)


@lowers(Join)
def join(builder: Builder, node: Join) -> None:
    operands: Operands = {}
    formula, start = "", 0
    for index, part in enumerate(node.inputs):
        operands[f"part{index}"] = builder.view(part)
        value = f"part{index}_at(at, min(column - {start}u, {part.width - 1}u))"
        formula = f"select({formula}, {value}, column >= {start}u)" if formula else value
        start += part.width
    emit_map(builder, node, formula, operands)


def emit_map(builder: Builder, node: Tensor, formula: str, operands: Operands) -> None:
    operands["out"] = builder.view(node)
    across = ceil(node.width, 4 * THREADS)
    constants: dict[str, Hashable] = {"formula": formula, "width": node.width}
    if node.shape[1:]:
        builder.emit("rows/map", node, (across, node.shape[1]), operands, constants)
    else:  # a formula of vectors alone
        builder.launch("rows/map", (across, 1, 1), operands, constants | {"tokens": 1})


@lowers(RowSum, Softmax)
def reduce_row(builder: Builder, node: RowSum | Softmax) -> None:
    operands: Operands = {"x": builder.view(node.x)}
    constants: dict[str, Hashable] = {
        "formula": builder.epilogue(node, operands),
        "width": node.x.width,
        "lanes": builder.lanes(ceil(node.x.width, 16)),
        "softmax": isinstance(node, Softmax),
    }
    builder.emit("rows/reduce_row", node, (1, node.shape[1]), operands, constants)


@lowers(RMSNorm, LayerNorm)
def norm(builder: Builder, node: RMSNorm | LayerNorm) -> None:
    size = node.size
    operands: Operands = {"x": builder.view(node.x, size)}
    if isinstance(node, RMSNorm):
        operands["gain"] = builder.gain(node)
    else:
        operands |= {"gain": builder.view(node.gain), "bias": builder.view(node.bias) if node.bias else None}
    constants: dict[str, Hashable] = {
        "formula": builder.epilogue(node, operands, size),
        "size": size,
        "eps": node.eps,
        "lanes": builder.lanes(ceil(size, 4)),
        "centred": isinstance(node, LayerNorm),
        "gained": node.gain is not None,
        "biased": operands.get("bias") is not None,
    }
    builder.emit("rows/norm", node, (node.width // size, node.shape[1]), operands, constants)


@lowers(Last)
def last(builder: Builder, node: Last) -> None:
    operands: Operands = {"x": builder.view(node.x), "out": builder.view(node)}
    builder.emit("rows/last", node.x, (ceil(node.width, 4 * THREADS), 1), operands, {"width": node.width})
