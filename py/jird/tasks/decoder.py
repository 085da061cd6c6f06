"""Runs a language model over token ids, and remembers which ones its KV cache holds."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from jird.compiler import Backend, Program, Tuning
from jird.errors import DeviceError, RequestError
from jird.graph import Array, Attention, Cursor, Last, Linear, Sample, Sampling, Slot, Tensor, in_order
from jird.layers import Step
from jird.models import LanguageModel

T = TypeVar("T")

SHORT_CHUNK = 16  # a follow-up turn is often this short, and is better off without the large tiles
LOGITS_CHUNK = 64
MOST_STEPS = 8  # in one submit
MOST_SUBMITS = 4  # in flight


class Graph(NamedTuple):
    ids: Slot
    output: Tensor


def _chunk(output: Tensor, tuning: Tuning) -> int:
    """The tokens in a step of prefill: no dispatch may take too long, nor the step ten times that."""
    nodes = [node for node in in_order([output]) if node.cursor]
    linears = [2 * node.width * node.x.width for node in nodes if isinstance(node, Linear)]
    attention = [4 * node.width * node.k.shape[1] for node in nodes if isinstance(node, Attention)]
    # Two linears may be one dispatch.
    flops = max(2 * max(linears), max(attention), sum(linears + attention) / 10)
    chunk = tuning.chunk
    while chunk > SHORT_CHUNK and chunk * flops > tuning.dispatch_flops:
        chunk //= 2
    return chunk


class Decoder:
    """Requests take turns with it, through `surviving`."""

    def __init__(
        self,
        network: LanguageModel,
        step: Step,
        backend: Backend,
        reload: "Callable[[Decoder], Awaitable[None]] | None" = None,
    ) -> None:
        self.network, self.step, self.reload = network, step, reload
        # A model may outlive an event loop, and a lock cannot.
        self.locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()
        self.closed = False
        self.stranded = False  # the device was lost, and the model is not yet whole on another
        self.rate = 0.0  # tokens a second, lately

        self.cursor = Cursor()
        self.next_id = Slot((1, 1), np.int32, self.cursor)
        self.settings = Slot(Sampling().pack().shape, np.int32)
        self.counts = Slot((network.vocabulary,), np.int32)
        self.drawn = Slot((step.context,), np.int32)
        self.graphs: dict[tuple[int, bool], Graph] = {}
        self.use(backend)

    def use(self, backend: Backend) -> None:
        """Starts afresh on a back end, which has no weights yet."""
        self.backend = backend
        self.tokens: list[int] = []  # those whose keys and values are in the cache
        self.programs: dict[tuple[Graph, Tuning], Program] = {}
        self.unsplit = replace(backend.tuning, splits=1)
        chunk = _chunk(self.graph(SHORT_CHUNK).output, backend.tuning)
        self.chunks = sorted({1, min(SHORT_CHUNK, chunk), chunk})
        for cache in self.step.caches.values():  # so that too long a context fails before the download
            backend.reserve(cache)

    async def compile(self) -> None:
        """Builds every program that a reply needs."""
        for tokens in self.chunks:
            await self.program(self.graph(tokens))
        await self.program(self.graph(1), self.step.context - 1)

    async def surviving(self, work: Callable[[], Awaitable[T]]) -> T:
        """Takes the lock for some work, and does it again on a new device if it finds this one lost."""
        async with self.locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            self._require_open()
            if not self.stranded:
                try:
                    return await work()
                except DeviceError:
                    self.tokens.clear()
                    if not self.backend.lost:
                        raise
            self._require_open()
            assert self.reload
            self.stranded = True
            self.backend.close()
            try:
                await self.reload(self)
            finally:
                if self.closed:
                    self.backend.close()
            self.stranded = False
            return await work()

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

    def tuning(self, position: int) -> Tuning:
        """For a step of one token. A short context is not worth splitting."""
        tuning = self.backend.tuning
        return self.unsplit if position < tuning.unsplit else tuning

    async def program(self, graph: Graph, position: int = 0) -> Program:
        self._require_open()
        key = graph, self.tuning(position)
        if key not in self.programs:
            self.programs[key] = await self.backend.compile([graph.output], self.tuning(position))
            await self.backend.check()
        return self.programs[key]

    def rewind(self, tokens: Sequence[int]) -> int:
        """Keeps the start of the cache that `tokens` share, short of their last. Returns its length."""
        shared = 0
        for cached, token in zip(self.tokens, tokens[:-1], strict=False):
            if cached != token:
                break
            shared += 1
        del self.tokens[shared:]
        return shared

    async def logits(self, tokens: Sequence[int], chunk: int = 0) -> Array:
        chunk = chunk or min(LOGITS_CHUNK, self.chunks[-1])
        width = self.network.vocabulary
        graph = self.graph(chunk, sampled=False)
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
        counts = Sample.count(self.network.vocabulary, prompt, generated) if sampling.penalises else None
        await self._prefill(sequence, counts, sampling)
        flying = deque([self.backend.read(self.drawn, len(sequence), 1)])
        queued = len(sequence) + 1
        arrivals: deque[tuple[float, int]] = deque(maxlen=2 * MOST_SUBMITS + 1)
        while len(sequence) < end:
            # A fifth of a second of work hides the slowest read-back, and is all that a stop can waste.
            submits = 2 if self.rate < 10 else MOST_SUBMITS
            # Two at a time, so that encoding them does not hold up the tokens that have come.
            for _ in range(min(submits - len(flying), 2 if arrivals else 1)):
                if queued == end:
                    break
                steps = min(max(round(self.rate / 5 / submits), 1), MOST_STEPS, end - queued)
                await (await self.program(self.graph(1), queued))(steps)
                flying.append(self.backend.read(self.drawn, queued, steps))
                queued += steps
            tokens: list[int] = (await self._result(flying.popleft())).tolist()
            # A part of the prefill can fail and still leave a token. A failed step after it leaves none.
            if not arrivals or Sample.FAILED in tokens:
                await self.backend.check()
            if Sample.FAILED in tokens:
                raise DeviceError(
                    "The model's logits are not finite. Its weights are damaged, or need a wider dtype."
                )
            sequence += tokens
            self.tokens += sequence[len(self.tokens) : -1]
            arrivals.append((perf_counter(), len(sequence)))
            if len(arrivals) > 2:
                self.rate = (len(sequence) - arrivals[0][1]) / max(arrivals[-1][0] - arrivals[0][0], 1e-3)
            yield tokens
            self._require_open()

    async def _prefill(self, sequence: list[int], counts: Array | None, sampling: Sampling) -> None:
        self.rewind(sequence)
        self.backend.write(self.settings, sampling.pack())
        # Should a step fail to run, what is read in its place must not look like a token.
        self.backend.write(self.drawn, np.full(self.drawn.shape, Sample.FAILED))
        while rest := sequence[len(self.tokens) :]:
            chunk = next((size for size in self.chunks if size >= len(rest)), self.chunks[-1])
            # The chunks before the last draw tokens too, and count them.
            if counts is not None and len(rest) <= chunk:
                self.backend.write(self.counts, counts)
            await self._feed(self.graph(chunk), rest[:chunk])
            if len(rest) > chunk:
                await self._result(self.backend.read(self.cursor, 0, 1))

    async def _feed(self, graph: Graph, tokens: Sequence[int]) -> None:
        run = await self.program(graph, len(self.tokens) if graph.ids is self.next_id else 0)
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
