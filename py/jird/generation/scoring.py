"""The log-probabilities of given continuations of a prompt. They fork from it, and step together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jird.errors import ContextError
from jird.graph import Array, Sampling
from jird.graph.sampling import log_softmax
from jird.runtime.decoder import Decoder
from jird.runtime.decoding import Decoding
from jird.runtime.logits_processor import LogitsProcessor
from jird.runtime.lora import Lora
from jird.runtime.pace import BATCH_SIZES
from jird.runtime.prompt import Prompt, Tokens

Forks = Mapping[Tokens, Decoding]  # by the tokens that each has read after the prompt


@dataclass
class Scorer:
    decoder: Decoder
    prompt: Prompt
    lora: Lora | None
    keeps_prompt: bool = True  # in the KV cache, for later requests

    async def logprobs(self, continuations: Sequence[Tokens]) -> Array:
        """Of each whole continuation. The prompt's step scores all the first tokens."""
        totals: dict[Tokens, float] = {(): 0.0}  # of every start of a continuation
        root = await self._step(continuations, 0, {}, totals)
        try:
            # A batch at a time, which bounds the forks. Sorted, those that start alike share their steps.
            longer, size = sorted(each for each in continuations if each[1:]), BATCH_SIZES[-1]
            for start in range(0, len(longer), size):
                await self._follow(longer[start : start + size], root, totals)
        finally:
            self._discard(root)
        return np.array([totals[each] for each in continuations])

    async def _follow(self, batch: list[Tokens], root: Forks, totals: dict[Tokens, float]) -> None:
        forks: Forks = {}
        try:
            for read in range(1, max(map(len, batch))):
                parents, forks = forks, await self._step(batch, read, forks or root, totals)
                self._discard(parents)
        finally:
            self._discard(forks)

    async def _step(
        self, continuations: Sequence[Tokens], read: int, parents: Forks, totals: dict[Tokens, float]
    ) -> Forks:
        """Scores the token of each continuation that follows the first `read`."""
        starts = [each[: read + 1] for each in continuations if each[read:]]
        forks = {tokens: self._fork(tokens, parents) for tokens in dict.fromkeys(s[:-1] for s in starts)}
        try:
            await self.decoder.generate(*forks.values())
            for tokens, fork in forks.items():
                if fork.processor.logits is None:
                    raise ContextError("Memory is too small for the labels after this text. Shorten it.")
                logprobs = log_softmax(fork.processor.logits)
                totals |= {s: totals[tokens] + float(logprobs[s[-1]]) for s in starts if s[:-1] == tokens}
        except BaseException:
            self._discard(forks)
            raise
        return forks

    def _fork(self, tokens: Tokens, parents: Forks) -> Decoding:
        fork = Decoding(self.prompt, tokens, 1, Sampling(), LogitsProcessor(keeps_logits=True), self.lora)
        fork.beam = bool(tokens) or not self.keeps_prompt
        fork.parent = parents[tokens[:-1]].sequence if tokens else None
        return fork

    def _discard(self, forks: Forks) -> None:
        self.decoder.cache.discard(*(fork.sequence for fork in forks.values() if fork.sequence))
