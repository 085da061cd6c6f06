"""Turns each fused group into dispatches. Each function here is one half of a kernel in wgsl/."""

from collections.abc import Sequence

from jird.compiler.fusion import CachedAttention, Group, Heads, Map, Projection, Single, fuse
from jird.compiler.kernel import Dispatch
from jird.compiler.lowering import attention, matrices, rows
from jird.compiler.lowering.builder import Builder, home
from jird.compiler.memory import share
from jird.compiler.tuning import Tuning
from jird.graph import Attention, Gather, Last, Permute, RMSNorm, Sample, Tensor

__all__ = ["home", "lower"]


def lower(outputs: Sequence[Tensor], tuning: Tuning) -> list[Dispatch]:
    """The dispatches that compute the outputs, in order."""
    builder = Builder(outputs, tuning)
    for group in fuse(outputs, tuning.matvec_tokens):
        _lower(builder, group)
    return share(builder.dispatches)


def _lower(builder: Builder, group: Group) -> None:
    match group:
        case Projection():
            matrices.project(builder, group)
        case Single(Gather() as node):
            matrices.gather(builder, node)
        case Heads():
            attention.prepare(builder, group)
        case CachedAttention():
            attention.decode(builder, group)
        case Single(Attention() as node):
            attention.prefill(builder, node)
        case Map():
            rows.elementwise(builder, group)
        case Single(Permute() as node):
            rows.permute(builder, node)
        case Single(RMSNorm() as node):
            rows.norm(builder, node)
        case Single(Last() as node):
            rows.last(builder, node)
        case Single(Sample() as node):
            rows.sample(builder, node)
        case _:
            raise NotImplementedError(f"no lowering for {group}")
