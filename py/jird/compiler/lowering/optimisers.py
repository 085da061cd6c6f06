"""AdamW, Muon and OrthoGrad."""

from collections.abc import Hashable

import numpy as np

from jird.compiler.kernel import Scratch, Work
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.graph import Constant, Weight
from jird.graph.optimisers import AdamW, Muon, OrthoGrad

BLOCK = 8  # a thread of newton_schulz.wgsl takes this many rows and columns, and matrices are padded to it
SIDE = 8  # threads along each side of a workgroup, there and in muon.wgsl
PARTIAL_SUMS = 64  # the most workgroups that add up one shard for OrthoGrad


@lowers(OrthoGrad)
def orthograd(builder: Builder, node: OrthoGrad) -> None:
    shards = list(zip(builder.shards(node.weight), builder.shards(node.gradient), strict=True))
    groups = min(ceil(shards[0][0].nbytes, 256 * THREADS), PARTIAL_SUMS)
    sums = Scratch(16 * groups * len(shards))
    for summing in (True, False):
        for index, (weight, gradient) in enumerate(shards):
            operands: Operands = {"weight": weight, "gradient": gradient, "sums": sums, "state": node.home}
            constants: dict[str, Hashable] = {
                "summing": summing,
                "first": index * groups,
                "count": len(shards) * groups,
                "lanes": THREADS,
                "tiny": node.TINY,
            }
            writes = ["sums" if summing else "gradient"]
            builder.launch(
                "train/orthograd", (groups, 1, 1), operands, constants, writes, Work(3 * weight.nbytes)
            )


@lowers(AdamW)
def adamw(builder: Builder, node: AdamW) -> None:
    names = ("weight", "gradient", "first", "second")
    for shards in zip(*(builder.shards(array) for array in node.arrays), strict=True):
        operands: Operands = {
            **dict(zip(names, shards, strict=True)),
            "state": node.state.home,
            "feed": node.feed,
        }
        grid = min(ceil(shards[0].nbytes, 16 * THREADS), builder.tuning.optimiser_workgroups), 1, 1
        builder.launch("train/adamw", grid, operands, {"adam": node.adam}, names, Work(8 * shards[0].nbytes))


@lowers(Muon)
def muon(builder: Builder, node: Muon) -> None:
    """The matrices are stacked, so that each product is one dispatch for them all.

    The stack is kept both `wide` and `tall`, so that every product reads its factors along their rows.
    """
    count, (short, long) = len(node.matrices), (ceil(each, BLOCK) * BLOCK for each in (node.short, node.long))
    wide, spare, tall = (Scratch(4 * count * short * long) for _ in range(3))
    gram, polynomial = (Scratch(4 * count * short * short) for _ in range(2))
    places = [Constant(np.array([index])) for index in range(count)]  # as data, so that kernels are shared

    def per_matrix(index: int, arrays: dict[str, Weight], stacks: Operands, writes: tuple[str, ...]) -> None:
        shards = {name: builder.layout.alone(each).whole() for name, each in arrays.items()}
        rows, width = node.matrices[index].weight.shape
        shard, is_wide = next(iter(shards.values())), rows <= width
        padded = (short, long) if is_wide else (long, short)
        constants: dict[str, Hashable] = {
            "rows": rows,
            "stride": shard.fused.row_bytes // 16,
            "padded": padded,
            "stacks": ("wide", "tall") if is_wide else ("tall", "wide"),
            "numbers": (node.momentum, node.decay, node.scale),
        }
        operands = {**shards, **stacks, "place": places[index], "state": node.state.home, "feed": node.feed}
        grid = ceil(padded[1], 4 * SIDE), ceil(padded[0], 4 * SIDE), 1
        builder.launch("train/muon", grid, operands, constants, writes, Work(4 * shard.nbytes))

    def product(kind: str, depth: int, width: int, operands: Operands) -> None:
        constants: dict[str, Hashable] = {
            "kind": kind,
            "sizes": (short, width, depth),
            "coefficients": node.COEFFICIENTS,
            "least": node.LEAST_NORM**2,
        }
        grid = ceil(width, BLOCK * SIDE), ceil(short, BLOCK * SIDE), count
        work = Work(flops=(1 + (kind == "update")) * count * short * width * depth)
        operands["state"] = node.state.home
        builder.launch("train/newton_schulz", grid, operands, constants, ("out", "transposed"), work)

    for index, (_, gradient, momentum) in enumerate(node.matrices):
        arrays = {"gradient": gradient, "momentum": momentum}
        per_matrix(index, arrays, {"wide": wide, "tall": tall}, (*arrays, "wide", "tall"))
    for iteration in range(node.ITERATIONS):
        product("gram", long, short, {"a": tall, "out": gram})
        product("polynomial" if iteration else "first", short, short, {"a": gram, "out": polynomial})
        product("update", short, long, {"a": polynomial, "b": wide, "out": spare, "transposed": tall})
        wide, spare = spare, wide
    for index, each in enumerate(node.matrices):
        per_matrix(index, {"weight": each.weight}, {"wide": wide, "tall": tall}, ("weight",))
