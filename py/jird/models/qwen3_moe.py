"""Qwen3-MoE: Qwen3 with a mixture of experts in place of its MLPs."""

from jird.layers.experts import ExpertsConfig, MixtureOfExperts
from jird.models.llama import FeedForward
from jird.models.qwen3 import Qwen3
from jird.weights import Config, Weights


class Qwen3Moe(Qwen3):
    def __init__(self, config: Config, weights: Weights) -> None:
        config.assume(head_dim=config.count("hidden_size") // config.count("num_attention_heads"))
        self.moe, self.sparse_step = ExpertsConfig.from_config(config), config.count("decoder_sparse_step", 1)
        self.dense_layers = config.get("mlp_only_layers", [])
        if not isinstance(self.dense_layers, list):
            raise config.wrong("mlp_only_layers", "a list of layers")
        config.unread -= {"intermediate_size"}  # there may be no dense layer to read it
        super().__init__(config, weights)

    def mlp(self, config: Config, weights: Weights, index: int) -> FeedForward:
        if index in self.dense_layers or (index + 1) % self.sparse_step:
            return super().mlp(config, weights, index)
        return MixtureOfExperts(weights, self.moe)
