"""Runs an encoder on any number of texts, in batches that are packed end to end."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from jird.errors import RequestError
from jird.graph import Array, Tensor
from jird.layers.packed import EncodedText, PackedStep, PackedTexts
from jird.loading.component import Component, Runner
from jird.models import ModelSpec
from jird.runtime.runner import ModelRunner
from jird.together import together
from jird.weights import Checkpoint, Config, TensorInfo, Weights

SMALL_BATCH = 256  # tokens, in the program that a load compiles
LARGE_BATCH = 4096  # the most tokens, unless one text has more
BATCH_VALUES = 3 << 19  # a batch's tokens times the model's width, which bounds its memory and its time
TOKENS_PER_TEXT = 4  # a batch has room for one text for every so many tokens
OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # of a LayerNorm's tensors, in the first BERTs


class EncoderNetwork(ABC):
    """A transformer and what follows it.

    The transformer is any network with `vocabulary`, `width`, `max_context` and `last_hidden_state`.
    """

    notices: Sequence[str] = ()

    def __init__(self, spec: ModelSpec, config: Config, weights: Weights, longest: int | None) -> None:
        self.body = spec.network_class()(config, weights)
        self.vocabulary: int = self.body.vocabulary
        self.max_context: int = min(self.body.max_context, longest or self.body.max_context)

    @abstractmethod
    def __call__(self, step: PackedStep) -> Tensor:
        """A row for each text, or for each token."""


Network = TypeVar("Network", bound=EncoderNetwork)


class Graph(NamedTuple):
    step: PackedStep
    output: Tensor


class EncoderRunner(ModelRunner, Generic[Network]):
    def __init__(self, network: Network, context: int) -> None:
        super().__init__()
        self.network, self.context = network, context
        self.graphs: dict[int, Graph] = {}

    def required_graphs(self) -> list[Sequence[Tensor]]:
        return [[self._graph(SMALL_BATCH).output]]

    async def encode(self, texts: Iterable[EncodedText]) -> Array:
        """The rows of all the texts, in order. Each batch is tokenized while the GPU runs the one before."""
        self.require_open()
        batches, width = self._batches(texts), self._graph(SMALL_BATCH).output.width

        async def next_batch() -> PackedTexts | None:
            return next(batches, None)

        parts, batch = [np.empty((0, width), np.float32)], await next_batch()
        while batch:
            rows, batch = await together(self.execute(partial(self._run, batch)), next_batch())
            parts.append(rows)
        return np.concatenate(parts)

    def require_text(self, ids: Sequence[int], index: int) -> None:
        if not ids or max(ids) >= self.network.vocabulary:
            cause = "has a token that the model lacks" if ids else "is empty"
            raise RequestError(f"texts[{index}] {cause}, so the model cannot read it. Remove it.")

    @property
    def _batch_tokens(self) -> int:
        """A slow back end has short prefill chunks, and gets small batches too."""
        most = min(LARGE_BATCH, 8 * self.backend.tuning.chunk, BATCH_VALUES // self.network.body.width)
        return max(int(most) // SMALL_BATCH, 1) * SMALL_BATCH

    def _batches(self, texts: Iterable[EncodedText]) -> Iterator[PackedTexts]:
        batch, tokens, most = list[EncodedText](), 0, self._batch_tokens
        for text in texts:
            if batch and (tokens + len(text.ids) > most or len(batch) == most // TOKENS_PER_TEXT):
                yield PackedTexts(batch)
                batch, tokens = [], 0
            batch.append(text)
            tokens += len(text.ids)
        if batch:
            yield PackedTexts(batch)

    def _graph(self, needed: int) -> Graph:
        """The smallest of three sizes that has room. The spare part of a graph costs memory, but no work."""
        tokens = SMALL_BATCH
        if needed > tokens:
            tokens = self._batch_tokens if needed <= self._batch_tokens else self.context
        if tokens not in self.graphs:
            step = PackedStep(self.context, tokens, tokens // TOKENS_PER_TEXT)
            self.graphs[tokens] = Graph(step, self.network(step))
        return self.graphs[tokens]

    async def _run(self, batch: PackedTexts) -> Array:
        tokens, texts = len(batch.ids), len(batch.lengths)
        step, output = self._graph(max(tokens, texts * TOKENS_PER_TEXT))
        await self.run([output], {slot: values(batch) for slot, values in step.inputs.items()})
        rows = tokens if output.cursor is step.token_cursor else texts
        return (await self.result(output, rows * output.width)).reshape(rows, -1)


async def encoder_tensors(checkpoint: Checkpoint) -> dict[str, TensorInfo]:
    return {
        re.sub(r"(?<=LayerNorm\.)(gamma|beta)$", lambda old: OLD_NAMES[old[0]], name): stored
        for name, stored in (await checkpoint.tensors()).items()
    }


def encoder_component(
    config: Config,
    tensors: dict[str, TensorInfo],
    build: Callable[[Config, Weights], EncoderNetwork],
    runner: Callable[[Any, int], Runner],
) -> Component[Runner]:
    return Component(
        config,
        tensors,
        build,
        trace=lambda network, step: [network(PackedStep(1, 1, 1))],
        runner=lambda network, step, tables: runner(network, step.context),
        dtypes=("f16", "q8", "q4"),
    )
