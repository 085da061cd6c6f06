"""The inputs and the results of a step for some sequences, one in each place of a batch."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jird.compiler import Backend
from jird.graph import Array, PagedCursor, Sampler, Sampling, Slot
from jird.graph.sampling import ANY_TOKEN, MAX_STEPS
from jird.runtime.kv_cache import SequenceState


class Sampled(NamedTuple):
    token: int
    logprobs: Sequence[tuple[int, float]] = ()  # if asked for: of this token, and then of the likeliest


class DecodeBatch:
    def __init__(self, size: int, context: int, vocabulary: int) -> None:
        self.size, self.vocabulary = size, vocabulary
        self.cursor = PagedCursor(size, context)
        self.ids = Slot((size, 1), np.int32, self.cursor)
        self.sampler = Sampler.of(size, vocabulary)
        # A bias and a mask are as long as the vocabulary, so they are written only if they may differ.
        self._biased, self._masked = [False] * size, [False] * size
        self._rows = [0] * size  # how much of each page table the device has

    def place(self, backend: Backend, index: int, sequence: SequenceState, start: int, length: int) -> None:
        """Points a place at some tokens of a sequence."""
        header, rows = [start, length, sequence.slot or 0], sequence.rows[: self.cursor.context]
        backend.write(
            self.cursor, np.concatenate([np.array(header, np.int32), rows]), index * self.cursor.width
        )
        self._rows[index] = len(rows)

    def vacate(self, backend: Backend, index: int) -> None:
        backend.write(self.cursor, np.zeros(PagedCursor.HEADER, np.int32), index * self.cursor.width)

    def extend(self, backend: Backend, index: int, sequence: SequenceState) -> None:
        """Adds a sequence's new rows to its page table. The device has moved the rest of its cursor."""
        if len(new := sequence.rows[self._rows[index] : self.cursor.context]):
            backend.write(
                self.cursor, new, index * self.cursor.width + PagedCursor.HEADER + self._rows[index]
            )
            self._rows[index] += len(new)

    def set_sampling(self, backend: Backend, samplings: Sequence[Sampling]) -> None:
        settings = [*samplings, *[Sampling()] * (self.size - len(samplings))]
        backend.write(self.sampler.settings, np.concatenate([each.pack() for each in settings]))
        # Should a step fail to run, what is read in its place must not look like its result.
        backend.write(self.sampler.results, np.zeros(self.size * MAX_STEPS * 2, np.int32))

    def set_counts(
        self, backend: Backend, index: int, prompt: Sequence[int], generated: Sequence[int]
    ) -> None:
        counts = self.sampler.counts
        backend.write(counts, Sampler.token_counts(self.vocabulary, prompt, generated), index * counts.width)

    def set_bias(self, backend: Backend, index: int, given: Mapping[int, float]) -> None:
        if given or self._biased[index]:
            bias = np.zeros(self.vocabulary, np.float32)
            bias[list(given)] = list(given.values())
            backend.write(self.sampler.bias, bias, index * self.sampler.bias.width)
        self._biased[index] = bool(given)

    def set_mask(self, backend: Backend, index: int, allowed: int) -> None:
        if allowed != ANY_TOKEN or self._masked[index]:
            banned = self.sampler.banned
            backend.write(banned, self.sampler.pack_banned(allowed), index * banned.width)
        self._masked[index] = allowed != ANY_TOKEN

    def read(self, backend: Backend, alternatives: int) -> Awaitable[Array]:
        """The results of the last steps, with up to so many alternatives."""
        return backend.read(self.sampler.results, 0, (2 + alternatives) * self.size * MAX_STEPS * 2)

    def sampled(
        self, results: Array, index: int, positions: range, alternatives: int
    ) -> list[Sampled] | None:
        """One place's tokens in what `read` gave, or None if the steps that make them did not run."""
        planes = results.reshape(-1, self.size, MAX_STEPS, 2)[: 2 + min(alternatives, self.vocabulary), index]
        found, pairs = [], planes[0].tolist()
        for position in positions:
            at, token = pairs[step := position % MAX_STEPS]
            if at != position:
                return None
            logprobs = []
            if alternatives >= 0:
                tokens, bits = planes[1:, step].T
                logprobs = list(zip(tokens.tolist(), bits.view(np.float32).tolist(), strict=True))
            found.append(Sampled(token, logprobs))
        return found
