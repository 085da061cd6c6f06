"""Runs a language model: the logits of a prompt, or the tokens that follow it."""

from collections import deque
from collections.abc import AsyncGenerator, Sequence
from time import perf_counter

import numpy as np

from jird.compiler import Backend
from jird.errors import DeviceError
from jird.graph import Array, Last, Sample, Sampling, Slot, Tensor
from jird.layers import Step
from jird.models import LanguageModel
from jird.tasks.context import Context, Graph
from jird.tasks.prompt import Prompt, Row, Token
from jird.weights.tables import Tables

LOGITS_CHUNK = 64
MOST_STEPS = 8  # in one submit
MOST_SUBMITS = 4  # in flight


class Decoder(Context):
    def __init__(
        self, network: LanguageModel, step: Step, backend: Backend, tables: Tables | None = None
    ) -> None:
        super().__init__(network, step, backend, tables)
        self.rate = 0.0  # tokens a second, lately
        self.next_id = Slot((1, 1), np.int32, self.cursor)
        self.settings = Slot(Sampling().pack().shape, np.int32)
        self.counts = Slot((network.vocabulary,), np.int32)
        self.drawn = Slot((step.context,), np.int32)
        self.graphs: dict[tuple[int, bool], Graph] = {}

    def outputs(self) -> Sequence[Tensor]:
        return [self.graph(1).output]

    async def compile(self) -> None:
        for tokens in self.chunks:
            await self.program(self.graph(tokens))
        await self.program(self.graph(1), self.step.context - 1)
        if self.snapshots:
            await self.snapshots.compile()

    def graph(self, tokens: int, sampled: bool = True) -> Graph:
        """A step of up to so many tokens. It ends in the next token, or in the logits of them all."""
        if (tokens, sampled) not in self.graphs:
            ids = self.next_id if tokens == 1 else self.ids(tokens)
            x = self.network(ids, self.step)
            output = self.network.head(Last(x) if sampled and tokens > 1 else x)
            if sampled:
                output = Sample(output, self.settings, self.counts, self.cursor, self.next_id, self.drawn)
            self.graphs[tokens, sampled] = Graph(ids, output)
        return self.graphs[tokens, sampled]

    async def logits(self, prompt: Prompt | Sequence[int], chunk: int = 0) -> Array:
        chunk = min(chunk or LOGITS_CHUNK, self.chunks[-1])
        prompt = Prompt.of(prompt)
        tokens, graph = prompt.tokens(), self.graph(chunk, sampled=False)
        logits = np.empty((len(tokens), self.network.vocabulary), np.float32)
        self.tokens.clear()
        self.position(prompt)
        for start in range(0, len(tokens), chunk):
            rows = logits[start : start + chunk]
            await self.feed(graph, tokens[start : start + chunk])
            rows[:] = (await self._result(self.backend.read(graph.output, 0, rows.size))).reshape(rows.shape)
        await self.backend.check()
        return logits

    async def draw(
        self, prompt: Prompt | Sequence[int], generated: Sequence[int], count: int, sampling: Sampling
    ) -> AsyncGenerator[list[int], None]:
        """Up to `count` more tokens, a few at a time.

        The GPU runs ahead of the reader, unless each step needs the host. Steps that nobody reads write
        past the end of `tokens`, and `seen` tells that the states have gone too far.
        """
        prompt = Prompt.of(prompt)
        sequence = [*prompt.tokens(), *generated]
        end = len(sequence) + count
        counts = Sample.count(self.network.vocabulary, prompt.ids, generated) if sampling.penalises else None
        await self._prefill(prompt, sequence, counts, sampling)
        flying = deque([self.backend.read(self.drawn, len(sequence), 1)])
        queued = len(sequence) + 1
        arrivals: deque[tuple[float, int]] = deque(maxlen=2 * MOST_SUBMITS + 1)
        needs_host = any(self.lookups.values())
        while len(sequence) < end:
            if needs_host and not flying:
                await self.feed(self.graph(1), sequence[-1:])
                flying.append(self.backend.read(self.drawn, len(sequence), 1))
            # A fifth of a second of work hides the slowest read-back, and is all that a stop can waste.
            submits = 1 if needs_host else 2 if self.rate < 10 else MOST_SUBMITS
            # Two at a time, so that encoding them does not hold up the tokens that have come.
            for _ in range(min(submits - len(flying), 2 if arrivals else 1)):
                if queued == end:
                    break
                steps = min(max(round(self.rate / 5 / submits), 1), MOST_STEPS, end - queued)
                self.seen = queued + steps - 1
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

    async def _prefill(
        self, prompt: Prompt, sequence: list[Token], counts: Array | None, sampling: Sampling
    ) -> None:
        self.rewind(sequence)
        self.position(prompt)
        self.backend.write(self.settings, sampling.pack())
        # Should a step fail to run, what is read in its place must not look like a token.
        self.backend.write(self.drawn, np.full(self.drawn.shape, Sample.FAILED))
        if self.snapshots:
            settled = (
                len(prompt.ids) - 1 if prompt.settled is None else min(prompt.settled, len(prompt.ids) - 1)
            )
            if len(self.tokens) < settled:
                await self._read_up_to(sequence[:settled], None)
            if len(self.tokens) == settled == self.seen:
                await self.snapshots.save(self.tokens)
        await self._read_up_to(sequence, counts)

    async def _read_up_to(self, sequence: list[Token], counts: Array | None) -> None:
        while rest := sequence[len(self.tokens) :]:
            least = max(len(rest), 2 if isinstance(rest[0], Row) else 1)  # a step of one token takes only ids
            chunk = next((size for size in self.chunks if size >= least), self.chunks[-1])
            # The chunks before the last draw tokens too, and count them.
            if counts is not None and len(rest) <= chunk:
                self.backend.write(self.counts, counts)
            await self.feed(self.graph(chunk), rest[:chunk])
            if len(rest) > chunk:
                await self._result(self.backend.read(self.cursor, 0, 1))
