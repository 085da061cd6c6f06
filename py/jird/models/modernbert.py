"""ModernBERT: pre-norm layers with RoPE and a gated MLP. Most of them attend within a window."""

from dataclasses import replace

from jird.graph import Tensor
from jird.layers import AttentionConfig, Embedding, LayerNorm, Linear, Step, activation, split
from jird.layers.packed import PackedStep
from jird.models.base import depth
from jird.models.encoder import HEADS, Encoder, Head, head_size
from jird.weights import Config, Weights

FULL, SLIDING = "full_attention", "sliding_attention"


class Block:
    def __init__(self, config: Config, weights: Weights, attn: AttentionConfig, first: bool) -> None:
        width, inner = attn.width, config.count("intermediate_size")
        attention_bias, mlp_bias = config.flag("attention_bias"), config.flag("mlp_bias")
        self.attn, self.attn_norm = attn, None if first else _norm(config, weights / "attn_norm")
        self.qkv = Linear(weights / "attn.Wqkv", width, 3 * width, attention_bias)
        self.o = Linear(weights / "attn.Wo", width, width, attention_bias)
        self.mlp_norm = _norm(config, weights / "mlp_norm")
        self.gate_up = Linear(weights / "mlp.Wi", width, 2 * inner, mlp_bias)
        self.activation = activation(config, "hidden_activation", "gelu")
        self.down = Linear(weights / "mlp.Wo", inner, width, mlp_bias)

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        q, k, v = split(self.qkv(self.attn_norm(x) if self.attn_norm else x), 3)
        x = x + self.o(self.attn.attend(self.attn.apply_rope(q, step), self.attn.apply_rope(k, step), v))
        gate, up = split(self.gate_up(self.mlp_norm(x)), 2)
        return x + self.down(self.activation(gate) * up)


class ModernBert(Encoder):
    def __init__(self, config: Config, weights: Weights) -> None:
        self.vocabulary, self.width = config.count("vocab_size"), config.count("hidden_size")
        self.max_context = config.count("max_position_embeddings", 8192)
        self.classifier_pooling = config.choice("classifier_pooling", "cls", "mean")
        config.choice("rope_scaling", None)

        def attention(kind: str, theta: float, window: int) -> AttentionConfig:
            rope = config.section("rope_parameters").section(kind)
            attn = AttentionConfig.from_config(config, head_size(config), theta, rope=rope)
            return replace(attn, causal=False, window=window)

        window = config.count("local_attention", 128) // 2 + 1  # which lies on both sides
        attn = {
            FULL: attention(FULL, config.number("global_rope_theta", 160_000), 0),
            SLIDING: attention(SLIDING, config.number("local_rope_theta", 10_000), window),
        }
        period = config.count("global_attn_every_n_layers", 3)
        kinds = config.kinds("layer_types", [SLIDING if i % period else FULL for i in depth(config)], *attn)

        model = weights.locate("embeddings.tok_embeddings.weight", "", "model")
        self.words = Embedding(
            model / "embeddings.tok_embeddings", self.vocabulary, self.width, sensitive=True
        )
        self.embeddings_norm = _norm(config, model / "embeddings.norm")
        self.layers = [
            Block(config, model / "layers" / i, attn[kind], i == 0) for i, kind in enumerate(kinds)
        ]
        self.final_norm = _norm(config, model / "final_norm")
        weights.require_all_taken(ignored=HEADS)

    def last_hidden_state(self, ids: Tensor, step: PackedStep) -> Tensor:
        x = self.embeddings_norm(self.words(ids))
        for layer in self.layers:
            x = layer(x, step)
        return self.final_norm(x)

    def sequence_head(self, config: Config, weights: Weights, labels: int) -> Head:
        dense = Linear(weights / "head.dense", self.width, self.width, config.flag("classifier_bias"))
        act, norm = activation(config, "classifier_activation", "gelu"), _norm(config, weights / "head.norm")
        classifier = Linear(weights / "classifier", self.width, labels, bias=True)
        return lambda x: classifier(norm(act(dense(x))))

    token_head = sequence_head


def _norm(config: Config, weights: Weights) -> LayerNorm:
    eps = config.number("norm_eps", 1e-5)
    return LayerNorm(weights, config.count("hidden_size"), eps, config.flag("norm_bias"))
