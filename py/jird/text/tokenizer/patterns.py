"""Oniguruma patterns, translated for `re`.

Only syntax that is known to mean the same after translation gets through. The rest is refused.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from jird.text.tokenizer import unicode
from jird.text.tokenizer.spec import Spec, damaged, unsupported

_ESCAPE = r"\\[pP]\{[^}]*\}|\\u[0-9a-fA-F]{4}|\\."
_TOKEN = re.compile(
    rf"""
      \(\?i:[^()]*\)                      # a case-insensitive group, whole
    | \[\^?(?:\\.|[^\]\\])+\]             # a bracket expression, whole
    | \(\?<?.                             # the opening of any other extended group
    | \{{\d+\}}\? | \{{[\d,]+\}}\+        # lazy or possessive in `re`, a second repeat in Oniguruma
    | {_ESCAPE} | .
    """,
    re.VERBOSE | re.DOTALL,
)
_BRACKET_TOKEN = re.compile(rf"{_ESCAPE}|&&|--|.", re.DOTALL)
_LITERAL = re.compile(r"\\[tnvfr]|\\u[0-9a-fA-F]{4}|\\[^0-9A-Za-z]|[^\\\[]")
_GROUPS = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}
_ANCHORS = {"^": r"(?:\A|(?<=\n)(?!\Z))", "$": r"(?=\n|\Z)", r"\A": r"\A", r"\z": r"\Z"}

# The engines fold ASCII alike, except that `re` equates i with the Turkish İ and ı, and that
# Oniguruma equates ss, st, ff and fl with ligatures.
_FOLDS_ALIKE = re.compile(r"(?:(?!i|s[st]|f[fl])[a-z'|?\[\]])*", re.IGNORECASE | re.ASCII)


def read_pattern(spec: Spec) -> re.Pattern[str]:
    return read_patterns(spec)(True)


def read_patterns(spec: Spec) -> Callable[[bool], re.Pattern[str]]:
    """The `pattern` setting of a component, which holds either a String or a Regex."""
    match spec.take("pattern", dict):
        case {"String": str(literal)}:
            pattern = re.compile(re.escape(literal))
            return lambda _: pattern
        case {"Regex": str(source)}:
            return partial(translate, source)
    raise damaged(f"the pattern of the {spec.name} is neither a String nor a Regex")


@lru_cache(32)
def translate(source: str, astral: bool) -> re.Pattern[str]:
    """Without `astral`, it is much faster, and only for texts with no character past U+FFFF.

    `re` has a table for the characters below, but one that it lacks is then compared with each range above.
    """
    try:
        return re.compile("".join(_translate_token(token, astral) for token in _TOKEN.findall(source)))
    except re.error as error:
        raise unsupported(f"the pattern {source!r} ({error.msg})") from None


def _translate_token(token: str, astral: bool) -> str:
    members = partial(_members, astral=astral)
    if token in _ANCHORS:
        return _ANCHORS[token]
    if token in _GROUPS or _LITERAL.fullmatch(token):
        return token
    if token.startswith("(?i:") and _FOLDS_ALIKE.fullmatch(token[4:-1]):
        return token
    if token.startswith("[") and token.endswith("]"):
        opening = "[^" if token.startswith("[^") else "["
        return opening + "".join(map(members, _BRACKET_TOKEN.findall(token[len(opening) : -1]))) + "]"
    if token.startswith((r"\S", r"\D", r"\P")):
        return f"[^{members(token[:2].lower() + token[2:])}]"
    return f"[{members(token)}]"


def _members(token: str, astral: bool) -> str:
    """What a token stands for between brackets."""
    if token == r"\s":
        return unicode.SPACES
    if token == r"\d":
        return unicode.members("Nd", astral)
    if token.startswith(r"\p{") and unicode.is_category(token[3:-1]):
        return unicode.members(token[3:-1], astral)
    if token in "|~":  # `re` warns of these when they are doubled
        return re.escape(token)
    if _LITERAL.fullmatch(token):
        return token
    raise re.error(f"for its {token}")
