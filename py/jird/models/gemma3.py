"""Gemma 3: most layers see only a sliding window, and each branch has a norm at both ends."""

import math
from dataclasses import replace
from functools import partial

from jird.graph import Tensor, tanh
from jird.layers import Attention, AttentionConfig, GatedMLP, Norm, RMSNorm, Step, activation
from jird.models.base import LanguageModel, Layer, depth
from jird.weights import Config, Weights

SLIDING, FULL = "sliding_attention", "full_attention"


class Block:
    def __init__(self, config: Config, weights: Weights, self_attn: Layer, norm: Norm, inner: int) -> None:
        width = config.count("hidden_size")
        self.activation = activation(config, "hidden_activation", "gelu_pytorch_tanh")
        self.input_layernorm = norm(weights / "input_layernorm", width)
        self.self_attn = self_attn
        self.post_attention_layernorm = norm(weights / "post_attention_layernorm", width)
        self.pre_feedforward_layernorm = norm(weights / "pre_feedforward_layernorm", width)
        self.mlp = GatedMLP(weights / "mlp", width, inner, self.activation)
        self.post_feedforward_layernorm = norm(weights / "post_feedforward_layernorm", width)

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        x = x + self.post_attention_layernorm(self.self_attn(self.input_layernorm(x), step))
        return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))


class Gemma(LanguageModel):
    """The scaled embedding and the soft-capped logits, which Gemma 4 shares."""

    softcap: float | None
    tied = True

    def load_embedding_and_head(self, config: Config, weights: Weights) -> Weights:
        config.unwrap()
        config.assume(vocab_size=262208, max_position_embeddings=131072)
        config.assume(num_attention_heads=8, num_key_value_heads=4, head_dim=256)
        config.choice("attn_logit_softcapping", None)
        self.softcap = (
            config.number("final_logit_softcapping") if "final_logit_softcapping" in config.values else None
        )
        return super().load_embedding_and_head(config, weights)

    def embed(self, ids: Tensor, step: Step) -> Tensor:
        return self.embed_tokens(ids) * math.sqrt(self.width)

    def head(self, x: Tensor) -> Tensor:
        logits = super().head(x)
        return tanh(logits / self.softcap) * self.softcap if self.softcap else logits


class Gemma3(Gemma):
    ignored = (*Gemma.ignored, "vision_tower.", "multi_modal_projector.")

    def __init__(self, config: Config, weights: Weights) -> None:
        model = self.load_embedding_and_head(config, weights)
        norm = partial(RMSNorm, eps=config.number("rms_norm_eps", 1e-6), offset=1.0)
        causal, window = not config.flag("use_bidirectional_attention"), config.count("sliding_window", 4096)
        scale, bias = config.number("query_pre_attn_scalar", 256) ** -0.5, config.flag("attention_bias")

        # Older files give each theta its own key, and a scaling that is for the full layers alone.
        ropes, scaling = config.section("rope_parameters"), config.section("rope_scaling").values
        full = Config(
            ropes.section(FULL).values | scaling, "rope_scaling." if scaling else f"{ropes.prefix}{FULL}."
        )
        attn = {
            FULL: AttentionConfig.from_config(config, theta=config.number("rope_theta", 1e6), rope=full),
            SLIDING: replace(
                AttentionConfig.from_config(
                    config, theta=config.number("rope_local_base_freq", 1e4), rope=ropes.section(SLIDING)
                ),
                window=window if causal else window // 2 + 1,  # which then lies on both sides
            ),
        }

        def block(layer: Weights, kind: str) -> Block:
            layer_attn = replace(attn[kind], scale=scale, causal=causal)
            attention = Attention(layer / "self_attn", layer_attn, qkv_bias=bias, o_bias=bias, qk_norm=norm)
            return Block(config, layer, attention, norm, config.count("intermediate_size"))

        self.layers = [block(model / "layers" / i, kind) for i, kind in enumerate(layer_types(config))]
        self.norm = norm(model / "norm", self.width)
        self.accepts_embeddings = "vision_config" in config.values
        weights.require_all_taken(self.ignored)


def layer_types(config: Config) -> list[str]:
    pattern = config.count("sliding_window_pattern", config.count("_sliding_window_pattern", 6))
    default_types = [SLIDING if (i + 1) % pattern else FULL for i in depth(config)]
    return config.kinds("layer_types", default_types, SLIDING, FULL)
