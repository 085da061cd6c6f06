"""An encoder with a classification head: over a text, over a query and a text, or over each token."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jird.embedding.modules import longest_text, read_config
from jird.embedding.pooling import pool
from jird.embedding.runner import EncoderNetwork, EncoderRunner, encoder_component, encoder_tensors
from jird.embedding.spans import join_spans, windows
from jird.errors import ContextError, RequestError
from jird.graph import Array, Tensor
from jird.graph.elementwise import sigmoid, softmax
from jird.layers.packed import EncodedText, PackedStep
from jird.loading.component import Component
from jird.models import ModelSpec
from jird.models.encoder import unused_head
from jird.models.heads import read_labels
from jird.results import Span, likeliest_first
from jird.text import Tokenizer
from jird.text.texts import Notify, encode_start, notifier, read_texts, truncation_notice
from jird.text.tokenizer.postprocessors import Template, read_template
from jird.text.tokenizer.tokenizer import backend_of, checked_text
from jird.weights import Checkpoint, Config, Weights

PROBLEMS = ("single_label_classification", "multi_label_classification", "regression")


class Logits(NamedTuple):
    rows: Array  # [texts, labels]
    tokens: int


class ClassifierNetwork(EncoderNetwork):
    def __init__(self, spec: ModelSpec, longest: int | None, config: Config, weights: Weights) -> None:
        super().__init__(spec, config, weights, longest)
        self.labels, self.per_token = read_labels(config), spec.task == "tag"
        if not self.per_token and len(set(self.labels)) < len(self.labels):
            raise config.wrong("id2label", "a different name for each label")
        self.problem = config.choice("problem_type", *PROBLEMS)
        head = self.body.token_head if self.per_token else self.body.sequence_head
        self.head = head(config, weights, len(self.labels))
        if other := unused_head(weights):
            self.notices = [f"This checkpoint has a second head, which Jird does not run ({other[0]:.100})."]

    def __call__(self, step: PackedStep) -> Tensor:
        x = self.body.last_hidden_state(step.ids, step)
        logits: Tensor = self.head(x if self.per_token else pool(x, self.body.classifier_pooling, step))
        return logits

    def probabilities(self, logits: Array) -> Array:
        if self.problem == "regression":
            return logits
        independent = self.problem == "multi_label_classification" or len(self.labels) == 1
        return sigmoid(logits) if independent else softmax(logits)


class Classifier(EncoderRunner[ClassifierNetwork]):
    output_name = "The logits"

    async def classify(
        self, tokenizer: Tokenizer, texts: object, labels: object, on_notice: Notify | None
    ) -> list[dict[str, float]]:
        own = self.network.labels
        if labels is not None:
            raise RequestError(
                f"This model's labels are fixed: {', '.join(own):.200}. Omit labels, or load a chat model "
                "to choose your own."
            )
        logits = await self._logits(tokenizer, [], texts, on_notice)
        return [likeliest_first(own, row) for row in self.network.probabilities(logits.rows).tolist()]

    async def rerank(
        self, tokenizer: Tokenizer, query: object, texts: object, on_notice: Notify | None
    ) -> Logits:
        ids = encode_start(tokenizer.encode, checked_text("query", query), self.context)
        return await self._logits(tokenizer, [ids], texts, on_notice)

    async def tag(self, tokenizer: Tokenizer, texts: object) -> list[list[Span]]:
        """A text that is longer than the context is read in windows that overlap."""
        backend, strings, (template, room) = (
            backend_of(tokenizer),
            read_texts(texts),
            self._frame(tokenizer, 1),
        )
        encodings = [backend.encode_with_offsets(text) for text in strings]
        inputs, rows, first = list[EncodedText](), list[int](), template.start
        for index, (ids, _) in enumerate(encodings):
            for window, kept in windows(len(ids), room):
                inputs.append(EncodedText(*template.fill(ids[window])))
                self.require_text(inputs[-1].ids, index)
                rows += (first + row for row in kept)
                first += len(inputs[-1].ids)
        probabilities = softmax((await self.encode(inputs))[rows])
        ends = np.cumsum([len(ids) for ids, _ in encodings], dtype=int)
        return [
            join_spans(text, tokenizer, ids, offsets, each, self.network.labels)
            for text, (ids, offsets), each in zip(
                strings, encodings, np.split(probabilities, ends), strict=False
            )
        ]

    async def _logits(
        self, tokenizer: Tokenizer, query: list[list[int]], texts: object, on_notice: Notify | None
    ) -> Logits:
        """`query` is empty, or holds the ids that are paired with each text."""
        strings, notify = read_texts(texts), notifier(on_notice)
        template, room = self._frame(tokenizer, len(query) + 1)
        lengths, truncated = list[int](), list[int]()

        def encoded() -> Iterator[EncodedText]:
            for index, text in enumerate(strings):
                parts = [*query, encode_start(tokenizer.encode, text, room)]
                if sum(map(len, parts)) > room:
                    truncated.append(index)
                    parts = _longest_first(parts[0], parts[1], room) if query else [parts[0][:room]]
                ids, types = template.fill(*parts)
                self.require_text(ids, index)
                lengths.append(len(ids))
                yield EncodedText(ids, types)

        rows = await self.encode(encoded())
        if truncated:
            notify(truncation_notice(truncated, self.context, "the query with " * len(query)))
        return Logits(rows, sum(lengths))

    def _frame(self, tokenizer: Tokenizer, texts: int) -> tuple[Template, int]:
        """The special tokens around so many texts, and the room that they leave."""
        template = read_template(backend_of(tokenizer).post_processor(), texts)
        if (room := self.context - len(template.fill(*[[]] * texts)[0])) < texts:
            raise ContextError(f"A context of {self.context} has no room for a text. Omit context.")
        return template, room


def _longest_first(first: list[int], second: list[int], room: int) -> list[list[int]]:
    """Truncates a pair as `tokenizers` does: the shorter keeps up to half of the room."""
    shorter = min(len(first), len(second), room // 2)
    kept = room - shorter if len(first) > len(second) else shorter
    return [first[:kept], second[: room - kept]]


async def classifier_model(checkpoint: Checkpoint, spec: ModelSpec) -> Component[Classifier]:
    longest = longest_text(await read_config(checkpoint.folder, "tokenizer_config.json"))
    build = partial(ClassifierNetwork, spec, longest)
    return encoder_component(Config(checkpoint.config), await encoder_tensors(checkpoint), build, Classifier)
