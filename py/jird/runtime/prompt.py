"""What a decoder reads: token ids, some of which may stand for rows that the host gives."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jird.graph import Array


class Insert(NamedTuple):
    """Embeddings that take the place of some tokens' own, such as those of an image."""

    start: int
    rows: Array  # f32 [tokens, width]
    key: Hashable  # equal only for equal rows


@dataclass(frozen=True)
class Row:
    """One token of an insert."""

    id: int
    key: Hashable
    values: Array = field(compare=False)

    def __int__(self) -> int:
        return self.id


Token = int | Row
Tokens = tuple[int, ...]  # that follow a prompt


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: Sequence[int]
    inserts: Sequence[Insert] = ()
    # For RoPE, [tokens] or [tokens, 3], if they do not simply count. Later tokens go on from the largest.
    positions: Array | None = None
    # How many tokens the next turn's prompt is sure to start with. By default, all but the last.
    stable_prefix: int | None = None
    system_prefix: int = 0  # how many tokens other chats with the same system prompt start with
    forked: bool = False  # whether several replies will start from it
    bidirectional: bool = False  # whether the tokens of an insert attend to its later ones too

    @classmethod
    def of(cls, prompt: "Prompt | Sequence[int]") -> "Prompt":
        return prompt if isinstance(prompt, Prompt) else cls(prompt)

    def tokens(self) -> list[Token]:
        tokens: list[Token] = list(self.ids)
        for start, rows, key in self.inserts:
            for i, values in enumerate(rows, start):
                tokens[i] = Row(self.ids[i], (key, i - start), values)
        return tokens

    def run_at(self, start: int, stop: int) -> tuple[int, bool]:
        """How far one step may go from `start`, and whether that is the rest of a bidirectional insert."""
        for first, rows, _ in self.inserts if self.bidirectional else ():
            if start < first + len(rows):
                return (first + len(rows), True) if first <= start else (min(stop, first), False)
        return stop, False

    def all_positions(self, context: int) -> Array:
        if self.positions is None:
            return np.arange(context)
        given = self.positions[:context]
        later = given.max() + 1 + np.arange(context - len(given))
        return np.concatenate([given, later if given.ndim == 1 else later[:, None].repeat(3, axis=1)])
