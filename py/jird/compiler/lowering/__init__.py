"""Turns each fused group into dispatches. Each rule in this package is one half of a kernel in wgsl/."""

import importlib
import pkgutil
from collections.abc import Sequence

from jird.compiler.fusion import Single, fuse
from jird.compiler.kernel import Dispatch
from jird.compiler.layout import Layout
from jird.compiler.lowering.builder import RULES, Builder
from jird.compiler.memory import share_buffers
from jird.compiler.tuning import Tuning
from jird.graph import Tensor

for _module in pkgutil.iter_modules(__path__):  # each adds its rules
    importlib.import_module(f"{__name__}.{_module.name}")


def lower(outputs: Sequence[Tensor], tuning: Tuning, layout: Layout) -> list[Dispatch]:
    """The dispatches that compute the outputs, in order. Some are only for a short context, or a long one."""
    builder = Builder(outputs, tuning, layout)
    for group in fuse(outputs, layout, tuning):
        if isinstance(group, Single) and group.epilogue:
            builder.epilogues[group.node] = group.epilogue
        op = group.node if isinstance(group, Single) else group
        RULES[type(op)](builder, op)
    return share_buffers(builder.dispatches)
