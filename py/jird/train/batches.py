"""Cuts token ids into examples, and gives the batch of any step.

A token that the loss ignores is held as its complement, ~id, which is negative.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jird.graph import Array


@dataclass(frozen=True)
class Examples:
    tokens: Array  # i32
    spans: Array  # i32 [examples, 3]: a start and a stop in the tokens, and how far both may be moved on

    @classmethod
    def cut(cls, texts: Sequence[Array], chats: Sequence[Array], context: int) -> Self:
        """Packs texts end to end. A chat is an example of its own, and is split only if it is too long."""
        stream = sum(map(len, texts))
        tokens = np.concatenate([np.zeros(0, np.int32), *texts, *chats])
        starts = np.minimum(np.arange(0, stream - 1, context, dtype=np.int32), max(stream - context - 1, 0))
        stops = np.minimum(starts + context + 1, stream)
        packed = np.stack([starts, stops, np.minimum(stream - stops, context - 1)], axis=1)
        spans, end = [], stream
        for chat in chats:
            first, end = end, end + len(chat)
            windows = ((start, min(start + context + 1, end)) for start in range(first, end - 1, context))
            spans += [(start, stop, 0) for start, stop in windows if tokens[start + 1 : stop].max() >= 0]
        return cls(tokens, np.concatenate([packed, np.array(spans, np.int32).reshape(-1, 3)]))

    def __len__(self) -> int:
        return len(self.spans)

    def rows(self, spans: Array, context: int) -> tuple[Array, Array]:
        """Ids and targets [rows, context]. A target that is not to be learned is negative."""
        at = spans[:, :1] + np.arange(context + 1)
        rows = np.where(at < spans[:, 1:2], np.take(self.tokens, at, mode="clip"), ~0)
        return np.maximum(rows, ~rows)[:, :-1], rows[:, 1:]

    def subset(self, count: int, context: int) -> tuple[Array, Array]:
        """At most `count` rows, evenly spaced and always the same."""
        return self.rows(self.spans[:: -(-len(self) // count)], context)


class Batches:
    """An epoch takes each example once, in its own order. A batch depends on the seed and the step alone."""

    def __init__(self, examples: Examples, rows: int, context: int, seed: int) -> None:
        self.examples, self.rows, self.context, self.seed = examples, rows, context, seed
        self._epoch, self._spans = -1, examples.spans

    def __getitem__(self, step: int) -> tuple[Array, Array]:
        spans = [self._span(*divmod(step * self.rows + row, len(self.examples))) for row in range(self.rows)]
        return self.examples.rows(np.array(spans), self.context)

    def _span(self, epoch: int, index: int) -> Array:
        if epoch != self._epoch:
            random, spans = np.random.RandomState([self.seed, epoch]), self.examples.spans
            # So that the model does not see the same windows of a text in every epoch.
            shifts = np.minimum(spans[:, 2:], random.randint(self.context))
            self._epoch, self._spans = epoch, random.permutation(spans[:, :2] + shifts)
        return np.asarray(self._spans[index])
