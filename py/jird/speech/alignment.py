"""The times of words. Some heads of Whisper's cross-attention follow the audio as it writes."""

import codecs
import string
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jird.graph import Array

MEDIAN_WIDTH = 7  # frames
OPENING, CLOSING = set("\"'“¡¿([{-"), set("\"'.。,，!！?？:：”)]}、")


def align(heads: Iterable[Array]) -> Array:
    """The frame at which each token's turn begins, from each head's attention [tokens, frames]."""
    return warp(-np.mean([_smoothed(attention) for attention in heads], axis=0))


def _smoothed(attention: Array) -> Array:
    """How far each token stands out at a frame, as the median over the frames around it."""
    scores = (attention - attention.mean(axis=0)) / np.maximum(attention.std(axis=0), 1e-30)
    padded = np.pad(scores, [(0, 0), (MEDIAN_WIDTH // 2,) * 2], mode="reflect")
    return np.sort(sliding_window_view(padded, MEDIAN_WIDTH, axis=1))[..., MEDIAN_WIDTH // 2].copy()


def warp(costs: Array) -> Array:
    """Dynamic time warping: the column at which the cheapest path between the corners enters each row.

    A path steps down, right, or both. Along a row its cost is a running sum, so a whole row is one scan.
    """
    above = np.r_[0.0, np.full(costs.shape[1], np.inf)]  # the cheapest path to each column, from column -1
    rows = []
    for row in costs.astype(np.float64):
        sums = np.cumsum(row)
        entering = np.minimum(above[:-1], above[1:]) - (sums - row)
        rows.append((entering, above[:-1] < above[1:]))
        above = np.r_[np.inf, sums + np.minimum.accumulate(entering)]
    entries, last = [], costs.shape[1] - 1
    for entering, diagonal in reversed(rows):
        entries.append(column := int(entering[: last + 1].argmin()))
        last = column - int(diagonal[column])
    return np.array(entries[::-1])


def split_words(tokens: Sequence[bytes], spaced: bool) -> list[tuple[str, slice]]:
    """Each word with its punctuation, and its tokens. If not `spaced`, any token may be a word."""
    decoder, texts, starts = codecs.getincrementaldecoder("utf-8")("replace"), [], []
    for i, token in enumerate(tokens):
        whole = not decoder.getstate()[0]
        texts.append(decoder.decode(token, final=i == len(tokens) - 1))
        if whole and (not i or not spaced or token[:1] == b" " or texts[i] in set(string.punctuation)):
            starts.append(i)
    words: list[tuple[str, slice]] = []
    for start, stop in pairwise([*starts, len(tokens)]):
        text, before = "".join(texts[start:stop]), words[-1][0] if words else ""
        opened = before[:1] == " " and set(before.replace(" ", "")) <= OPENING
        if words and (opened or text in CLOSING or not text.strip()):
            text, start = before + text, words.pop()[1].start
        words.append((text, slice(start, stop)))
    return [(text.strip(), part) for text, part in words]
