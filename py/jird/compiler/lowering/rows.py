"""The small kernels that pass once over the rows of an activation."""

from jird.compiler.fusion import Map
from jird.compiler.kernel import Scratch
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil
from jird.graph import Last, Permute, RMSNorm, Sample, Tensor

SLICE = 32  # tokens of the vocabulary, as in wgsl/parts/sampling.wgsl


def elementwise(builder: Builder, tree: Map) -> None:
    operands: Operands = {}
    _map(builder, tree.nodes[0], builder.formula(tree, operands), operands)


def permute(builder: Builder, node: Permute) -> None:
    operands: Operands = {"x": builder.view(node.x), "order": builder.view(node.order)}
    _map(builder, node, "x_at(at, u32(order_at(0u, column)))", operands)


def _map(builder: Builder, node: Tensor, formula: str, operands: Operands) -> None:
    operands["out"] = builder.view(node)
    grid = (ceil(node.width, 4 * THREADS), node.shape[1])
    builder.emit("map", node, grid, operands, {"formula": formula, "width": node.width})


def norm(builder: Builder, node: RMSNorm) -> None:
    size = node.gain.width
    tensors = {"x": node.x, "gain": node.gain, "out": node}
    operands: Operands = {name: builder.view(tensor, size) for name, tensor in tensors.items()}
    grid = (node.width // size, node.shape[1])
    builder.emit(
        "norm", node, grid, operands, {"size": size, "eps": node.eps, "team": builder.team(ceil(size, 4))}
    )


def last(builder: Builder, node: Last) -> None:
    operands: Operands = {"x": builder.view(node.x), "out": builder.view(node)}
    builder.emit("last", node.x, (ceil(node.width, 4 * THREADS), 1), operands, {"width": node.width})


def sample(builder: Builder, node: Sample) -> None:
    logits, settings, counts, cursor, next_id, drawn = node.inputs
    slices = ceil(logits.width, SLICE)
    scored: Operands = {"scores": Scratch(slices * SLICE * 4), "bests": Scratch(slices * 4)}
    advanced: Operands = {"counts": counts, "cursor": cursor, "next_id": next_id, "drawn": drawn}

    operands: Operands = {"logits": builder.view(logits), "settings": settings, "counts": counts, **scored}
    builder.emit("score", logits, (ceil(slices, THREADS), 1), operands, {"width": logits.width}, scored)
    operands = {"settings": settings, **scored, **advanced}
    builder.emit("draw", logits, (1, 1), operands, {"width": logits.width}, advanced)
