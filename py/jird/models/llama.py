"""Llama, with SmolLM2 and Llama 3. Other families that differ only in their attention build on it."""

from collections.abc import Callable

from jird.graph import Tensor, silu
from jird.layers import Attention, Embedding, GatedMLP, Heads, Linear, RMSNorm, Step
from jird.weights import Config, Weights


class Block:
    def __init__(self, config: Config, weights: Weights, attention: Callable[[Weights], Attention]) -> None:
        width, eps = config.count("hidden_size"), config.number("rms_norm_eps", 1e-6)
        self.input_layernorm = RMSNorm(weights / "input_layernorm", width, eps)
        self.self_attn = attention(weights / "self_attn")
        self.post_attention_layernorm = RMSNorm(weights / "post_attention_layernorm", width, eps)
        self.mlp = GatedMLP(
            weights / "mlp", width, config.count("intermediate_size"), silu, config.flag("mlp_bias")
        )

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), step)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama:
    def __init__(self, config: Config, weights: Weights) -> None:
        config.choice("hidden_act", "silu", "swish")
        self.vocabulary, width = config.count("vocab_size"), config.count("hidden_size")
        self.longest_context = config.count("max_position_embeddings", 2048)
        tied, attention, model = config.flag("tie_word_embeddings"), self.attention(config), weights / "model"

        self.embed_tokens = Embedding(model / "embed_tokens", self.vocabulary, width, tied)
        self.layers = [
            Block(config, model / "layers" / i, attention) for i in range(config.count("num_hidden_layers"))
        ]
        self.norm = RMSNorm(model / "norm", width, config.number("rms_norm_eps", 1e-6))
        self.lm_head = (
            self.embed_tokens.as_linear if tied else Linear(weights / "lm_head", width, self.vocabulary)
        )
        # Some files also hold a tied head's copy, or frequencies that the config already gives.
        weights.require_all_taken(spare=("lm_head.weight", "rotary_emb.inv_freq"))

    def attention(self, config: Config) -> Callable[[Weights], Attention]:
        heads, bias = Heads.from_config(config), config.flag("attention_bias")
        return lambda weights: Attention(weights, heads, qkv_bias=bias, o_bias=bias)

    def __call__(self, ids: Tensor, step: Step) -> Tensor:
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer(x, step)
        return x

    def head(self, x: Tensor) -> Tensor:
        return self.lm_head(self.norm(x))
