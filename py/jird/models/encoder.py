"""What every text encoder is: a transformer that sees a whole text, and the heads that it may have."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from jird.graph import Tensor
from jird.layers import Linear
from jird.layers.packed import PackedStep
from jird.weights import Config, Weights

Head = Callable[[Tensor], Tensor]

SPARE = ("position_ids", "pooler.")  # in many files whose task has no use for them
HEADS = ("cls.", "head.", "decoder.", "vocab_", "classifier.", "qa_outputs.")  # in the names of their tensors


class Encoder(ABC):
    vocabulary: int
    width: int
    max_context: int
    classifier_pooling = "cls"  # how a text's rows become the input of `sequence_head`

    @abstractmethod
    def last_hidden_state(self, ids: Tensor, step: PackedStep) -> Tensor: ...

    @abstractmethod
    def sequence_head(self, config: Config, weights: Weights, labels: int) -> Head:
        """From a text's pooled row to the logits of its labels."""

    def token_head(self, config: Config, weights: Weights, labels: int) -> Head:
        """From a token's row to the logits of its labels."""
        return Linear(weights / "classifier", self.width, labels, bias=True)


def head_size(config: Config) -> int:
    size, rest = divmod(width := config.count("hidden_size"), config.count("num_attention_heads"))
    if rest:
        raise config.wrong("num_attention_heads", f"a divisor of hidden_size, {width}")
    return size


def unused_head(weights: Weights) -> list[str]:
    """The tensors of a head that no layer has taken."""
    left = (
        name for name, stored in weights.stored.items() if name not in weights.taken and not stored.optional
    )
    return [name for name in left if not any(part in name for part in SPARE)]
