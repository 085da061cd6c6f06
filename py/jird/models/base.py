"""What every language model is: an embedding, a stack of layers, a norm and a head."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from jird.graph import Cursor, Slot, Tensor
from jird.layers import Embedding, InputIds, Linear, Step
from jird.weights import Config, Weights

Layer = Callable[[Tensor, Step], Tensor]
MAX_LAYERS = 1024
# Where transformers keeps the text model: alone, in a multimodal wrapper (three ways), and without a head.
ROOTS = ("model", "model.language_model", "language_model.model", "model.text_model", "")


class LanguageModel:
    vocabulary: int
    width: int
    max_context: int
    embed_tokens: Embedding
    layers: Sequence[Layer]
    norm: Callable[[Tensor], Tensor]
    lm_head: Callable[[Tensor], Tensor]

    tied = False  # whether the embedding is the head too, if the config does not say
    accepts_embeddings = False  # whether a prompt may give some tokens' embeddings, such as an image's
    # Some files also hold a tied head's copy, frequencies that the config already gives, or other models.
    ignored: tuple[str, ...] = ("lm_head.weight", "rotary_emb.inv_freq")

    def __call__(self, ids: Tensor, step: Step) -> Tensor:
        """Token ids [batch, tokens] to the last layer's output."""
        return list(self.hidden_states(ids, step))[-1]

    def hidden_states(self, ids: Tensor, step: Step) -> Iterator[Tensor]:
        """The input of the first layer, and then the output of each."""
        yield (x := merge_embeddings(self.embed(ids, step), ids))
        for layer in self.layers:
            yield (x := layer(x, step))

    def last_hidden_state(self, ids: Tensor, step: Step) -> Tensor:
        return self.norm(self(ids, step))

    def embed(self, ids: Tensor, step: Step) -> Tensor:
        return self.embed_tokens(ids)

    def head(self, x: Tensor) -> Tensor:
        """The last layer's output to logits."""
        return self.lm_head(self.norm(x))

    def load_embedding_and_head(self, config: Config, weights: Weights) -> Weights:
        """Builds the embedding and the output layer. Returns the weights' root, which holds the layers."""
        config.unwrap()
        self.vocabulary, self.width = config.count("vocab_size"), config.count("hidden_size")
        self.max_context = config.count("max_position_embeddings", 2048)
        model, tied = (
            weights.locate("embed_tokens.weight", *ROOTS),
            config.flag("tie_word_embeddings", self.tied),
        )
        head = weights.locate("weight", "lm_head", "language_model.lm_head")
        if "weight" not in head:  # a wrapper may have been saved with its own default around a tied model
            tied = tied or config.section("text_config").flag("tie_word_embeddings")
        self.embed_tokens = Embedding(model / "embed_tokens", self.vocabulary, self.width, tied)
        own_head = partial(Linear, head, self.width, self.vocabulary)
        if tied:
            self.lm_head = self.embed_tokens.as_linear
        else:  # a model that was saved without its head can still make embeddings
            self.lm_head = own_head() if model.prefix else lambda x: own_head()(x)
        return model


def trace_step(network: LanguageModel, step: Step) -> list[Tensor]:
    """The logits of a step of one token: the smallest graph that reaches every weight and cache."""
    return [network.head(network(Slot((1, 1), np.int32, Cursor()), step))]


def depth(config: Config, key: str = "num_hidden_layers") -> range:
    return range(config.count(key, most=MAX_LAYERS))


def merge_embeddings(x: Tensor, ids: Tensor) -> Tensor:
    return x + (ids.rows - x) * ids.given if isinstance(ids, InputIds) else x
