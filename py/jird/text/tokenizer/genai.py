"""The tokeniser of `@genai-fi/nanogpt`, which no tokenizer.json can describe.

Its merges apply once each and in order, and text never spells a special token. So the chat template puts
a noncharacter before each one that it means.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from jird.errors import UnsupportedError
from jird.text.tokenizer.added import AddedToken
from jird.text.tokenizer.decoders import Detokenizer
from jird.weights.genai_vocabulary import MARK, SPECIAL, parse, start_token

SPACES = re.compile("[\t-\r\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]")


class NanoGptTokenizer:
    """A back end for `Tokenizer`."""

    added_tokens: Sequence[AddedToken] = ()

    def __init__(self, data: bytes) -> None:
        self._vocab, merges = parse(data)
        self._ids = {token: index for index, token in reversed(list(enumerate(self._vocab)))}
        self.vocabulary_size = len(self._vocab)
        self._by_piece = merges is not None
        self._ranks: dict[tuple[str, str], list[int]] = {}
        for rank, pair in enumerate(merges or ()):
            self._ranks.setdefault(pair, []).append(rank)
        stand_ins = [""] if self._by_piece else ["", "<unk>", "<pad>", "_", " ", "<eos>"]
        self._unknown = next((self._ids[each] for each in stand_ins if each in self._ids), 1)
        self.special = frozenset(SPECIAL) & self._ids.keys()
        self.start = start_token(self._vocab)
        self._marked = re.compile(f"{MARK}({'|'.join(map(re.escape, self.special))})")

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        tokens = [self.start] * add_special_tokens
        for index, part in enumerate(self._marked.split(text)):
            if index % 2:
                tokens.append(part)
            elif self._by_piece:
                tokens += [token for piece in _pieces(part) for token in self._merged(piece)]
            else:  # it counts UTF-16 code units
                tokens += [unit for letter in part for unit in (letter if letter <= "\uffff" else ("", ""))]
        return [self._ids.get(token, self._unknown) for token in tokens]

    def encode_plain(self, text: str, add_special_tokens: bool, is_first: bool) -> list[int]:
        return self.encode(text.replace(MARK, ""), add_special_tokens)

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        raise UnsupportedError("A nanogpt tokeniser cannot tell where its tokens lie in a text.")

    def post_processor(self) -> object:
        return None

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        tokens = filter(None, map(self.token, ids))
        return "".join(token for token in tokens if not (skip_special_tokens and token in self.special))

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def token(self, token_id: int) -> str | None:
        return self._vocab[token_id] if token_id < len(self._vocab) else None

    def detokenizer(self) -> Detokenizer:
        return Detokenizer({"type": "Fuse"})

    def _merged(self, piece: str) -> list[str]:
        tokens, done = list(piece), -1
        while due := [(r, pair) for pair in pairwise(tokens) for r in self._ranks.get(pair, ()) if r > done]:
            (done, pair), merged = min(due), []
            for token in tokens:
                merged.append(token)
                if tuple(merged[-2:]) == pair:
                    merged[-2:] = ["".join(pair)]
            tokens = merged
        return tokens


def _pieces(text: str) -> Iterator[str]:
    piece = ""
    for letter, letters in groupby(text):
        run = "".join(letters)
        if letter == " ":
            yield piece + run[1:]
            piece = " "
        elif unicodedata.category(letter)[0] in "PS" or SPACES.match(letter):
            yield from (piece, run)
            piece = ""
        else:
            piece += run
    yield piece
