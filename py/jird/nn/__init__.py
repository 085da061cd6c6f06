"""Write a language model of your own, with PyTorch's habits. docs/nn.md describes it.

`import jird` omits this package: use `from jird import nn`.
"""

from typing import TYPE_CHECKING

from jird.nn.functions import cat, exp, gelu, log, relu, sigmoid, silu, softmax, sqrt, tanh
from jird.nn.modules import (
    Attention,
    CausalConv1d,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    Module,
    PositionEmbedding,
    RMSNorm,
)
from jird.nn.tensor import Parameter, Tensor
from jird.nn.trace import ModelError, missing

__all__ = [
    "Attention",
    "CausalConv1d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "ModelError",
    "Module",
    "Parameter",
    "PositionEmbedding",
    "RMSNorm",
    "Tensor",
    "cat",
    "exp",
    "gelu",
    "log",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "tanh",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise missing("jird.nn", name, __all__)
