"""Several steps of a beam search for one read-back.

The device guesses which beams the search will keep, and steps those. The search still chooses for itself,
and finds its steps here for as long as the guess holds.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np

from jird.errors import DeviceError
from jird.graph import Sample, Sampling, SelectBeams
from jird.graph.beams import MAX_STOP_IDS
from jird.graph.sampling import MAX_STEPS
from jird.runtime.batch import DecodeBatch, Sampled
from jird.runtime.causal import StepGraph
from jird.runtime.decoder import Decoder
from jird.runtime.kv_cache import CacheFull, SequenceState
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt, Tokens


@dataclass
class BeamLookahead:
    decoder: Decoder
    prompt: Prompt
    lora: Lora | None
    sampling: Sampling  # with an alternative for each beam and each stop token, or more
    stop_ids: Collection[int]

    likeliest: dict[Tokens, Sequence[tuple[int, float]]] = field(default_factory=dict)  # after each beam

    async def run(self, scores: Mapping[Tokens, float], steps: int) -> list[SequenceState]:
        """Fills `likeliest`, from these beams on. Returns the last beams' sequences, or none if it cannot.

        It has the device to itself, so it leaves a search that has company to the scheduler.
        """
        decoder = self.decoder
        able = decoder.backend.on_gpu and not decoder.cache.stateful and not decoder.graph(1).lookups
        fits = 1 < len(scores) <= decoder.pace.batch and len(self.stop_ids) <= MAX_STOP_IDS
        if not (able and fits) or decoder.is_decoding:
            return []
        with suppress(CacheFull):
            return await decoder.execute(lambda: self._run(scores, min(steps, MAX_STEPS)))
        return []

    async def _run(self, scores: Mapping[Tokens, float], steps: int) -> list[SequenceState]:
        decoder, cache, prompt = self.decoder, self.decoder.cache, self.prompt.tokens()
        batch = decoder.batch(len(scores))
        graph = decoder.beam_graph(batch, self.lora)
        try:
            decoder.upload(self.lora)
            await decoder.program(graph.outputs)
        except DeviceError:
            if decoder.backend.lost:
                raise
            decoder.pace.batch = batch.size // 2
            return []
        with ExitStack() as stack:
            sequences = []
            for beam in scores:
                tokens = [*prompt, *beam]
                source, cached, _ = cache.match(tokens, self.lora)
                if cached < len(tokens) - 1:
                    return []
                sequences.append(sequence := await cache.fork(source, cached, tokens, self.lora))
                sequence.transient, sequence.sound = True, False
                stack.callback(cache.release, sequence)
                await cache.reserve(sequence, cached + steps)
            found = await self._step(batch, graph, sequences, list(scores.values()), steps)
            if not all(place and Sample.FAILED not in [each.token for each in place] for place in found):
                return []  # The scheduler will meet the same fault, and name it.
            self._follow(list(scores), sequences, list(zip(*filter(None, found), strict=True)))
            return sequences

    async def _step(
        self,
        batch: DecodeBatch,
        graph: StepGraph,
        beams: list[SequenceState],
        scores: list[float],
        steps: int,
    ) -> list[list[Sampled] | None]:
        decoder, backend, start = self.decoder, self.decoder.backend, beams[0].length
        select = graph.output
        assert isinstance(select, SelectBeams)
        program = await decoder.program(graph.outputs)
        decoder.fill_rope(self.prompt, start + steps)
        await decoder.write_tokens(graph, [beam.tokens[-1] for beam in beams])
        decoder.place(batch, graph, [(beam, start) for beam in beams])
        batch.set_sampling(backend, [self.sampling] * len(beams))
        margins = [score - scores[0] for score in scores]  # which f32 holds better than the scores
        backend.write(select.state, select.pack(len(self.prompt.ids), self.stop_ids, margins))
        for _ in range(steps):  # one by one, so that the GPU starts while the rest are encoded
            await program(1, start + steps)
        alternatives, positions = self.sampling.alternatives, range(start + 1, start + 1 + steps)
        results = await decoder.wait(batch.read(backend, alternatives))
        return [batch.sampled(results, index, positions, alternatives) for index in range(len(beams))]

    def _follow(
        self, beams: list[Tokens], sequences: list[SequenceState], steps: list[Sequence[Sampled]]
    ) -> None:
        """Does to the beams and their page tables what the device has done, up to its last choice."""
        shared, length = len(self.prompt.ids), sequences[0].length
        tables = np.array([sequence.rows[: length + len(steps)] for sequence in sequences])
        self.likeliest.clear()
        for step in steps:
            self.likeliest |= {beam: each.logprobs[1:] for beam, each in zip(beams, step, strict=True)}
            length += 1
            if step is not steps[-1]:
                chosen = [(token, int(parent)) for token, parent in (each.logprobs[0] for each in step)]
                beams = [(*beams[parent], token) for token, parent in chosen]
                tables[:, shared:length] = tables[[parent for _, parent in chosen], shared:length]
        for sequence, beam, rows in zip(sequences, beams, tables, strict=True):
            sequence.tokens[shared:] = beam
            sequence.length, sequence.rows, sequence.sound = length, rows, True
