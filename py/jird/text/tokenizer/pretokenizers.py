"""Pre-tokenizers cut text into words. No token spans two words."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

from jird.text.tokenizer import unicode
from jird.text.tokenizer.alphabets import to_byte_level
from jird.text.tokenizer.patterns import read_patterns, translate
from jird.text.tokenizer.spec import Spec, build, flatten, unsupported

# Takes a piece of text, and whether that piece opens the whole input.
PreTokenizer = Callable[[str, bool], list[str]]

# Whether two neighbouring spans make one word, given which of them are delimiters.
_JOINS: dict[str, Callable[[bool, bool], bool]] = {
    "Contiguous": lambda left, right: left == right,
    "MergedWithNext": lambda left, right: left and not right,
    "MergedWithPrevious": lambda left, right: right and not left,
}

# ByteLevel implies GPT-2's pattern: the file does not spell it out.
GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def read_pre_tokenizer(settings: object) -> PreTokenizer:
    stages = flatten(settings, "pretokenizers")
    steps = [build("pre-tokenizer", stage, _BUILDERS) for stage in stages]
    # "first" means at offset 0 of the input, and words do not carry their offsets from step to step.
    if any(isinstance(stage, dict) and stage.get("prepend_scheme") == "first" for stage in stages[1:]):
        raise unsupported("a Metaspace with prepend_scheme='first' after another pre-tokenizer")

    def pre_tokenize(text: str, first: bool) -> list[str]:
        words = [text] if text else []
        for step in steps:
            parts = {word: step(word, first) for word in set(words)}  # most words of a text are repeats
            words = list(filter(None, chain.from_iterable(map(parts.__getitem__, words))))
        return words

    return pre_tokenize


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, bool]]:
    """Tile the text with matches and the gaps between them. Yields (start, is it a match)."""
    end = 0
    for match in pattern.finditer(text):
        if match.start() > end:
            yield end, False
        yield match.start(), True
        end = match.end()
    if end < len(text):
        yield end, False


def _cut(pattern: re.Pattern[str], behavior: str, text: str, invert: bool = False) -> list[str]:
    """Split at the matches of a pattern. `behavior` says what becomes of these delimiters."""
    if behavior == "Isolated" and not pattern.groups:
        words: list[str] = pattern.findall(text)
        if sum(map(len, words)) == len(text):  # the usual patterns leave no gaps, and this is far quicker
            return words
    spans = list(_spans(pattern, text))
    starts = [start for start, _ in spans]
    delimiters = [matched != invert for _, matched in spans]
    if behavior in _JOINS:
        joins = _JOINS[behavior]
        starts = [s for i, s in enumerate(starts) if i == 0 or not joins(delimiters[i - 1], delimiters[i])]
    words = [text[start:end] for start, end in pairwise([*starts, len(text)])]
    if behavior == "Removed":
        return [word for word, delimiter in zip(words, delimiters, strict=True) if not delimiter]
    return words


def _split(spec: Spec) -> PreTokenizer:
    patterns = read_patterns(spec)
    patterns(False)  # one that cannot be translated is refused now
    behavior = spec.choice("behavior", ("Isolated", "Removed", *_JOINS))
    invert = spec.take("invert", bool)
    return lambda text, _: _cut(patterns(unicode.has_astral(text)), behavior, text, invert)


def _byte_level(spec: Spec) -> PreTokenizer:
    spec.ignore("trim_offsets")
    add_prefix_space = spec.take("add_prefix_space", bool)
    splits = spec.take("use_regex", bool, True)

    def split(text: str, _: bool) -> list[str]:
        if add_prefix_space and not text.startswith(" "):
            text = " " + text
        words = translate(GPT2_WORDS, unicode.has_astral(text)).findall(text) if splits else [text]
        return list(map(to_byte_level, words))

    return split


def _digits(spec: Spec) -> PreTokenizer:
    repeat = "" if spec.take("individual_digits", bool) else "+"
    pattern = re.compile(f"([{unicode.members('numeric')}]{repeat})")
    return lambda text, _: pattern.split(text)


def _bert(_: Spec) -> PreTokenizer:
    punctuation = unicode.members("punctuation")
    pattern = re.compile(f"[^{unicode.SPACES}{punctuation}]+|[{punctuation}]")
    return lambda text, _: pattern.findall(text)


def _whitespace(_: Spec) -> PreTokenizer:
    pattern = re.compile(f"[^{unicode.SPACES}]+")
    return lambda text, _: pattern.findall(text)


def read_metaspace(spec: Spec) -> tuple[str, str, bool]:
    """The settings that the Metaspace pre-tokenizer and decoder share: (marker, prepend scheme, split)."""
    spec.ignore("str_rep")  # old files repeat the marker here
    implied = "always" if spec.take("add_prefix_space", bool, True) else "never"
    scheme = spec.choice("prepend_scheme", ("always", "first", "never"), implied)
    return spec.character("replacement"), scheme, spec.take("split", bool, True)


def _metaspace(spec: Spec) -> PreTokenizer:
    marker, scheme, splits = read_metaspace(spec)
    pattern = re.compile(re.escape(marker))

    def split(text: str, first: bool) -> list[str]:
        text = text.replace(" ", marker)
        if (scheme == "always" or (scheme == "first" and first)) and not text.startswith(marker):
            text = marker + text
        return _cut(pattern, "MergedWithNext", text) if splits else [text]

    return split


_BUILDERS: dict[str, Callable[[Spec], PreTokenizer]] = {
    "BertPreTokenizer": _bert,
    "ByteLevel": _byte_level,
    "Digits": _digits,
    "Metaspace": _metaspace,
    "Split": _split,
    "WhitespaceSplit": _whitespace,
}
