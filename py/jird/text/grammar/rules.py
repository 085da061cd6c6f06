"""Grammars, in the notation that xgrammar's EBNF and llguidance's Lark share.

An expression is a string. A class of characters is written `[41-5a,61-7a]`, and each library gets its own
spelling of that.
"""

import re
from collections.abc import Callable, Iterable

Ranges = tuple[tuple[int, int], ...]  # of code points: inclusive, in order and apart

ANY: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))
NOTHING = '""'
# For each length of UTF-8: its code points, and how many continuation bytes they take.
_UTF8 = ((0, 0x7F, 0), (0x80, 0x7FF, 1), (0x800, 0xFFFF, 2), (0x10000, 0x10FFFF, 3))


class Grammar:
    """Named rules, of which `root` is the whole reply."""

    def __init__(self) -> None:
        self.rules: dict[str, str] = {}
        self.loose: dict[str, str] = {}  # the strings whose length is limited, without those limits
        self.unrolled: dict[str, str] = {}  # the terminals that have Lark's &, as automata, for EBNF
        self.counts_names = False  # whether a reply is valid only if no object in it repeats a name
        self._names: dict[str, str] = {}

    def reserve(self) -> str:
        """The name of a rule that is yet to be written, so that it can refer to itself."""
        self.rules[name := f"r{len(self.rules)}"] = NOTHING
        return name

    def rule(self, body: str) -> str:
        self.rules[name := self.reserve()] = body
        return name

    def terminal(self, body: str) -> str:
        """A rule that refers to no other. llguidance reads it with its lexer, which is far quicker."""
        if body not in self._names:
            self._names[body] = f"W{len(self.rules)}"
            self.rules[self._names[body]] = body
        return self._names[body]

    def lark(self) -> str:
        return "start: root\n" + _write(self.rules, ":", _as_regex)

    def ebnf(self, loose: bool = False) -> str:
        return _write(self.rules | self.unrolled | (self.loose if loose else {}), " ::=", _as_bytes)


def literal(text: str) -> str:
    return '"' + re.sub(r'[\0-\x1f"\\\[\x7f]', lambda match: f"\\u{ord(match[0]):04x}", text) + '"'


def one_of(ranges: Ranges) -> str:
    return "[" + ",".join(f"{low:x}-{high:x}" for low, high in ranges) + "]"


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def repeat(body: str, least: int = 0, most: int | None = None) -> str:
    if most == 0:
        return NOTHING
    if least == most == 1:
        return body
    short = {(0, None): "*", (1, None): "+", (0, 1): "?"}
    return f"({body})" + short.get((least, most), f"{{{least},{most or ''}}}")


def optional(body: str) -> str:
    return repeat(body, 0, 1)


def ranges_of(characters: str) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return tuple(joined)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    kept = []
    for low, high in ranges:
        for start, end in removed:
            if start <= high and end >= low:
                kept.append((low, start - 1))
                low = end + 1
        kept.append((low, high))
    return tuple((low, high) for low, high in kept if low <= high)


def _write(rules: dict[str, str], means: str, spell: Callable[[Ranges], str]) -> str:
    def spell_class(match: re.Match[str]) -> str:
        pairs = re.findall(r"(\w+)-(\w+)", match[0])
        return spell(tuple((int(low, 16), int(high, 16)) for low, high in pairs))

    return re.sub(r"\[.*?\]", spell_class, "".join(f"{name}{means} {body}\n" for name, body in rules.items()))


def _as_regex(ranges: Ranges) -> str:
    return "/[" + "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges) + "]/"


def _as_bytes(ranges: Ranges) -> str:
    """The pinned xgrammar compares a class with bytes, not with characters. So it is given their UTF-8.

    It would take a class of one byte for a character after all, unless that byte is there twice.
    """
    sequences = [
        " ".join(f"[\\u{first:04x}\\u{first:04x}-\\u{last:04x}]" for first, last in zip(*ends, strict=True))
        for low, high in ranges
        for start, end, tails in _UTF8[1:]
        for ends in _byte_ranges(max(low, start), min(high, end), tails)
    ]
    if plain := without(ranges, ((0x80, 0x10FFFF),)):
        sequences.append("[" + "".join(f"\\u{low:04x}-\\u{high:04x}" for low, high in plain) + "]")
    return either(sequences) if sequences[1:] or not plain else sequences[0]


def _byte_ranges(low: int, high: int, tails: int) -> list[tuple[bytes, bytes]]:
    """Cuts a range of code points until each byte of their UTF-8 runs through a range of its own."""
    if low > high:
        return []
    for tail in range(1, tails + 1):
        bits = (1 << 6 * tail) - 1
        if low | bits != high | bits and (low & bits or high & bits != bits):
            cut = low | bits if low & bits else (high & ~bits) - 1
            return _byte_ranges(low, cut, tails) + _byte_ranges(cut + 1, high, tails)
    return [(chr(low).encode(), chr(high).encode())]
