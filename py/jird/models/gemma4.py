"""Dense Gemma 4: Gemma 3 with shared keys and values, and an embedding of each token for each layer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from jird.graph import Constant, Permute, Tensor
from jird.layers import AttentionConfig, Linear, Norm, RMSNorm, Step, look_up, project
from jird.models import gemma3
from jird.models.base import merge_embeddings
from jird.models.gemma3 import FULL, SLIDING, Gemma, layer_types
from jird.weights import Config, Weights

ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}


class Attention:
    """Gemma 4's attention. A layer with a `kv_source` reads that layer's keys and values."""

    def __init__(
        self,
        config: Config,
        weights: Weights,
        attn: AttentionConfig,
        norm: Norm,
        kv_source: "Attention | None",
    ) -> None:
        self.attn, self.kv_source = attn, kv_source
        bias, queries, keys = (
            config.flag("attention_bias"),
            attn.num_heads * attn.head_dim,
            attn.num_kv_heads * attn.head_dim,
        )
        # In its full layers, a model may make the values from the keys' projection.
        k_eq_v = config.flag("attention_k_eq_v") and not attn.window
        names = [] if kv_source else ["k_proj"] if k_eq_v else ["k_proj", "v_proj"]
        weights.join(*(f"{name}.weight" for name in ("q_proj", *names)))
        self.q_proj = Linear(weights / "q_proj", attn.width, queries, bias)
        self.kv_proj = [Linear(weights / name, attn.width, keys, bias) for name in names]
        self.o_proj = Linear(weights / "o_proj", queries, attn.width, bias)
        self.q_norm = norm(weights / "q_norm", attn.head_dim)
        if not kv_source:
            self.k_norm = norm(weights / "k_norm", attn.head_dim)
            self.v_norm = RMSNorm(None, attn.head_dim, self.k_norm.eps)

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        attn = self.attn
        q, *kv = project(x, self.q_proj, *self.kv_proj)
        if self.kv_source:
            k, v = attn.shared_kv(self.kv_source, step)
        else:
            k, v = attn.update_kv_cache(
                self, attn.apply_rope(self.k_norm(kv[0]), step), self.v_norm(kv[-1]), step
            )
        return self.o_proj(attn.attend(attn.apply_rope(self.q_norm(q), step), k, v))


class Block(gemma3.Block):
    def __init__(self, config: Config, weights: Weights, self_attn: Attention, norm: Norm, size: int) -> None:
        width, wide = config.count("hidden_size"), config.flag("use_double_wide_mlp") and self_attn.kv_source
        super().__init__(
            config, weights, self_attn, norm, config.count("intermediate_size") * (2 if wide else 1)
        )
        self.layer_scalar = weights.vector("layer_scalar", 1)
        if size:
            self.per_layer_input_gate = Linear(weights / "per_layer_input_gate", width, size)
            self.per_layer_projection = Linear(weights / "per_layer_projection", size, width)
            self.post_per_layer_input_norm = norm(weights / "post_per_layer_input_norm", width)

    def __call__(self, x: Tensor, step: Step, per_layer_input: Tensor | None = None) -> Tensor:
        x = super().__call__(x, step)
        if per_layer_input:
            gated = self.activation(self.per_layer_input_gate(x)) * per_layer_input
            x = x + self.post_per_layer_input_norm(self.per_layer_projection(gated))
        return x * self.layer_scalar


class Gemma4(Gemma):
    layers: list[Block]
    accepts_embeddings = True
    ignored = (*Gemma.ignored, "vision_tower.", "audio_tower.", "embed_vision.", "embed_audio.")

    def __init__(self, config: Config, weights: Weights) -> None:
        model = self.load_embedding_and_head(config, weights)
        config.choice("enable_moe_block", False)
        config.choice("use_bidirectional_attention", None, "vision")
        norm = partial(RMSNorm, eps=config.number("rms_norm_eps", 1e-6))
        kinds = [*layer_types(config)[:-1], FULL]
        first_shared = len(kinds) - config.count("num_kv_shared_layers", 0, 0, len(kinds) - 1)
        if set(kinds[:first_shared]) != set(kinds):
            raise config.wrong("num_kv_shared_layers", "few enough to leave a layer of each type")
        attn = {kind: _attention_config(config, kind, kinds) for kind in set(kinds)}
        self.size = config.count("hidden_size_per_layer_input", 256, least=0)

        self.layers, latest = [], dict[str, Attention]()
        for i, kind in enumerate(kinds):
            layer, kv_source = model / "layers" / i, latest[kind] if i >= first_shared else None
            attention = Attention(config, layer / "self_attn", attn[kind], norm, kv_source)
            self.layers.append(Block(config, layer, attention, norm, self.size))
            latest[kind] = kv_source or attention
        self.norm = norm(model / "norm", self.width)
        rows = config.count("vocab_size_per_layer_input", 262144, least=self.vocabulary if self.size else 0)
        if width := self.size * len(kinds):
            self.embed_tokens_per_layer = (model / "embed_tokens_per_layer").table("weight", rows, width)
            self.per_layer_model_projection = Linear(model / "per_layer_model_projection", self.width, width)
            self.per_layer_projection_norm = norm(model / "per_layer_projection_norm", self.size)
            # As data, so that the layers share their kernels.
            self.columns = [Constant(each) for each in np.arange(width).reshape(len(kinds), -1)]
        # The first files also have keys and values for the layers that share another's.
        unused = (f".{i}.self_attn.{part}_" for i in range(first_shared, len(kinds)) for part in "kv")
        weights.require_all_taken((*self.ignored, *unused))

    def hidden_states(self, ids: Tensor, step: Step) -> Iterator[Tensor]:
        yield (x := merge_embeddings(self.embed(ids, step), ids))
        inputs = self.layer_inputs(ids, x) if self.size else [None] * len(self.layers)
        for layer, per_layer_input in zip(self.layers, inputs, strict=True):
            yield (x := layer(x, step, per_layer_input))

    def layer_inputs(self, ids: Tensor, x: Tensor) -> list[Tensor]:
        projected = self.per_layer_projection_norm(self.per_layer_model_projection(x) * self.width**-0.5)
        looked_up = look_up(self.embed_tokens_per_layer, ids) * self.size**0.5
        inputs = (projected + looked_up) * 0.5**0.5
        return [Permute(inputs, columns) for columns in self.columns]


def _attention_config(config: Config, kind: str, kinds: list[str]) -> AttentionConfig:
    """Full layers have wider heads. transformers first wrote that once, and now writes it for each layer."""
    overrides = {"head_dim": config.count("global_head_dim", 512)} if kind == FULL else {}
    if overrides and (keys := config.get("num_global_key_value_heads")) and config.flag("attention_k_eq_v"):
        overrides["num_key_value_heads"] = keys
    if "per_layer_config" in config.values:
        layers = config.section("per_layer_config")
        by_index = {key.lstrip("0") or "0": layers.section(key).values for key in layers.values}
        overrides, *others = (by_index.get(str(i), {}) for i, each in enumerate(kinds) if each == kind)
        if any(other != overrides for other in others) or overrides.keys() - {
            "head_dim",
            "num_key_value_heads",
        }:
            raise config.wrong(
                "per_layer_config", "only head sizes and counts, the same for all layers of a type"
            )
    config.assume(rope_parameters=ROPES)
    layer = Config(config.values | overrides)
    attn = AttentionConfig.from_config(layer, rope=config.section("rope_parameters").section(kind))
    config.unread &= layer.unread
    return replace(attn, scale=1.0, window=config.count("sliding_window", 512) if kind == SLIDING else 0)
