"""RoBERTa and XLM-R: BERT whose positions start after the id of the padding token."""

import numpy as np

from jird import graph
from jird.graph import Array, Tensor
from jird.layers import MLP, Linear
from jird.layers.packed import PackedStep, PackedTexts
from jird.models.bert import Bert
from jird.models.encoder import Head
from jird.weights import Config, Weights


class Roberta(Bert):
    root = "roberta"

    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__(config, weights)
        self.padding_id = config.count("pad_token_id", 1, least=0, most=self.max_context - 3)
        self.max_context -= self.padding_id + 1

    def position_ids(self, step: PackedStep) -> Tensor:
        def positions(batch: PackedTexts) -> Array:
            """A text may spell the padding token, which has a position of its own and is not counted."""
            counted = batch.ids != self.padding_id
            total = np.cumsum(counted)
            return np.asarray((total - batch.per_token((total - counted)[batch.starts])) * counted)

        return step.token_input(lambda batch: positions(batch) + self.padding_id)

    def sequence_head(self, config: Config, weights: Weights, labels: int) -> Head:
        hidden = Linear(weights / "classifier.dense", self.width, self.width, bias=True)
        return MLP(hidden, graph.tanh, Linear(weights / "classifier.out_proj", self.width, labels, bias=True))
