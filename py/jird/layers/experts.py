"""A sparse mixture of experts, in place of an MLP."""

from dataclasses import dataclass, replace

from jird import graph
from jird.errors import UnsupportedError
from jird.graph import F16, Tensor
from jird.layers.basic import Linear
from jird.weights import Config, Weights
from jird.weights.experts import MAX_EXPERTS

MAX_TOP_K = 32


@dataclass(frozen=True)
class ExpertsConfig:
    """The sizes of a mixture, and the arguments of `graph.Route`."""

    width: int
    inner: int
    num_experts: int
    top_k: int
    normalised: bool
    sigmoid: bool = False
    biased: bool = False
    scale: float = 1.0

    @classmethod
    def from_config(cls, config: Config) -> "ExpertsConfig":
        key = "num_local_experts" if "num_local_experts" in config.values else "num_experts"
        num_experts = config.count(key, most=MAX_EXPERTS)
        top_k = config.count("num_experts_per_tok", most=min(num_experts, MAX_TOP_K))
        config.unread -= {"num_experts", "output_router_logits", "router_aux_loss_coef"}
        sizes = config.count("hidden_size"), config.count("moe_intermediate_size")
        return cls(*sizes, num_experts, top_k, config.flag("norm_topk_prob"))


class MixtureOfExperts:
    def __init__(self, weights: Weights, moe: ExpertsConfig) -> None:
        self.moe = moe
        # The router is small, and its rounding would send tokens to other experts, so it is not quantised.
        floats = replace(weights, format=F16) if weights.format.group else weights
        self.gate = Linear(floats / "gate", moe.width, moe.num_experts)
        self.expert_bias = weights.vector("expert_bias", moe.num_experts) if moe.biased else None

        experts = weights.locate("gate_proj.weight", "experts", "switch_mlp")  # MLX's name is the second
        experts.join("gate_proj.weight", "up_proj.weight")  # one kernel reads both

        def stacked(name: str, rows: int, width: int) -> graph.Weight:
            shape = moe.num_experts, rows, width
            return experts.matrix(f"{name}.weight", moe.num_experts * rows, width, shape=shape)

        self.gate_proj = stacked("gate_proj", moe.inner, moe.width)
        self.up_proj = stacked("up_proj", moe.inner, moe.width)
        self.down_proj = stacked("down_proj", moe.width, moe.inner)
        if self.gate_proj.format != self.up_proj.format:
            raise UnsupportedError(
                f"{self.gate_proj.name} and {self.up_proj.name} must both be quantised, or be of one float "
                "type. Use a copy of the model that treats them alike."
            )

    def __call__(self, x: Tensor) -> Tensor:
        moe = self.moe
        routes = graph.Route(
            self.gate(x), moe.top_k, moe.normalised, moe.sigmoid, self.expert_bias, moe.scale
        )
        return graph.Experts(x, routes, self.gate_proj, self.up_proj, self.down_proj)
