"""A mixture of experts. A slot is one of a token's choices: token * top_k + choice."""

from collections.abc import Hashable

from jird.compiler.fusion import foldable_norm, takes_matvec
from jird.compiler.kernel import Scratch, View, Work
from jird.compiler.layout import Shard
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.compiler.lowering.matrices import matrix_constants
from jird.graph import BLOCK, Cursor, Experts, Route, Weight
from jird.graph.experts import SIGMOID_EPS

TILE_SLOTS, TILE_ROWS = 32, 64  # of a workgroup of expert_matmul.wgsl
MIN_LANES = 16  # fewer would not read enough neighbouring bytes at once


@lowers(Route)
def route(builder: Builder, node: Route) -> None:
    operands: Operands = {
        "logits": builder.view(node.logits),
        "bias": builder.view(node.bias) if node.bias else None,
        "out": builder.view(node)._replace(scalar=True),
    }
    constants: dict[str, Hashable] = {
        "experts": node.experts,
        "top_k": node.top_k,
        "sigmoid": node.sigmoid,
        "biased": node.bias is not None,
        "normalised": node.normalised,
        "eps": SIGMOID_EPS * node.sigmoid,
        "scale": node.scale,
    }
    builder.emit("experts/route", node, (node.shape[1], 1), operands, constants)


@lowers(Experts)
def experts(builder: Builder, node: Experts) -> None:
    (_by_token if takes_matvec(node, builder.tuning.matvec_tokens) else _by_expert)(builder, node)


def _by_token(builder: Builder, node: Experts) -> None:
    """Each token reads the rows of its own experts. The down projection adds up the choices as it goes."""
    hidden, routes = _rows(node, node.top_k, node.inner), builder.view(node.routes)
    norm = foldable_norm(node.x)
    for shard in _shards(builder, node.gate):
        operands: Operands = {
            "x": builder.view(norm.x if norm else node.x),
            "gain": builder.gain(norm),
            "routes": routes,
            "out": hidden._replace(scalar=True),
        }
        _matvec(builder, node, shard, operands, "y0", norm.eps if norm else None)
    earlier, shards = None, _shards(builder, node.down)
    for shard in shards:
        total = _rows(node, 1, node.width)
        operands = {"x": hidden, "routes": routes, "earlier": earlier, "out": total}
        formula = builder.epilogue(node, operands) if shard is shards[-1] else "y0"
        _matvec(builder, node, shard, operands, formula)
        earlier = total


def _matvec(
    builder: Builder, node: Experts, shard: Shard, operands: Operands, formula: str, eps: float | None = None
) -> None:
    (batch, tokens), rows = node.shape[:2], shard.fused.rows // node.experts
    outputs = node.top_k if shard.fused.interleaved else 1  # for each token
    # Adding up over many lanes takes barriers, so a row gets only as many as keep the device busy.
    busy = ceil(4 * builder.tuning.busy_threads, batch * tokens * outputs * ceil(rows, 4))
    lanes = builder.lanes(min(node.top_k // outputs * ceil(shard.fused.width, BLOCK), max(busy, MIN_LANES)))
    grid = tokens * outputs, ceil(rows, 4 * max(THREADS // lanes, 1))
    constants = _constants(builder, node, shard) | {
        "lanes": lanes,
        "formula": formula,
        "eps": eps,
        "continued": operands.get("earlier") is not None,
    }
    operands = operands | {"weights": shard, "cursors": _cursors(node)}
    builder.emit("experts/expert_matvec", node, grid, operands, constants, work=_work(node, shard))


def _by_expert(builder: Builder, node: Experts) -> None:
    """The slots are sorted into tiles by their expert, so that a tile decodes each weight only once."""
    batch, tokens = node.shape[:2]
    slots, routes = batch * tokens * node.top_k, builder.view(node.routes)
    count = min(slots // TILE_SLOTS + node.experts, slots)  # each expert's last tile may be short
    tiles = Scratch(4 * count * (2 + TILE_SLOTS))
    sizes: dict[str, Hashable] = {"experts": node.experts, "top_k": node.top_k, "tokens": tokens}
    operands: Operands = {"routes": routes, "cursors": _cursors(node), "tiles": tiles}
    constants = sizes | {"slots": slots, "tile_count": count}
    builder.launch("experts/sort_slots", (1, 1, 1), operands, constants, ["tiles"])

    hidden, results = _rows(node, node.top_k, node.inner), _rows(node, node.top_k, node.width)
    for weight, x, out in (node.gate, builder.view(node.x), hidden), (node.down, hidden, results):
        for shard in _shards(builder, weight):
            grid = count, ceil(shard.fused.rows // node.experts, TILE_ROWS), 1
            operands = {"x": x, "tiles": tiles, "weights": shard, "out": out._replace(scalar=True)}
            constants = _constants(builder, node, shard)
            builder.launch("experts/expert_matmul", grid, operands, constants, work=_work(node, shard))

    operands = {"results": results, "routes": routes, "cursors": _cursors(node)}
    constants = sizes | {"formula": builder.epilogue(node, operands), "width": node.width}
    builder.emit("experts/combine", node, (ceil(node.width, 4 * THREADS), tokens), operands, constants)


def _cursors(node: Experts) -> Cursor | None:
    """Even a step of one token needs them if it has several places, so that a vacant one reads no expert."""
    return node.cursor if node.shape[0] * node.shape[1] > 1 else None


def _shards(builder: Builder, weight: Weight) -> list[Shard]:
    return builder.layout[weight].shards(builder.tuning.binding_bytes)


def _rows(node: Experts, each: int, width: int) -> View:
    """New memory, with so many rows for each token."""
    return View(Scratch(4 * node.shape[0] * node.shape[1] * each * width), width, width)


def _constants(builder: Builder, node: Experts, shard: Shard) -> dict[str, Hashable]:
    """The constants of wgsl/experts/expert_rows.wgsl."""
    return matrix_constants(builder, shard) | {
        "experts": node.experts,
        "top_k": node.top_k,
        "expert_rows": shard.fused.rows // node.experts,
        "paired": shard.fused.interleaved,
    }


def _work(node: Experts, shard: Shard) -> Work:
    """If all experts are chosen equally often."""
    slots = node.shape[0] * node.shape[1] * node.top_k
    nbytes = shard.nbytes * min(slots, node.experts) // node.experts
    return Work(nbytes, 2 * slots * shard.rows * shard.fused.width // node.experts)
