"""The `tokenizers` package, behind the interface of our reader."""

import json
import secrets
from collections.abc import Sequence
from functools import cached_property

import tokenizers

from jird.text.tokenizer.added import AddedToken
from jird.text.tokenizer.decoders import Detokenizer
from jird.text.tokenizer.reader import PythonTokenizer, parse_parts
from jird.text.tokenizer.spec import damaged

_BOUNDARY = f"\ufdd0{secrets.token_hex(16)}"  # stands for the special token before a text


class NativeTokenizer:
    def __init__(self, data: bytes) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(data)
        except ValueError as error:
            PythonTokenizer(
                parse_parts(data)
            )  # names the faulty part, where the package gives only a position
            raise damaged(str(error)) from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.added_tokens: Sequence[AddedToken] = [
            AddedToken(
                i, each.content, each.single_word, each.lstrip, each.rstrip, each.normalized, each.special
            )
            for i, each in self._tokenizer.get_added_tokens_decoder().items()
        ]
        self.special = frozenset(token.content for token in self.added_tokens if token.special)
        self.vocabulary_size: int = self._tokenizer.get_vocab_size(with_added_tokens=False)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(_encode(self._tokenizer, text, add_special_tokens).ids)

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoding = _encode(self._tokenizer, text, False)
        return list(encoding.ids), list(encoding.offsets)

    def post_processor(self) -> object:
        processor = self._tokenizer.post_processor
        return None if processor is None else json.loads(processor.__getstate__())

    def encode_plain(self, text: str, add_special_tokens: bool, is_first: bool) -> list[int]:
        ids = _encode(self._plain, text if is_first else _BOUNDARY + text, add_special_tokens).ids
        boundary = self._plain.token_to_id(_BOUNDARY)
        return [token for token in ids if token != boundary]

    @cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        """A copy that recognises no special token. Some pre-tokenizers treat a text's start differently."""
        plain = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        plain.add_tokens([tokenizers.AddedToken(_BOUNDARY, normalized=False)])
        plain.encode_special_tokens = True
        return plain

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens))

    def token_id(self, token: str) -> int | None:
        token_id: int | None = self._tokenizer.token_to_id(token)
        return token_id

    def token(self, token_id: int) -> str | None:
        token: str | None = self._tokenizer.id_to_token(token_id)
        return token

    def detokenizer(self) -> Detokenizer:
        """Jird's own detokenizer, since the package's stream decodes its held text again at each token."""
        decoder = self._tokenizer.decoder
        return Detokenizer(json.loads(decoder.__getstate__()) if decoder else None)


def _encode(tokenizer: tokenizers.Tokenizer, text: str, add_special_tokens: bool) -> tokenizers.Encoding:
    try:
        return tokenizer.encode(text, add_special_tokens=add_special_tokens)
    except Exception as error:  # the package has no class of its own, say for a missing unknown token
        raise damaged(str(error)) from None
