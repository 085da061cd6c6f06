"""The names of `jird.nn` in PyTorch, so that one class makes a model in either."""

from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import cat, exp, log, relu, sigmoid, softmax, sqrt, tanh  # noqa: F401
from torch.nn import Dropout, Embedding, LayerNorm, Linear, Module, RMSNorm  # noqa: F401
from torch.nn.functional import gelu, silu  # noqa: F401


def Parameter(values):
    return torch.nn.Parameter(torch.tensor(np.atleast_1d(values)))


class PositionEmbedding(Embedding):
    def forward(self, ids):
        return super().forward(torch.arange(ids.shape[1]).expand(ids.shape[0], -1))


class CausalConv1d(torch.nn.Conv1d):
    def __init__(self, width, kernel_size, bias=True):
        super().__init__(width, width, kernel_size, groups=width, bias=bias)

    def forward(self, x):
        return super().forward(F.pad(x.mT, (self.kernel_size[0] - 1, 0))).mT


class Attention(Module):
    def __init__(self, width, heads, kv_heads=None, window=None, rope=True, qk_norm=None, bias=False):
        super().__init__()
        self.size, self.window, self.rope = width // heads, window or 1 << 30, rope
        self.q_proj, self.o_proj = Linear(width, width, bias), Linear(width, width, bias)
        self.k_proj, self.v_proj = (Linear(width, (kv_heads or heads) * self.size, bias) for _ in "kv")
        self.q_norm, self.k_norm = ((qk_norm or torch.nn.Identity)(self.size) for _ in "qk")

    def forward(self, x):
        q, k, v = (
            each(x).unflatten(-1, (-1, self.size)).transpose(1, 2)
            for each in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k, places = self.q_norm(q), self.k_norm(k), torch.arange(x.shape[1])
        if self.rope:
            turn = torch.exp(1j * places[:, None] * 10000 ** (-torch.arange(0, self.size, 2) / self.size))
            q, k = (torch.complex(*each.chunk(2, -1)) * turn for each in (q, k))
            q, k = (cat([each.real, each.imag], -1) for each in (q, k))
        behind = places[:, None] - places
        mixed = F.scaled_dot_product_attention(
            q, k, v, (behind >= 0) & (behind < self.window), enable_gqa=True
        )
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


def fill(model, weights):
    """Gives the model these values in f64, and returns its parameters by the same names."""

    def member(owner, key):
        if isinstance(owner, list):
            return owner[int(key)]
        return owner[key] if isinstance(owner, dict) else getattr(owner, key)

    parameters = {name: reduce(member, name.split("."), model) for name in weights}
    for name, parameter in parameters.items():
        parameter.data = torch.tensor(weights[name]).double().reshape(parameter.shape)
    return parameters
