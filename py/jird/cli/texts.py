"""The texts of the commands that take many: arguments, or else the lines of standard input."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

from jird.cli.terminal import say
from jird.errors import RequestError
from jird.text.texts import Notify

AT_ONCE = 256  # texts, so that the first results of a long file come early


def add_argument(parser: ArgumentParser) -> None:
    texts = parser.add_argument(
        "texts", nargs="+", metavar="TEXT", help="or else each line of standard input"
    )
    texts.required = False  # Python 3.11 ends a nargs="*" at the first option


def read(arguments: Namespace) -> list[str]:
    try:
        return arguments.texts or [line.decode("utf-8-sig") for line in sys.stdin.buffer.read().splitlines()]
    except UnicodeDecodeError as error:
        raise RequestError("Standard input is not UTF-8 text. Save it in that encoding.") from error


def in_parts(texts: list[str]) -> Iterator[tuple[list[str], Notify]]:
    """Each part with its `on_notice`. A notice counts texts from the start of its part, so it names that."""
    for start in range(0, len(texts), AT_ONCE):
        place = f"With line {start + 1:,} as texts[0]: " if start else ""
        yield texts[start : start + AT_ONCE], partial(_say_after, place)


def _say_after(place: str, notice: str) -> None:
    say(place + notice)


def shortest(value: float) -> float:
    """With no digits beyond a float32's."""
    return float(str(np.float32(value)))
