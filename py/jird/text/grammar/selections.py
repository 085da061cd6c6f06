"""Rules that choose some of several parts: the properties of an object, or the items of a set.

Each function gives the rule for `least` to `most` parts, but at least one, or None if that cannot be.
"""

from collections.abc import Collection, Sequence
from functools import cache

from jird.errors import RequestError
from jird.text.grammar.rules import NOTHING, Grammar

MAX_ANY_ORDER = 8  # parts: the grammar has a rule for each subset of them
MAX_RULES = 10_000


def in_order(
    grammar: Grammar,
    parts: Sequence[str],
    required: Collection[int],
    comma: str,
    least: int,
    most: int | None,
) -> str | None:
    """The parts keep their order. `required` holds the indices of those that must be chosen."""
    bounded = most is not None and most < len(parts)
    top = most if most is not None and bounded else max(min(least, len(parts)), 1)  # higher counts are alike
    if top * len(parts) > MAX_RULES:
        raise RequestError(f"Counting up to {top:,} of {len(parts):,} choices is too much. Offer fewer.")
    # What may follow, by how many have been chosen so far.
    rests = [NOTHING if count >= max(least, 1) else None for count in range(top + 1)]
    for index in reversed(range(len(parts))):
        after_it = [*rests[1:], None if bounded else rests[top]]
        for count, after in enumerate(after_it[: index + 1]):
            chosen = after and f"{comma * bool(count)} {parts[index]} {after}"
            options = [each for each in (chosen, None if index in required else rests[count]) if each]
            rests[count] = grammar.rule(" | ".join(options)) if options else None
    return rests[0]


def in_any_order(
    grammar: Grammar, parts: Sequence[str], comma: str, least: int, most: int | None
) -> str | None:
    """No part is chosen twice. More than `MAX_ANY_ORDER` keep their order."""
    if len(parts) > MAX_ANY_ORDER:
        return in_order(grammar, parts, (), comma, least, most)

    @cache
    def rest(left: tuple[str, ...]) -> str | None:
        count = len(parts) - len(left)
        options = [NOTHING] * (count >= max(least, 1))
        for index in range(len(left) if count != most else 0):
            if after := rest(left[:index] + left[index + 1 :]):
                options.append(f"{comma * bool(count)} {left[index]} {after}")
        return grammar.rule(" | ".join(options)) if options else None

    return rest(tuple(parts))
