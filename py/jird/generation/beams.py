"""Beam search. The beams are forks of one sequence and step together."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jird.generation.logprobs import make_logprob
from jird.generation.options import Request
from jird.graph import Sampler, Sampling
from jird.graph.sampling import MAX_ALTERNATIVES, log_softmax, penalise, top_k
from jird.results import Logprob
from jird.runtime.batch import Sampled
from jird.runtime.beam_lookahead import BeamLookahead
from jird.runtime.decoder import Decoder
from jird.runtime.decoding import Decoding
from jird.runtime.kv_cache import SequenceState
from jird.runtime.logits_processor import LogitsProcessor
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt
from jird.text import Tokenizer


class Beam(NamedTuple):
    score: float
    tokens: tuple[int, ...] = ()
    logprobs: tuple[Logprob, ...] = ()
    parent: SequenceState | None = None  # that has read all its tokens but the last


class Candidate(NamedTuple):
    score: float
    token: int
    logprob: float
    beam: Beam
    step: "BeamStep"


@dataclass(eq=False)
class BeamStep(LogitsProcessor):
    """What one beam's step gives."""

    likeliest: Sequence[tuple[int, float]] = ()
    sequence: SequenceState | None = None

    async def accept(self, sampled: Sampled) -> None:
        self.likeliest = sampled.logprobs[1:]


@dataclass
class BeamSearch:
    decoder: Decoder
    prompt: Prompt
    request: Request
    lora: Lora | None
    tokenizer: Tokenizer
    stop_ids: Collection[int]

    cached: int = 0
    first_token_at: float = 0.0
    out_of_memory: bool = False

    def __post_init__(self) -> None:
        request = self.request
        # Of each beam. Enough of them must go on, and any number may complete a stop string.
        stops = len(self.stop_ids)
        self._candidates = request.beams * max(2, 1 + stops) if request.stop else request.beams + stops
        # A penalty or a bias can lift any token, so the likeliest ones are then not enough.
        self._whole = bool(request.bias) or request.sampling.penalises or self._candidates > MAX_ALTERNATIVES
        self._sampling = Sampling(
            alternatives=max(0 if self._whole else self._candidates, request.logprobs or 0)
        )
        self._lookahead = BeamLookahead(self.decoder, self.prompt, self.lora, self._sampling, self.stop_ids)
        self._held: list[SequenceState] = []  # in the KV cache, for the next step to fork from

    async def run(self, limit: int) -> list[Beam]:
        """The best replies, best first, as transformers finds them with `early_stopping=False`."""
        width, beams, finished = self.request.beams, [Beam(0.0)], list[Beam]()
        try:
            for length in range(1, limit + 1):
                candidates = await self._expand(beams, 1 + limit - length)
                if self.out_of_memory:
                    break
                beams, scale = [], length**self.request.length_penalty
                for rank, candidate in enumerate(sorted(candidates, key=lambda each: -each.score)):
                    if len(beams) == width:
                        break
                    longer = self._extend(candidate)
                    if not (length == limit or self._has_ended(longer.tokens)):
                        beams.append(longer)
                    elif rank < width:
                        finished.append(longer._replace(score=longer.score / scale))
                finished = sorted(finished, key=lambda beam: -beam.score)[:width]
                if not beams or (len(finished) == width and beams[0].score / scale <= finished[-1].score):
                    break
        finally:
            self._hold([])
        return finished or beams

    async def _expand(self, beams: list[Beam], steps_left: int) -> list[Candidate]:
        steps = await self._look_ahead(beams, steps_left) or await self._step(beams)
        return [
            Candidate(beam.score + score, token, logprob, beam, step)
            for beam, step in zip(beams, steps, strict=True)
            for token, logprob, score in self._scored(beam, step)
        ]

    async def _look_ahead(self, beams: list[Beam], steps_left: int) -> list[BeamStep]:
        """The beams' steps, if the device has taken them ahead of the search or can do so now."""
        scores, known = {beam.tokens: beam.score for beam in beams}, self._lookahead.likeliest
        if not scores.keys() <= known.keys():
            if self._whole or not (sequences := await self._lookahead.run(scores, steps_left)):
                return []
            self._hold(sequences)
        return [BeamStep(likeliest=known[beam.tokens]) for beam in beams]

    async def _step(self, beams: list[Beam]) -> list[BeamStep]:
        steps = [BeamStep(keeps_logits=self._whole) for _ in beams]
        decodings = [
            Decoding(self.prompt, beam.tokens, 1, self._sampling, step, self.lora, self.request.report)
            for beam, step in zip(beams, steps, strict=True)
        ]
        for decoding, beam in zip(decodings, beams, strict=True):
            decoding.beam, decoding.parent = bool(beam.tokens), beam.parent
        try:
            await self.decoder.generate(*decodings)
        finally:
            self._hold([each.sequence for each in decodings if each.sequence])
        if not self.first_token_at:
            self.cached, self.first_token_at = decodings[0].cached or 0, time.perf_counter()
        self.out_of_memory = any(each.out_of_memory for each in decodings)
        for step, decoding in zip(steps, decodings, strict=True):
            step.sequence = decoding.sequence
        return steps

    def _scored(self, beam: Beam, step: BeamStep) -> list[tuple[int, float, float]]:
        """A beam's best tokens, each with its log-probability and its score."""
        if step.logits is None:
            return [(token, logprob, logprob) for token, logprob in step.likeliest[: self._candidates]]
        request, logprobs = self.request, log_softmax(step.logits)
        scores = penalise(
            logprobs, Sampler.token_counts(len(logprobs), self.prompt.ids, beam.tokens), request.sampling
        )
        scores[list(request.bias)] += list(request.bias.values())
        return [
            (token, float(logprobs[token]), float(scores[token])) for token in top_k(scores, self._candidates)
        ]

    def _extend(self, candidate: Candidate) -> Beam:
        score, token, logprob, beam, step = candidate
        described = beam.logprobs
        if (count := self.request.logprobs) is not None:
            described += (make_logprob(self.tokenizer, [(token, logprob), *step.likeliest[:count]]),)
        return Beam(score, (*beam.tokens, token), described, step.sequence)

    def _has_ended(self, tokens: tuple[int, ...]) -> bool:
        stops = self.request.stop
        text = self.tokenizer.decode(tokens, skip_special_tokens=True) if stops else ""
        return tokens[-1] in self.stop_ids or any(stop in text for stop in stops)

    def _hold(self, sequences: list[SequenceState]) -> None:
        self.decoder.cache.discard(*self._held)
        self._held = sequences
