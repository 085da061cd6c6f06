"""Runs a language model over token ids, and remembers which ones its KV cache holds."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Sequence
from typing import NamedTuple

import numpy as np

from jird.compiler import Backend, Program
from jird.errors import DeviceError, RequestError
from jird.graph import Array, Cursor, Last, Sample, Sampling, Slot, Tensor
from jird.layers import Step
from jird.models import LanguageModel

SHORT_CHUNK = 16  # a follow-up turn is often this short, and is better off without the large tiles
LOGITS_CHUNK = 64
MOST_STEPS = 8  # in one submit
MOST_SUBMITS = 4  # in flight


class Graph(NamedTuple):
    ids: Slot
    output: Tensor


class Decoder:
    """Only the holder of `lock` may use it."""

    def __init__(self, network: LanguageModel, step: Step, backend: Backend) -> None:
        self.network, self.step, self.backend = network, step, backend
        self.lock = asyncio.Lock()
        self.closed = False
        self.tokens: list[int] = []  # those whose keys and values are in the cache
        self.rate = 0.0  # tokens a second, lately

        self.cursor = Cursor()
        self.next_id = Slot((1, 1), np.int32, self.cursor)
        self.settings = Slot(Sampling().pack().shape, np.int32)
        self.counts = Slot((network.vocabulary,), np.int32)
        self.drawn = Slot((step.context,), np.int32)
        self.chunks = sorted({1, min(SHORT_CHUNK, backend.tuning.chunk), backend.tuning.chunk})
        self.graphs: dict[tuple[int, bool], Graph] = {}
        self.programs: dict[Graph, Program] = {}

    def graph(self, tokens: int, sampled: bool = True) -> Graph:
        """A step of up to so many tokens. It ends in the next token, or in the logits of them all."""
        if (tokens, sampled) not in self.graphs:
            ids = self.next_id if tokens == 1 else Slot((1, tokens), np.int32, self.cursor)
            x = self.network(ids, self.step)
            output = self.network.head(Last(x) if sampled and tokens > 1 else x)
            if sampled:
                output = Sample(output, self.settings, self.counts, self.cursor, self.next_id, self.drawn)
            self.graphs[tokens, sampled] = Graph(ids, output)
        return self.graphs[tokens, sampled]

    async def program(self, graph: Graph) -> Program:
        self._require_open()
        if graph not in self.programs:
            self.programs[graph] = await self.backend.compile([graph.output])
            await self.backend.check()
        return self.programs[graph]

    def rewind(self, tokens: Sequence[int]) -> int:
        """Keeps the start of the cache that `tokens` share, short of their last. Returns its length."""
        shared = 0
        for cached, token in zip(self.tokens, tokens[:-1], strict=False):
            if cached != token:
                break
            shared += 1
        del self.tokens[shared:]
        return shared

    async def logits(self, tokens: Sequence[int], chunk: int = LOGITS_CHUNK) -> Array:
        graph, width = self.graph(chunk, sampled=False), self.network.vocabulary
        logits = np.empty((len(tokens), width), np.float32)
        self.tokens.clear()
        for start in range(0, len(tokens), chunk):
            rows = logits[start : start + chunk]
            await self._feed(graph, tokens[start : start + chunk])
            rows[:] = (await self._result(self.backend.read(graph.output, 0, rows.size))).reshape(rows.shape)
        await self.backend.check()
        return logits

    async def draw(
        self, prompt: Sequence[int], generated: Sequence[int], count: int, sampling: Sampling
    ) -> AsyncGenerator[list[int], None]:
        """Up to `count` more tokens, a few at a time.

        The GPU runs ahead of the reader. Steps that nobody reads write only past the end of `tokens`, and
        so leave no trace.
        """
        sequence = [*prompt, *generated]
        end = len(sequence) + count
        decode = await self.program(self.graph(1))
        await self._prefill(sequence, Sample.count(self.network.vocabulary, prompt, generated), sampling)
        flying = deque([self.backend.read(self.drawn, len(sequence), 1)])
        queued = len(sequence) + 1
        arrivals: deque[tuple[float, int]] = deque(maxlen=2 * MOST_SUBMITS + 1)
        while len(sequence) < end:
            # A fifth of a second of work hides the slowest read-back, and is all that a stop can waste.
            submits = 2 if self.rate < 10 else MOST_SUBMITS
            while queued < end and len(flying) < submits:
                steps = min(max(round(self.rate / 5 / submits), 1), MOST_STEPS, end - queued)
                await decode(steps)
                flying.append(self.backend.read(self.drawn, queued, steps))
                queued += steps
            tokens: list[int] = (await self._result(flying.popleft())).tolist()
            if Sample.FAILED in tokens:
                self.tokens.clear()
                await self.backend.check()
                raise DeviceError(
                    "The model's logits are not finite. Its weights are damaged, or need a wider dtype."
                )
            sequence += tokens
            self.tokens += sequence[len(self.tokens) : -1]
            arrivals.append((time.perf_counter(), len(sequence)))
            if len(arrivals) > 2:
                self.rate = (len(sequence) - arrivals[0][1]) / max(arrivals[-1][0] - arrivals[0][0], 1e-3)
            yield tokens
            self._require_open()

    async def _prefill(self, sequence: list[int], counts: Array, sampling: Sampling) -> None:
        self.rewind(sequence)
        self.backend.write(self.settings, sampling.pack())
        # Should a step fail to run, what is read in its place must not look like a token.
        self.backend.write(self.drawn, np.full(self.drawn.shape, Sample.FAILED))
        while rest := sequence[len(self.tokens) :]:
            chunk = next((size for size in self.chunks if size >= len(rest)), self.chunks[-1])
            # Every chunk ends in a draw, which counts its token. Only the last chunk's is meant.
            self.backend.write(self.counts, counts)
            await self._feed(self.graph(chunk), rest[:chunk])
            if len(rest) > chunk:
                await self._result(self.backend.read(self.cursor, 0, 1))

    async def _feed(self, graph: Graph, tokens: Sequence[int]) -> None:
        run = await self.program(graph)
        self.backend.write(graph.ids, np.array(tokens))
        self.backend.write(self.cursor, np.array([len(self.tokens), len(tokens)]))
        await run(1)
        self.tokens += tokens

    async def _result(self, read: Awaitable[Array]) -> Array:
        try:
            return await read
        finally:
            self._require_open()

    def _require_open(self) -> None:
        if self.closed:
            raise RequestError("This model is closed. Load it again to use it.")

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.programs.clear()
            self.backend.close()
