"""The parts that families share. A layer takes its weights when it is built, and is a function of tensors."""

from jird.layers.attention import Attention, Heads
from jird.layers.basic import Embedding, GatedMLP, Linear, RMSNorm
from jird.layers.rotary import Rotary
from jird.layers.step import Step

__all__ = ["Attention", "Embedding", "GatedMLP", "Heads", "Linear", "RMSNorm", "Rotary", "Step"]
