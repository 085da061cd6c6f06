"""Qwen3: Llama with an RMSNorm on each head of q and k, before RoPE."""

from collections.abc import Callable
from functools import partial

from jird.layers import Attention, Heads, RMSNorm
from jird.models.llama import Llama
from jird.models.qwen2 import require_full_attention
from jird.weights import Config, Weights


class Qwen3(Llama):
    def attention(self, config: Config) -> Callable[[Weights], Attention]:
        require_full_attention(config)
        heads, bias = Heads.from_config(config, size=128), config.flag("attention_bias")
        norm = partial(RMSNorm, eps=config.number("rms_norm_eps", 1e-6))
        return lambda weights: Attention(weights, heads, qkv_bias=bias, o_bias=bias, qk_norm=norm)
