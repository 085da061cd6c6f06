"""Looks inside a language model.

The model's graph runs with more of its values kept: each layer's output, and the queries. The kernels never
hold a whole attention matrix, so the host computes it from the queries and the cached keys.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jird.errors import ContextError, RequestError
from jird.graph import Array, Attention, Cache, Cursor, Slot, Tensor, in_order
from jird.graph.sampling import log_softmax, top_k
from jird.runtime.causal import StepGraph
from jird.runtime.decoder import Decoder
from jird.runtime.kv_cache import SequenceState
from jird.runtime.lora import Lora, adapt
from jird.runtime.prompt import Prompt
from jird.text import Tokenizer
from jird.text.tokenizer.tokenizer import token_bytes
from jird.together import together

CHUNK = 32  # tokens in a step
MAX_BYTES = 256_000_000  # of the hidden states and the attention in one result
MAX_CANDIDATES = 1000


@dataclass(frozen=True)
class Candidate:
    id: int
    text: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    candidates: list[Candidate]  # the likeliest first
    entropy: float  # in nats
    actual: float | None  # the probability that it gave to the token that does follow, if one does


@dataclass(frozen=True, eq=False)
class Inspection:
    """The result of `inspect`. All but `token_ids` and `tokens` have a row for each token from `start` on."""

    token_ids: list[int]
    tokens: list[str]
    start: int
    predictions: list[Prediction]  # of the token after each
    hidden_states: Array  # [1 + layers, rows, width]: the embeddings, then what leaves each layer
    attention: list[Array | None]  # for each layer that has any, [heads, rows, tokens]


class _Probes(NamedTuple):
    body: StepGraph
    states: list[Tensor]
    attention: dict[int, Attention]  # by layer
    head: StepGraph  # from hidden states, which are its input, to logits


class Inspector:
    def __init__(self, decoder: Decoder, tokenizer: Tokenizer) -> None:
        self.decoder, self.tokenizer = decoder, tokenizer
        self._probes: dict[tuple[Lora | None, int], _Probes] = {}

    async def inspect(self, prompt: Prompt, top: int, start: int) -> Inspection:
        ids, context = list(prompt.ids), self.decoder.step.context
        if not ids:
            raise RequestError("There is nothing to inspect. Give some text.")
        if prompt.bidirectional:
            raise RequestError(
                "This model's images attend both ways, which `inspect` cannot show. Omit them."
            )
        if len(ids) > context:
            raise ContextError(f"{len(ids):,} tokens do not fit in a context of {context:,}. Give fewer.")
        _require_whole("top", top, 1, MAX_CANDIDATES)
        _require_whole("start", start, -len(ids), len(ids) - 1)
        start %= len(ids)

        async def work() -> Inspection:
            states, attention = await self._run(prompt, start)
            predictions = await self._predict(states[-1], top, ids[start + 1 :])
            return Inspection(ids, self._texts(ids), start, predictions, states, attention)

        return await self.decoder.execute(work)

    async def lens(self, hidden_states: Any, top: int) -> list[Prediction]:
        _require_whole("top", top, 1, MAX_CANDIDATES)
        width = self.decoder.network.width
        try:
            rows = np.array(hidden_states, np.float32)
        except (TypeError, ValueError):
            rows = np.empty(0, np.float32)
        if rows.shape[1:] != (width,) or not np.isfinite(rows).all():
            raise RequestError(
                f"The hidden states must be rows of {width} finite numbers, as `inspect` gives."
            )
        return await self.decoder.execute(lambda: self._predict(rows, top))

    def probes(self) -> _Probes:
        """The graphs that keep inner values. An adapter changes the network, and a new device the chunk."""
        decoder = self.decoder
        key = lora, chunk = decoder.lora, min(CHUNK, decoder.chunks[-1])
        if key not in self._probes:
            network = adapt(decoder.network, lora)
            self._probes.clear()  # or each adapter that was ever attached would stay in memory
            states = list(network.hidden_states(ids := decoder.ids(chunk), decoder.step))
            layer, attention = -1, {}
            for node in in_order(states):
                layer += node in states
                if isinstance(node, Attention):
                    attention[layer] = node
            body = StepGraph(ids, (states[-1], *states[:-1], *(node.q for node in attention.values())))
            rows = Slot((1, chunk, network.width), np.float32, Cursor())
            self._probes[key] = _Probes(body, states, attention, StepGraph(rows, (network.head(rows),)))
        return self._probes[key]

    async def _run(self, prompt: Prompt, start: int) -> tuple[Array, list[Array | None]]:
        decoder, tokens, (body, layers, nodes, _) = self.decoder, prompt.ids, self.probes()
        rows, chunk = len(tokens) - start, body.ids.width
        heads = sum(node.heads for node in nodes.values())
        if (nbytes := 4 * rows * (len(layers) * body.output.width + heads * len(tokens))) > MAX_BYTES:
            raise RequestError(
                f"Inspecting {rows:,} tokens would take {nbytes // 10**6:,} MB, and the limit is "
                f"{MAX_BYTES // 10**6} MB. Give fewer, or a later start."
            )
        states = np.empty((len(layers), rows, body.output.width), np.float32)
        attention = {layer: np.zeros((node.heads, rows, len(tokens)), "f4") for layer, node in nodes.items()}

        async with decoder.sequence(prompt, reused=start) as sequence:
            while sequence.length < start:
                await decoder.forward(body, sequence, min(chunk, start - sequence.length), prompt)
                await self._read(body.output, 1)
            for first in range(start, len(tokens), chunk):
                end = min(first + chunk, len(tokens))
                part, count = slice(first - start, end - start), end - first
                await decoder.forward(body, sequence, count, prompt)
                states[:, part] = await together(*(self._read(x, count) for x in layers))
                # A window's keys are read after each step, as the next one overwrites some.
                queries = await together(*(self._read(node.q, count) for node in nodes.values()))
                keys = await together(*(self._keys(node, sequence) for node in nodes.values()))
                await decoder.backend.check()
                for (layer, node), q, k in zip(nodes.items(), queries, keys, strict=True):
                    reach, probabilities = node.probabilities(q, k, first, end)
                    attention[layer][:, part, reach] = probabilities.reshape(node.heads, count, -1)
        return states, [attention.get(layer) for layer in range(len(layers) - 1)]

    async def _predict(self, states: Array, top: int, following: Sequence[int] = ()) -> list[Prediction]:
        decoder, head = self.decoder, self.probes().head
        chunk = head.ids.shape[1]
        predictions: list[Prediction] = []
        assert head.ids.cursor
        decoder.upload(decoder.lora)
        for first in range(0, len(states), chunk):
            rows = states[first : first + chunk]
            await decoder.run(head.outputs, {head.ids: rows, head.ids.cursor: np.array([0, len(rows)])})
            logits = await decoder.result(head.output, len(rows) * head.output.width)
            for index, row in enumerate(logits.reshape(len(rows), -1), first):
                predictions.append(self._prediction(row, top, following[index : index + 1]))
        return predictions

    def _prediction(self, logits: Array, top: int, following: Sequence[int]) -> Prediction:
        logprobs = log_softmax(logits)
        probabilities, ids = np.exp(logprobs), top_k(logprobs, top)
        candidates = list(map(Candidate, ids, self._texts(ids), probabilities[ids].tolist()))
        actual = math.exp(logprobs[following[0]]) if following else None
        return Prediction(candidates, -float(np.sum(probabilities * logprobs)), actual)

    async def _read(self, tensor: Tensor, rows: int) -> Array:
        """The first rows of a tensor, as far as it has them."""
        _, most, width = tensor.shape
        values = await self.decoder.wait(self.decoder.backend.read(tensor, 0, min(rows, most) * width))
        return values.reshape(-1, width)

    async def _keys(self, node: Attention, sequence: SequenceState) -> Array:
        cache = node.k.home
        assert isinstance(cache, Cache)
        return await self.decoder.wait(self.decoder.cache.read(cache, sequence))

    def _texts(self, ids: list[int]) -> list[str]:
        return [data.decode(errors="backslashreplace") for data in token_bytes(self.tokenizer, ids)]


def _require_whole(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise RequestError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r:.60}.")
