"""BERT, the encoder of most small embedders and classifiers. Each norm comes after its residual."""

from collections.abc import Mapping

import numpy as np

from jird import graph
from jird.graph import Tensor
from jird.graph.packed import PackedAttention
from jird.layers import MLP, Embedding, LayerNorm, Linear, activation, project
from jird.layers.packed import PackedStep
from jird.models.base import depth
from jird.models.encoder import HEADS, SPARE, Encoder, Head, head_size
from jird.weights import Config, Weights


class Block:
    def __init__(self, config: Config, weights: Weights) -> None:
        width, inner = config.count("hidden_size"), config.count("intermediate_size")
        self.head_size = head_size(config)
        *self.qkv, self.o = (Linear(weights / name, width, width, bias=True) for name in "qkvo")
        self.attention_norm = _norm(config, weights / "attention_norm")
        self.mlp = MLP(
            Linear(weights / "up", width, inner, bias=True),
            activation(config, "hidden_act", "gelu"),
            Linear(weights / "down", inner, width, bias=True),
        )
        self.mlp_norm = _norm(config, weights / "mlp_norm")

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        q, k, v = project(x, *self.qkv)
        attended = PackedAttention(q, k, v, self.head_size, self.head_size**-0.5, bias=bias)
        x = self.attention_norm(self.o(attended) + x)
        return self.mlp_norm(self.mlp(x) + x)


class Bert(Encoder):
    root = "bert"  # where a checkpoint with a head keeps the encoder
    has_token_types = True
    names: Mapping[str, str] = {  # the checkpoint's, for the parts of a block
        "layers": "encoder.layer",
        "q": "attention.self.query",
        "k": "attention.self.key",
        "v": "attention.self.value",
        "o": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "mlp_norm": "output.LayerNorm",
    }

    def __init__(self, config: Config, weights: Weights) -> None:
        config.choice("position_embedding_type", "absolute")
        config.choice("is_decoder", False)
        self.vocabulary, self.width = config.count("vocab_size"), config.count("hidden_size")
        self.max_context = config.count("max_position_embeddings", 512)
        model = self.locate(weights).renamed(**self.names)

        def table(kind: str, rows: int) -> Embedding:
            return Embedding(model / f"embeddings.{kind}_embeddings", rows, self.width, sensitive=True)

        self.words, self.positions = table("word", self.vocabulary), table("position", self.max_context)
        self.types = table("token_type", config.count("type_vocab_size", 2)) if self.has_token_types else None
        self.embeddings_norm = _norm(config, model / "embeddings.LayerNorm")
        self.layers = [Block(config, model / "layers" / i) for i in depth(config)]
        weights.require_all_taken(ignored=(*SPARE, *HEADS))

    def locate(self, weights: Weights) -> Weights:
        return weights.locate("embeddings.word_embeddings.weight", "", self.root)

    def last_hidden_state(self, ids: Tensor, step: PackedStep) -> Tensor:
        x = self.words(ids)
        if self.types:
            last_type = self.types.weight.shape[0] - 1
            x = x + self.types(step.token_input(lambda batch: np.minimum(batch.types, last_type)))
        x, bias = self.embeddings_norm(x + self.positions(self.position_ids(step))), self.attention_bias(step)
        for layer in self.layers:
            x = layer(x, bias)
        return x

    def position_ids(self, step: PackedStep) -> Tensor:
        return step.positions(step.ids)

    def attention_bias(self, step: PackedStep) -> Tensor | None:
        return None

    def sequence_head(self, config: Config, weights: Weights, labels: int) -> Head:
        pooler = Linear(self.locate(weights) / "pooler.dense", self.width, self.width, bias=True)
        return MLP(pooler, graph.tanh, Linear(weights / "classifier", self.width, labels, bias=True))


def _norm(config: Config, weights: Weights) -> LayerNorm:
    return LayerNorm(weights, config.count("hidden_size"), config.number("layer_norm_eps", 1e-12))
