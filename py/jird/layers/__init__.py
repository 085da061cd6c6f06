"""The parts that families share. A layer takes its weights when it is built, and is a function of tensors."""

from jird.layers.attention import Attention, AttentionConfig
from jird.layers.basic import (
    MLP,
    Activation,
    Embedding,
    GatedMLP,
    LayerNorm,
    Linear,
    Norm,
    RMSNorm,
    activation,
    project,
    split,
)
from jird.layers.recurrent import GatedConvolution, GatedDeltaNet
from jird.layers.rotary import Rotary
from jird.layers.step import HostLookup, InputIds, Step, look_up

__all__ = [
    "MLP",
    "Activation",
    "Attention",
    "AttentionConfig",
    "Embedding",
    "GatedConvolution",
    "GatedDeltaNet",
    "GatedMLP",
    "HostLookup",
    "InputIds",
    "LayerNorm",
    "Linear",
    "Norm",
    "RMSNorm",
    "Rotary",
    "Step",
    "activation",
    "look_up",
    "project",
    "split",
]
