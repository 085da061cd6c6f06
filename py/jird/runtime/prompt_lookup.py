"""Drafts for speculative decoding: a reply that has begun to copy its prompt is likely to go on."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from jird.runtime.prompt import Token

MATCHES = (32, 8)  # the reply's last tokens that the prompt must have. The longer tells repeated lines apart.


class PromptLookup:
    def __init__(self, ids: Sequence[int]) -> None:
        self.ids = ids

    def draft(self, tokens: Sequence[Token], guesses: Iterable[int], most: int) -> list[int]:
        """What the prompt has after the last of these tokens and guesses, if it has those."""
        end = _text([*map(int, tokens[-MATCHES[0] :]), *guesses])
        for length in MATCHES:
            if length <= len(end) and (found := self._prompt.find(end[-length:])) >= 0:
                return list(self.ids[found + length : found + length + most])
        return []

    @cached_property
    def _prompt(self) -> str:
        return _text(self.ids)


def _text(ids: Iterable[int]) -> str:
    """A character for each token, so that the search runs in C. Ids that share one only spoil a guess."""
    return "".join([chr(token & 0xFFFFF) for token in ids])
