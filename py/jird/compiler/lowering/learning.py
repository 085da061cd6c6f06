"""Dropout, the loss and the clipping."""

from collections.abc import Hashable

from jird.compiler.kernel import Work
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.graph.learning import (
    LARGEST_SCALE,
    PATIENCE,
    SKIPPED,
    CrossEntropy,
    Dropout,
    PrepareUpdate,
    Squares,
)

WIDEST_ALONE = 1 << 16  # logits that one thread can go through thrice, before llvmpipe cuts its loops short


@lowers(Dropout)
def dropout(builder: Builder, node: Dropout) -> None:
    operands: Operands = {"x": builder.view(node.x), "feed": node.feed, "site": builder.view(node.site)}
    constants: dict[str, Hashable] = {
        "formula": builder.epilogue(node, operands),
        "width": node.width,
        "whole": node.whole,
        "threshold": node.threshold,
        "factor": 1 / (1 - node.rate),
    }
    builder.emit("train/dropout", node, (ceil(node.width, 4 * THREADS), node.shape[1]), operands, constants)


@lowers(CrossEntropy)
def cross_entropy(builder: Builder, node: CrossEntropy) -> None:
    logits, first, targets, token_losses, *learning = node.inputs
    operands: Operands = {
        "logits": builder.view(logits),
        "first": builder.view(first),
        "targets": targets,
        "token_losses": token_losses,
    }
    if learning:
        operands |= {"feed": learning[0], "state": learning[1], "out": builder.view(node)}
    constants: dict[str, Hashable] = {
        "width": logits.width,
        "count": token_losses.shape[0],
        "lanes": max(builder.lanes(ceil(logits.width, 32)), THREADS if logits.width > WIDEST_ALONE else 1),
        "smoothing": float(node.smoothing),
    }
    builder.emit(
        "train/cross_entropy", logits, (1, logits.shape[1]), operands, constants, ("token_losses", "out")
    )


@lowers(Squares)
def squares(builder: Builder, node: Squares) -> None:
    for shard in builder.shards(node.gradient.total):
        grid = min(ceil(shard.nbytes, 16 * THREADS), node.width // THREADS), 1, 1
        operands: Operands = {"gradient": shard, "feed": node.feed, "out": node.home}
        builder.launch("train/squares", grid, operands, {}, work=Work(shard.nbytes))


@lowers(PrepareUpdate)
def prepare_update(builder: Builder, node: PrepareUpdate) -> None:
    state, log, sums, token_losses, feed = node.inputs
    operands: Operands = {
        "state": state,
        "log": log,
        "squares": sums.home,
        "token_losses": token_losses,
        "feed": feed,
    }
    constants: dict[str, Hashable] = {
        "count": token_losses.shape[0],
        "lanes": builder.tuning.lanes_per_row,
        "adam": node.adam,
        "clip": float(node.clip),
        "patience": PATIENCE if node.scaled else 0,
        "largest_scale": LARGEST_SCALE,
        "skipped": SKIPPED,
    }
    builder.launch("train/prepare_update", (1, 1, 1), operands, constants, ("state", "log", "squares"))
