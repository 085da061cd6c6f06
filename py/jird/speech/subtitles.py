"""SubRip and WebVTT files. Segments come as dicts, which is how JavaScript hands them back."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

LONGEST_CUE = 84  # characters: two lines of the usual 42
# A full stop counts after a long word or a lower-case one, so not in "Mr." or "e.g."
SENTENCE_END = re.compile(r"(?:[?!…。？！]|\w{4}\.|^[a-z]+\.)[\"'”)]*$")

Fields = Mapping[str, Any]


def srt(segments: Iterable[Fields]) -> str:
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.replace('-->', '→')}\n\n"
        for number, (start, end, text) in enumerate(_cues(segments), 1)
    )


def vtt(segments: Iterable[Fields]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _cues(segments)
    )


def _cues(segments: Iterable[Fields]) -> Iterator[tuple[float, float, str]]:
    """A cue for each segment. With the times of its words, one for each sentence or part of a long one."""
    for segment in segments:
        for start, end, text in _sentences(segment) if segment["words"] else [_whole(segment)]:
            yield start, end, " ".join(text.split())  # an empty line would end the cue


def _whole(part: Fields) -> tuple[float, float, str]:
    return part["start"], part["end"], part["text"]


def _sentences(segment: Fields) -> Iterator[tuple[float, float, str]]:
    text, words = segment["text"], segment["words"]
    start, first, cut = words[0]["start"], 0, 0  # the cue so far is text[first:cut]
    for word, following in pairwise(words):
        cut = text.find(word["text"], cut) + len(word["text"])
        full = cut - first + 1 + len(following["text"]) > LONGEST_CUE
        if word["end"] > start and (full or SENTENCE_END.search(word["text"])):
            yield start, word["end"], text[first:cut]
            start, first = following["start"], cut
    yield start, words[-1]["end"], text[first:]


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"
