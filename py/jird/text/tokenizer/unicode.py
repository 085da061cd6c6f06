"""Unicode as the `tokenizers` package sees it.

That package mixes tables from several Unicode versions, and each Python brings yet another. So the
character classes come from unicode.json, which tests/text/measure_unicode.py measures from the package.
The ids are then the same on every Python, and no start-up scans the code points.
"""

import json
import re
import unicodedata
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import Any, Literal

NormalForm = Literal["NFC", "NFD", "NFKC", "NFKD"]

# White_Space. `str.isspace` and the \s of `re` also take U+001C to U+001F.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def has_astral(text: str) -> bool:
    """Whether it has a character past U+FFFF, such as an emoji."""
    return not text.isascii() and bool(_ASTRAL.search(text))


@cache
def _tables() -> Any:
    return json.loads(files("jird.text.tokenizer").joinpath("unicode.json").read_bytes())


def is_category(name: str) -> bool:
    return name in _tables()["categories"]


@cache
def members(name: str, astral: bool = True) -> str:
    """A general category or a named class, as the inside of a bracket expression of `re`."""
    ranges = _tables()["categories" if is_category(name) else "classes"][name]
    ranges = ranges if astral else re.split(r" \w{5}", ranges)[0]
    return re.sub(r"(\w+) ?", lambda code: re.escape(chr(int(code[1], 16))), ranges)


@cache
def runs(name: str) -> re.Pattern[str]:
    return re.compile(f"[{members(name)}]+")


@cache
def _lowercase_table() -> dict[int, str]:
    return str.maketrans(_tables()["lowercase"])


def lowercase(text: str) -> str:
    """Lowercases character by character: unlike `str.lower`, this makes no final sigma."""
    return text.translate(_lowercase_table())


def normalize(form: NormalForm, text: str) -> str:
    if unicodedata.is_normalized(form, text):
        return text
    # Characters newer than the package's tables must stay as they are. Unicode never changes how a
    # character normalises, so for the older ones any Python agrees with it.
    return runs("normalizable").sub(lambda run: _normalize_run(form, run[0]), text)


def _normalize_run(form: NormalForm, run: str) -> str:
    if len(run) > 256:
        # `unicodedata` orders combining marks by insertion sort, which is quadratic unless they are sorted.
        decomposition: NormalForm = "NFKD" if "K" in form else "NFD"
        decomposed = "".join(unicodedata.normalize(decomposition, character) for character in run)
        groups = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
        run = "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)
    return unicodedata.normalize(form, run)
