"""Grouped-query self-attention."""

from dataclasses import dataclass

from jird import graph
from jird.graph import Tensor
from jird.layers.basic import Linear, Norm, project
from jird.layers.rotary import Rotary
from jird.layers.step import Step
from jird.weights import Config, Weights

LARGEST_HEAD = 512


@dataclass(frozen=True)
class Heads:
    """The shape of a layer's attention, and its reach."""

    width: int
    queries: int
    keys: int
    size: int
    rotary: Rotary | None = None
    scale: float = 0.0  # of the scores, if it is not 1 / sqrt(size)
    window: int = 0
    causal: bool = True

    @classmethod
    def from_config(
        cls,
        config: Config,
        size: int | None = None,
        theta: float = 10000.0,
        share: float | None = None,
        rope: Config | None = None,
    ) -> "Heads":
        """`size` is the family's default. The others are for `Rotary.from_config`."""
        width, queries = config.count("hidden_size"), config.count("num_attention_heads")
        keys = config.count("num_key_value_heads", queries)
        size = config.count("head_dim", size or width // queries)
        if queries % keys:
            raise config.wrong("num_key_value_heads", f"a divisor of num_attention_heads, {queries}")
        if size % 2 or size > LARGEST_HEAD:
            raise config.wrong("head_dim", f"even and at most {LARGEST_HEAD}")
        return cls(width, queries, keys, size, Rotary.from_config(config, size, theta, share, rope))

    def turn(self, x: Tensor, step: Step) -> Tensor:
        return step.rotate(x, self.rotary, self.size) if self.rotary else x

    def remember(self, layer: object, k: Tensor, v: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """The keys and values of the layer so far."""
        keys = step.remember((layer, "keys"), k, self.size, self.window)
        return keys, step.remember((layer, "values"), v, self.size, self.window)

    def recall(self, layer: object, step: Step) -> tuple[Tensor, Tensor]:
        """What an earlier layer remembered."""
        return step.latest[layer, "keys"], step.latest[layer, "values"]

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scale = self.scale or self.size**-0.5
        return graph.Attention(q, k, v, self.size, scale, causal=self.causal, window=self.window)


class Attention:
    """If it is `gated`, each head of q_proj is a query and then a gate for that head's result."""

    def __init__(
        self,
        weights: Weights,
        heads: Heads,
        *,
        qkv_bias: bool,
        o_bias: bool,
        qk_norm: Norm | None = None,
        gated: bool = False,
    ) -> None:
        self.heads, self.gated = heads, gated
        # The quick attention of decoding reads all three from one buffer, which is worth some wider codes.
        weights.join("q_proj.weight", "k_proj.weight", "v_proj.weight")
        self.q_proj = Linear(
            weights / "q_proj", heads.width, heads.queries * heads.size * (1 + gated), qkv_bias
        )
        self.k_proj = Linear(weights / "k_proj", heads.width, heads.keys * heads.size, qkv_bias)
        self.v_proj = Linear(weights / "v_proj", heads.width, heads.keys * heads.size, qkv_bias)
        self.o_proj = Linear(weights / "o_proj", heads.queries * heads.size, heads.width, o_bias)
        self.q_norm = qk_norm(weights / "q_norm", heads.size) if qk_norm else None
        self.k_norm = qk_norm(weights / "k_norm", heads.size) if qk_norm else None

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        heads, size = self.heads, self.heads.size
        q, k, v = project(x, self.q_proj, self.k_proj, self.v_proj)
        if self.gated:
            q, gate = (graph.Columns(q, start, q.width // 2, size, 2 * size) for start in (0, size))
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        mixed = heads.attend(heads.turn(q, step), *heads.remember(self, heads.turn(k, step), v, step))
        return self.o_proj(mixed * graph.sigmoid(gate) if self.gated else mixed)
