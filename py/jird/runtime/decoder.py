"""A language model's runner: the logits of a prompt, or the tokens that follow it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager

import numpy as np

from jird.errors import ContextError
from jird.graph import Array, Sampling
from jird.layers import Step
from jird.models import LanguageModel
from jird.runtime.causal import CausalRunner
from jird.runtime.decoding import Decoding
from jird.runtime.kv_cache import CacheFull, SequenceState
from jird.runtime.logits_processor import LogitsProcessor
from jird.runtime.pace import Pace
from jird.runtime.prompt import Prompt
from jird.runtime.scheduler import Scheduler
from jird.weights.tables import Tables

LOGITS_CHUNK = 64


class Decoder(CausalRunner):
    """`generate` shares the device among its callers. The other methods are for use within `execute`."""

    def __init__(self, network: LanguageModel, step: Step, tables: Tables | None = None) -> None:
        super().__init__(network, step, tables)
        self.pace = Pace()
        self._serving: tuple[Scheduler, asyncio.Task[None]] | None = None

    @property
    def is_decoding(self) -> bool:
        return bool(self._serving and self._serving[0].decodings)

    async def generate(self, *decodings: Decoding) -> None:
        """Runs decodings together with any others. Cancelling this call aborts only these."""
        self.require_open()
        if not self._serving or self._serving[1].get_loop() is not asyncio.get_running_loop():
            scheduler = Scheduler(self, self.pace)
            self._serving = scheduler, asyncio.create_task(self._serve(scheduler))
        for decoding in decodings:
            self._serving[0].add(decoding)
        try:
            for decoding in decodings:
                await decoding.done
        finally:
            for decoding in decodings:
                decoding.abort()

    async def decode(
        self,
        prompt: Prompt | Sequence[int],
        generated: Sequence[int],
        count: int,
        sampling: Sampling,
        processor: LogitsProcessor | None = None,
    ) -> AsyncGenerator[list[int], None]:
        """Up to `count` more tokens of one sequence, a few at a time, with the device to itself."""
        if count <= 0:
            return
        decoding = Decoding(
            Prompt.of(prompt), generated, count, sampling, processor or LogitsProcessor(), self.lora
        )
        scheduler, seen = Scheduler(self, self.pace), len(decoding.tokens)
        scheduler.add(decoding)
        try:
            while not decoding.done.done():
                await scheduler.step()
                if new := [int(token) for token in decoding.tokens[seen:]]:
                    seen += len(new)
                    yield new
            await decoding.done
        finally:
            scheduler.suspend()

    async def logits(self, prompt: Prompt | Sequence[int], chunk: int = 0) -> Array:
        chunk = min(chunk or LOGITS_CHUNK, self.chunks[-1])
        prompt = Prompt.of(prompt)
        logits = np.empty((len(prompt.ids), self.network.vocabulary), np.float32)
        async with self.sequence(prompt, reused=0) as sequence:
            while (start := sequence.length) < len(logits):
                end, bidirectional = prompt.run_at(start, start + chunk)
                rows, graph = logits[start:end], self.graph(chunk, self.lora, sampled=False)
                if bidirectional:
                    graph = self.bidirectional_graph(len(rows), self.lora, sampled=False)
                await self.forward(graph, sequence, len(rows), prompt)
                rows[:] = (await self.wait(self.backend.read(graph.output, 0, rows.size))).reshape(rows.shape)
            await self.backend.check()
        return logits

    @asynccontextmanager
    async def sequence(self, prompt: Prompt, reused: int) -> AsyncIterator[SequenceState]:
        """A running sequence for `forward`, which starts after up to `reused` tokens that are cached."""
        tokens = prompt.tokens()
        source, cached, _ = self.cache.match(tokens[: reused + 1], self.lora)
        try:
            sequence = await self.cache.fork(source, cached, tokens, self.lora)
        except CacheFull:
            most = self.cache.rows.most
            raise ContextError(f"Memory holds {most:,} tokens, not {len(tokens):,}. Give fewer.") from None
        try:
            yield sequence
        finally:
            self.cache.release(sequence)

    async def _serve(self, scheduler: Scheduler) -> None:
        async def work() -> None:
            """Ends when there is nothing to do, or when other work waits for the device."""
            self.unload_loras()
            try:
                await scheduler.step()
                while scheduler.decodings and not self.waiting:
                    await scheduler.step()
                await scheduler.drain()
            finally:
                scheduler.suspend()

        try:
            while scheduler.decodings:
                try:
                    await self.execute(work, progress=lambda: scheduler.delivered)
                except Exception as error:
                    for decoding in list(scheduler.decodings):
                        scheduler.finish(decoding, error)
        finally:
            if self._serving and self._serving[0] is scheduler:
                self._serving = None
            for decoding in scheduler.decodings:  # the event loop is ending
                decoding.abort()
