"""LFM2-MoE: LFM2 with a mixture of experts in all but its first layers. The router's scores are sigmoids."""

from dataclasses import replace

from jird.graph import silu
from jird.layers import GatedMLP
from jird.layers.experts import ExpertsConfig, MixtureOfExperts
from jird.models.lfm2 import Lfm2
from jird.models.llama import FeedForward
from jird.weights import Config, Weights


class Lfm2Moe(Lfm2):
    def __init__(self, config: Config, weights: Weights) -> None:
        config.assume(norm_topk_prob=True)
        self.moe = replace(
            ExpertsConfig.from_config(config),
            sigmoid=True,
            biased=config.flag("use_expert_bias", True),
            scale=config.number("routed_scaling_factor", 1.0),
        )
        self.dense_layers = config.count("num_dense_layers", 2, least=0)
        config.unread -= {"intermediate_size"}  # there may be no dense layer to read it
        super().__init__(config, weights)

    def mlp(self, config: Config, weights: Weights, index: int) -> FeedForward:
        if index >= self.dense_layers:
            return MixtureOfExperts(weights, self.moe)
        if "gate_proj.weight" in weights:  # MLX renames w1, w2 and w3 in this family
            weights = replace(weights, names={})
        return GatedMLP(weights, self.width, config.count("intermediate_size"), silu)
