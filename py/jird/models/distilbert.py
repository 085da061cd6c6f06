"""DistilBERT: BERT without token types, and with its own names for everything."""

from collections.abc import Mapping

from jird import graph
from jird.layers import MLP, Linear
from jird.models.base import MAX_LAYERS
from jird.models.bert import Bert
from jird.models.encoder import Head
from jird.weights import Config, Weights


class DistilBert(Bert):
    root = "distilbert"
    has_token_types = False
    names: Mapping[str, str] = {
        "layers": "transformer.layer",
        **{name: f"attention.{name}_lin" for name in "qkv"},
        "o": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "mlp_norm": "output_layer_norm",
    }

    def __init__(self, config: Config, weights: Weights) -> None:
        config.values |= {
            "hidden_size": config.count("dim"),
            "intermediate_size": config.count("hidden_dim"),
            "num_attention_heads": config.count("n_heads"),
            "num_hidden_layers": config.count("n_layers", most=MAX_LAYERS),
            "hidden_act": config.choice("activation", "gelu", "relu"),
            "layer_norm_eps": 1e-12,
        }
        super().__init__(config, weights)

    def sequence_head(self, config: Config, weights: Weights, labels: int) -> Head:
        hidden = Linear(weights / "pre_classifier", self.width, self.width, bias=True)
        return MLP(hidden, graph.relu, Linear(weights / "classifier", self.width, labels, bias=True))
