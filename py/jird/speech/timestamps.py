"""Whisper's timestamp tokens. It writes each segment as a timestamp, text, and another timestamp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jird.graph import Array

FRAME_RATE = 50  # of the encoder. There is a timestamp for each frame.
LATEST_START = FRAME_RATE  # Whisper was trained on windows whose first segment starts within a second


class Span(NamedTuple):
    start: int  # a frame
    end: int | None  # None if the window or the tokens ran out first
    text: slice  # of the tokens


def apply_rules(logits: Array, allowed: Array, ids: Sequence[int], timestamps: range, end: int) -> Array:
    """The logits that follow `ids`, with -inf for each token that may not. `allowed` is for the text."""
    first = timestamps.start
    scores = np.where(allowed, logits, -np.inf)
    text, times = scores[:first], scores[first:]
    if not ids:
        text[:], times[: LATEST_START + 1] = -np.inf, logits[first:][: LATEST_START + 1]
        return scores
    latest = max(ids)  # timestamps never go back, and are the highest ids
    if ids[-1] < first:  # within a segment, which has some length
        scores[latest + 1 :] = logits[latest + 1 :]
    elif len(ids) > 1 and ids[-2] < first:  # after one
        text[:end], scores[latest:] = -np.inf, logits[latest:]
    # The model spreads a time over many tokens, so together they compete with the best of the others.
    if np.logaddexp.reduce(times) > text.max():
        text[:] = -np.inf
    return scores


def spans(ids: Sequence[int], timestamps: range) -> list[Span]:
    """The segments in tokens that keep to the rules. The last may have no end, and then no text either."""
    marks = [i for i, token in enumerate(ids) if token in timestamps]
    found = []
    for opening, closing in zip(marks[::2], [*marks[1::2], None], strict=False):
        end = None if closing is None else timestamps.index(ids[closing])
        found.append(Span(timestamps.index(ids[opening]), end, slice(opening + 1, closing)))
    return found
