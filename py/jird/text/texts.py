"""The texts of a request that takes many: their checks, and the notice for those that were truncated."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

from jird.errors import RequestError
from jird.text.tokenizer.tokenizer import checked_text

Notify = Callable[[str], object]

MARGIN = 64  # tokens before the end of a text's start that what follows could change
LISTED = 5  # truncated texts that a notice names


def read_texts(texts: object, name: str = "texts") -> list[str]:
    if isinstance(texts, str):
        texts = [texts]
    if not isinstance(texts, Iterable) or isinstance(texts, Mapping | bytes) or not getattr(texts, "ndim", 1):
        raise RequestError(f"{name} must be a list of strings, not {type(texts).__name__}.")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise RequestError(f"{name}[{index}] must be a string, not {type(text).__name__}.")
        if not text.isascii():
            checked_text(f"{name}[{index}]", text)
    return texts


def encode_start(encode: Callable[[str], list[int]], text: str, longest: int) -> list[int]:
    """The ids of all of a text, or of a start that has more than `longest`: a book is not tokenized whole."""
    size = 8 * (longest + MARGIN)
    while len(ids := encode(text[:size])) < longest + MARGIN and size < len(text):
        size *= 4
    return ids


def notifier(on_notice: Notify | None) -> Notify:
    if not (on_notice is None or callable(on_notice)):
        raise RequestError(f"on_notice must be a function, not {on_notice!r:.100}.")
    return on_notice or warnings.warn


def truncation_notice(indices: Sequence[int], context: int, beside: str = "") -> str:
    listed = ", ".join(f"texts[{index}]" for index in indices[:LISTED])
    more = f" and {len(indices) - LISTED:,} more" if indices[LISTED:] else ""
    return (
        f"Only the start of {beside}{listed}{more} was read, since the model's context is "
        f"{context:,} tokens. Split long texts into passages."
    )
