"""Grouped-query self-attention."""

from dataclasses import dataclass

from jird import graph
from jird.graph import Tensor
from jird.layers.basic import Linear, RMSNorm, project
from jird.layers.rotary import Rotary
from jird.layers.step import Step
from jird.weights import Config, Weights

LARGEST_HEAD = 512


@dataclass(frozen=True)
class Heads:
    """The shape of a model's attention."""

    width: int
    queries: int
    keys: int
    size: int
    rotary: Rotary

    @classmethod
    def from_config(cls, config: Config, size: int | None = None) -> "Heads":
        width, queries = config.count("hidden_size"), config.count("num_attention_heads")
        keys, size = (
            config.count("num_key_value_heads", queries),
            config.count("head_dim", size or width // queries),
        )
        if queries % keys:
            raise config.wrong("num_key_value_heads", f"a divisor of num_attention_heads, {queries}")
        if size % 2 or size > LARGEST_HEAD:
            raise config.wrong("head_dim", f"even and at most {LARGEST_HEAD}")
        return cls(width, queries, keys, size, Rotary.from_config(config, size))


class Attention:
    def __init__(
        self,
        weights: Weights,
        heads: Heads,
        *,
        qkv_bias: bool,
        o_bias: bool,
        qk_norm_eps: float | None = None,
    ) -> None:
        self.heads = heads
        # The quick attention of decoding reads all three from one buffer, which is worth some wider codes.
        weights.join("q_proj.weight", "k_proj.weight", "v_proj.weight")
        self.q_proj = Linear(weights / "q_proj", heads.width, heads.queries * heads.size, qkv_bias)
        self.k_proj = Linear(weights / "k_proj", heads.width, heads.keys * heads.size, qkv_bias)
        self.v_proj = Linear(weights / "v_proj", heads.width, heads.keys * heads.size, qkv_bias)
        self.o_proj = Linear(weights / "o_proj", heads.queries * heads.size, heads.width, o_bias)
        self.q_norm = RMSNorm(weights / "q_norm", heads.size, qk_norm_eps) if qk_norm_eps else None
        self.k_norm = RMSNorm(weights / "k_norm", heads.size, qk_norm_eps) if qk_norm_eps else None

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        q, k, v = project(x, self.q_proj, self.k_proj, self.v_proj)
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = step.rotate(q, self.heads.rotary), step.rotate(k, self.heads.rotary)
        k, v = (step.remember((self, name), x, self.heads.size) for name, x in (("keys", k), ("values", v)))
        return self.o_proj(graph.Attention(q, k, v, self.heads.size, self.heads.size**-0.5))
