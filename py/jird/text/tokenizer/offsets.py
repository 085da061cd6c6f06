"""Finds where each token lies in its text, for a reader whose steps keep no track of positions.

Each character of the text is *spelled* as the model sees it, by normalising and pre-tokenizing it alone. The
tokens are spelled in the same alphabet. With spaces left out of both, the two run in step.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from jird.errors import UnsupportedError

Offsets = list[tuple[int, int]]
MAX_CLUSTER = 32  # characters that may normalise together, such as a letter and its accents


class Aligner:
    def __init__(self, spell: Callable[[str], str]) -> None:
        self._spaces = dict.fromkeys(map(ord, {*spell("a a"), " "} - {*spell("a").strip()[-1:]}))
        self._spell = cache(lambda text: spell(text).translate(self._spaces))

    def offsets(self, text: str, first: int, spellings: Sequence[str]) -> Offsets:
        """For tokens that spell a text, which starts at `first`. A token that is only spaces is empty."""
        places = [
            (first + start, first + end)
            for start, end in self._clusters(text)
            for _ in self._spell(text[start:end])
        ]
        lengths = [len(spelling.translate(self._spaces)) for spelling in spellings]
        if sum(lengths) != len(places):
            raise UnsupportedError(
                f"This model's tokenizer rewrites {text!r:.60} too much to find its tokens in it."
            )
        offsets, done, end = Offsets(), 0, first
        for length in lengths:
            start, end = (places[done][0], places[done + length - 1][1]) if length else (end, end)
            offsets.append((start, end))
            done += length
        return offsets

    def _clusters(self, text: str) -> Iterator[tuple[int, int]]:
        """The shortest runs of characters that are spelled the same alone as beside the next."""
        start = 0
        for end in range(1, len(text)):
            cluster, following = text[start:end], text[end]
            apart = self._spell(cluster) + self._spell(following)
            if len(cluster) >= MAX_CLUSTER or len(self._spell(cluster + following)) == len(apart):
                yield start, end
                start = end
        yield start, len(text)


def cut_word(word: str, tokens: Sequence[str], prefix: str) -> list[str]:
    """The part of a word that each of its tokens covers. An unknown token reaches up to the next one."""
    parts, start = [], 0
    spellings = [token.removeprefix(prefix) if index else token for index, token in enumerate(tokens)]
    for spelling, following in zip(spellings, [*spellings[1:], None], strict=False):
        if following is None:
            end = len(word)
        elif word.startswith(spelling, start):
            end = start + len(spelling)
        else:
            end = max(word.find(following, start + 1), start + 1)
        parts.append(word[start:end])
        start = end
    return parts
