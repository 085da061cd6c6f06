"""From the labels of a text's tokens to its labelled spans."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from jird.graph import Array
from jird.results import Span
from jird.text import Tokenizer
from jird.text.tokenizer.tokenizer import backend_of, token_bytes

OUTSIDE = "O"
# A label's prefix in BIO, BIOES and BILOU
OPENS, CLOSES, INSIDE = ("B-", "S-", "U-"), ("E-", "L-", "S-", "U-"), "I-"


@dataclass
class Word:
    token: int  # the index of its first token, which gives it its label
    start: int
    end: int


def windows(tokens: int, size: int) -> Iterator[tuple[slice, range]]:
    """Slices that cover the tokens, each with the part of it that is far enough from a cut to be used."""
    margin, start, done = size // 8, 0, 0
    while done < tokens:
        end = tokens if start + size >= tokens else start + size - margin
        yield slice(start, start + size), range(done - start, end - start)
        start, done = end - margin, end


def join_spans(
    text: str,
    tokenizer: Tokenizer,
    ids: Sequence[int],
    offsets: Sequence[tuple[int, int]],
    probabilities: Array,
    labels: Sequence[str],
) -> list[Span]:
    """A span's score is the mean over its words."""
    best, scores = probabilities.argmax(axis=1).tolist(), probabilities.max(axis=1).tolist()
    groups, still_open = list[tuple[str, list[Word]]](), None
    for word in _words(text, tokenizer, ids, offsets):
        tag = labels[best[word.token]]
        label = tag[2:] if tag.startswith((*OPENS, *CLOSES, INSIDE)) else tag
        if label != still_open or tag.startswith(OPENS):
            groups.append((label, []))
        groups[-1][1].append(word)
        still_open = None if tag.startswith(CLOSES) else label

    def span(label: str, words: list[Word]) -> Span:
        start, end = words[0].start, words[-1].end
        return Span(text[start:end], label, start, end, fmean(scores[word.token] for word in words))

    return [span(label, words) for label, words in groups if label != OUTSIDE]


def _words(
    text: str, tokenizer: Tokenizer, ids: Sequence[int], offsets: Sequence[tuple[int, int]]
) -> list[Word]:
    words, token = list[Word](), backend_of(tokenizer).token
    for index, ((start, end), spelled) in enumerate(zip(offsets, token_bytes(tokenizer, ids), strict=True)):
        if not (spelled.strip() and text[start:end].strip()):
            continue
        start = end - len(text[start:end].lstrip())
        while end < len(text) and unicodedata.combining(text[end]):  # an accent that the normalizer stripped
            end += 1
        last = words[-1].end if words else -1
        touches = start == last and _is_in_word(text[start - 1]) and _is_in_word(text[start])
        if start < last or touches or (words and (token(ids[index]) or "").startswith("##")):
            words[-1].end = end
        else:
            words.append(Word(index, start, end))
    return words


def _is_in_word(character: str) -> bool:
    """Chinese and Japanese put no space between words, so there each token stands alone."""
    return unicodedata.category(character)[0] in "LNM" and unicodedata.east_asian_width(character) != "W"
