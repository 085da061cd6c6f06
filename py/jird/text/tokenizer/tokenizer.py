"""The public tokenizer: it checks arguments, and leaves the work to a back end."""

import codecs
import operator
import os
from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from jird.errors import RequestError, SourceError
from jird.keywords import checks_options
from jird.text.tokenizer import compact
from jird.text.tokenizer.added import AddedToken
from jird.text.tokenizer.decoders import Detokenizer
from jird.text.tokenizer.reader import PythonTokenizer, parse_parts

BackendName = Literal["auto", "python"]


class TokenizerBackend(Protocol):
    special: frozenset[str]
    added_tokens: Sequence[AddedToken]
    vocabulary_size: int  # without the added tokens

    def encode_plain(self, text: str, add_special_tokens: bool, is_first: bool) -> list[int]:
        """`encode`, recognising no special token. A text that is not the first follows a special token."""

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids with no special token around them, and where each lies, give or take spaces."""

    def post_processor(self) -> object:
        """Its settings, as in tokenizer.json."""

    def encode(self, text: str, add_special_tokens: bool) -> list[int]: ...
    def decode(self, ids: list[int], skip_special_tokens: bool) -> str: ...
    def token_id(self, token: str) -> int | None: ...
    def token(self, token_id: int) -> str | None: ...
    def detokenizer(self) -> Detokenizer: ...


class Tokenizer:
    """Turns text into token ids and back, as a tokenizer.json describes."""

    def __init__(self, backend: TokenizerBackend) -> None:
        self._backend = backend

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], backend: BackendName = "auto") -> Self:
        """Read a tokenizer.json. "auto" uses the `tokenizers` package if installed, "python" our reader."""
        if not isinstance(path, str | os.PathLike):
            raise RequestError(f"path must be a str or a Path, not {type(path).__name__}.")
        try:
            data = Path(path).read_bytes()
        except (OSError, ValueError) as error:
            raise SourceError(f"Cannot read the tokenizer: {error}. Name a tokenizer.json file.") from None
        return cls.from_json(data, backend)

    @classmethod
    def from_json(cls, data: bytes | str, backend: BackendName = "auto") -> Self:
        """Like `from_file`, from the contents of the file."""
        if backend not in ("auto", "python"):
            raise RequestError(f'backend must be "auto" or "python", not {backend!r}.')
        if not isinstance(data, bytes | bytearray | memoryview):
            data = checked_text("data", data).encode()
        data = bytes(data).removeprefix(codecs.BOM_UTF8)
        if backend == "auto" and find_spec("tokenizers"):
            from jird.text.tokenizer.native import NativeTokenizer

            return cls(NativeTokenizer(data))
        return cls(PythonTokenizer(parse_parts(data)))

    @checks_options
    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """The ids of a text, never padded or truncated."""
        return self._backend.encode(checked_text("text", text), bool(add_special_tokens))

    @checks_options
    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        """The text of some ids. An id with no token decodes to nothing."""
        try:
            integers = [i for i in map(operator.index, ids) if 0 <= i < 2**32]
        except TypeError as error:
            raise RequestError(f"ids must be a sequence of integers: {error}.") from None
        return self._backend.decode(integers, bool(skip_special_tokens))

    def token_id(self, token: str) -> int | None:
        """The id of a token, spelled as in the vocabulary, or None if there is no such token."""
        return self._backend.token_id(checked_text("token", token))


def to_compact(data: bytes | dict[str, Any]) -> bytes:
    """A tokenizer.json, parsed or not, in the compact form that `from_compact` reads."""
    return compact.pack(parse_parts(data.removeprefix(codecs.BOM_UTF8) if isinstance(data, bytes) else data))


def from_compact(data: bytes) -> Tokenizer:
    return Tokenizer(PythonTokenizer(compact.unpack(data)))


def backend_of(tokenizer: Tokenizer) -> TokenizerBackend:
    """A tokenizer's back end, for the modules of this package that work on single tokens."""
    return tokenizer._backend


def token_bytes(
    tokenizer: Tokenizer, ids: Iterable[int], only_special: Collection[str] | None = None
) -> list[bytes]:
    """The bytes that each id adds to a text. If some special tokens are listed, the others add none."""
    backend = tokenizer._backend
    detokenizer, silent = (
        backend.detokenizer(),
        () if only_special is None else backend.special.difference(only_special),
    )
    return [
        b"" if token is None or token in silent else detokenizer.token_bytes(token)
        for token in map(backend.token, ids)
    ]


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise RequestError(f"{name} must be a str, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(
            f"{name} has a lone surrogate, U+{ord(text[error.start]):04X}, at index {error.start}. "
            "It is half of a character: remove it, or restore the other half."
        ) from None
    return text
