"""Symbolic tensors and their ops, each with a shape rule and a NumPy meaning."""

from jird.graph.evaluate import evaluate
from jird.graph.formats import BF16, BLOCK, F16, F32, Q4, Q8, Format
from jird.graph.ops import Attention, Cache, Gather, Last, Linear, Permute, RMSNorm, Rope, Store
from jird.graph.sampling import Sample, Sampling
from jird.graph.tensor import Array, Constant, Cursor, Elementwise, Slot, Tensor, Weight, in_order, silu

__all__ = [
    "BF16",
    "BLOCK",
    "F16",
    "F32",
    "Q4",
    "Q8",
    "Array",
    "Attention",
    "Cache",
    "Constant",
    "Cursor",
    "Elementwise",
    "Format",
    "Gather",
    "Last",
    "Linear",
    "Permute",
    "RMSNorm",
    "Rope",
    "Sample",
    "Sampling",
    "Slot",
    "Store",
    "Tensor",
    "Weight",
    "evaluate",
    "in_order",
    "silu",
]
