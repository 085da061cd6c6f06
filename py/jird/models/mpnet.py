"""MPNet: RoBERTa without token types, whose attention has a learned bias for each distance, as in T5."""

from collections.abc import Mapping

import numpy as np

from jird.graph import Array, Slot, Tensor
from jird.layers import Embedding
from jird.layers.packed import PackedStep
from jird.models.roberta import Roberta
from jird.weights import Config, Weights

BUCKETS = 32
MAX_DISTANCE = 128  # all keys that are further away share a bucket


class MpNet(Roberta):
    root = "mpnet"
    has_token_types = False
    names: Mapping[str, str] = {
        **Roberta.names,
        **{name: f"attention.attn.{name}" for name in "qkvo"},
        "attention_norm": "attention.LayerNorm",
    }

    def __init__(self, config: Config, weights: Weights) -> None:
        config.choice("pad_token_id", 1)
        config.choice("relative_attention_num_buckets", BUCKETS)
        table, heads = (
            self.locate(weights) / "encoder.relative_attention_bias",
            config.count("num_attention_heads"),
        )
        self.relative_attention_bias = Embedding(table, BUCKETS, heads, sensitive=True)
        super().__init__(config, weights)

    def attention_bias(self, step: PackedStep) -> Tensor:
        buckets = _buckets(np.arange(-MAX_DISTANCE, MAX_DISTANCE + 1))
        return self.relative_attention_bias(step.input(Slot((1, len(buckets)), np.int32), lambda _: buckets))


def _buckets(ahead: Array) -> Array:
    """Each direction has 16: one for each distance below 8, and then two for each doubling."""
    distance = np.abs(ahead)
    far = 8 + np.log2(np.maximum(distance, 8) ** 2 / 64).astype(int)
    return np.asarray(16 * (ahead > 0) + np.where(distance < 8, distance, np.minimum(far, 15)))
