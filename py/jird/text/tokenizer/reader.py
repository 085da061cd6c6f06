"""Jird's own reader of tokenizer.json, for where the `tokenizers` package is not installed."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from jird.text.tokenizer.added import AddedToken, AddedTokenSplitter, read_added_tokens
from jird.text.tokenizer.bpe import BPE, number_merges
from jird.text.tokenizer.compact import Parts
from jird.text.tokenizer.decoders import Detokenizer
from jird.text.tokenizer.document import parse
from jird.text.tokenizer.normalizers import read_normalizer
from jird.text.tokenizer.postprocessors import read_template
from jird.text.tokenizer.pretokenizers import read_pre_tokenizer
from jird.text.tokenizer.spec import Spec, build, damaged
from jird.text.tokenizer.unigram import Unigram, split_scores
from jird.text.tokenizer.wordpiece import WordPiece

Model = Callable[[str], list[int]]

_CACHED_WORDS = 16_384
_CACHED_LENGTH = 64  # longer words seldom come back, and would pin whole documents in memory


class PythonTokenizer:
    def __init__(self, parts: Parts) -> None:
        document, self._vocab, merges = parts
        spec = Spec("top level", document)
        spec.ignore("truncation", "padding")
        spec.choice("version", ("1.0",), "1.0")
        models: dict[str, Callable[[Spec], Model]] = {
            "BPE": lambda spec: BPE(spec, self._vocab, merges),
            "Unigram": lambda spec: Unigram(spec, self._vocab),
            "WordPiece": lambda spec: WordPiece(spec, self._vocab),
        }
        self._model = build("model", spec.take("model", dict), models)
        self._cached_model = lru_cache(_CACHED_WORDS)(self._model)
        self._normalize = read_normalizer(spec.take("normalizer", object, None))
        self._pre_tokenize = read_pre_tokenizer(spec.take("pre_tokenizer", object, None))
        self._post_processor = spec.take("post_processor", object, None)
        template = read_template(self._post_processor)
        frame = template.fill([])[0]
        self._frame = frame[: template.start], frame[template.start :]
        self._decoder_spec = spec.take("decoder", object, None)
        self.detokenizer()  # an unknown decoder is refused now, not in the middle of a reply
        added = read_added_tokens(spec.take("added_tokens", list, []), self._vocab)
        spec.close()

        raw = {token.content: token for token in added if not token.normalized}
        normalized = {self._normalize(token.content): token for token in added if token.normalized}
        self._raw, self._normalized = AddedTokenSplitter(raw), AddedTokenSplitter(normalized)
        self._added = {token.content: token.id for token in added}
        self._added_by_id = {token.id: text for text, token in chain(raw.items(), normalized.items())}
        self._listed, self.vocabulary_size = list(self._vocab), len(self._vocab)
        self.added_tokens: Sequence[AddedToken] = added
        self.special = frozenset(token.content for token in added if token.special)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._encode(self._pieces(text, special=True), add_special_tokens, is_first=True)

    def encode_plain(self, text: str, add_special_tokens: bool, is_first: bool) -> list[int]:
        return self._encode(self._pieces(text, special=False), add_special_tokens, is_first)

    def _encode(self, pieces: Iterable[str | int], add_special_tokens: bool, is_first: bool) -> list[int]:
        ids: list[int] = []
        for index, piece in enumerate(pieces):
            if isinstance(piece, int):
                ids.append(piece)
                continue
            words = self._pre_tokenize(piece, is_first and index == 0)
            distinct = {
                word: self._cached_model(word) if len(word) <= _CACHED_LENGTH else self._model(word)
                for word in dict.fromkeys(words)
            }
            ids += chain.from_iterable(map(distinct.__getitem__, words))
        before, after = self._frame
        return before + ids + after if add_special_tokens else ids

    def _pieces(self, text: str, special: bool) -> Iterable[str | int]:
        """The ids of added tokens, and normalised text between them."""
        for piece in self._raw.split(text, special=special):
            if isinstance(piece, int):
                yield piece
            else:
                yield from self._normalized.split(self._normalize(piece), special=special)

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        from jird.text.tokenizer.offsets import Aligner, cut_word  # which only tagging needs

        def spell(text: str) -> str:
            return "".join(self._pre_tokenize(self._normalize(text), False))

        prefix = self._model.prefix if isinstance(self._model, WordPiece) else ""
        aligner, ids, offsets, done = Aligner(spell), list[int](), list[tuple[int, int]](), 0
        for raw in self._raw.split(text):
            if isinstance(raw, int):
                start = text.index(content := self._added_by_id[raw], done)
                ids.append(raw)
                offsets.append((start, done := start + len(content)))
                continue
            spellings = []
            for piece in self._normalized.split(self._normalize(raw)):
                if isinstance(piece, int):
                    ids.append(piece)
                    spellings.append(spell(self._added_by_id[piece]))
                    continue
                for word in self._pre_tokenize(piece, not ids):
                    ids += (tokens := self._model(word))
                    spellings += cut_word(word, [self.token(token) or "" for token in tokens], prefix)
            offsets += aligner.offsets(raw, start := text.index(raw, done), spellings)
            done = start + len(raw)
        return ids, offsets

    def post_processor(self) -> object:
        return self._post_processor

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        skipped = self.special if skip_special_tokens else frozenset()
        detokenizer = self.detokenizer()
        tokens = (token for token in map(self.token, ids) if token is not None and token not in skipped)
        return "".join(map(detokenizer.push, tokens)) + detokenizer.flush()

    def token_id(self, token: str) -> int | None:
        return self._added.get(token, self._vocab.get(token))

    def token(self, token_id: int) -> str | None:
        if token_id in self._added_by_id:
            return self._added_by_id[token_id]
        # Nearly every file lists its tokens in the order of their ids, which saves building a second dict.
        if 0 <= token_id < len(self._listed) and self._vocab[token := self._listed[token_id]] == token_id:
            return token
        return self._by_id.get(token_id)

    @cached_property
    def _by_id(self) -> dict[int, str]:
        return {token_id: token for token, token_id in self._vocab.items()}

    def detokenizer(self) -> Detokenizer:
        return Detokenizer(self._decoder_spec)


def parse_parts(data: bytes | dict[str, Any]) -> Parts:
    """A tokenizer.json as (the rest of the document, its vocabulary, its numbered merges)."""
    document, leading_merges = parse(data) if isinstance(data, bytes) else (data, iter(()))
    model = Spec("top level", document).take("model", dict)
    # Early files, such as GPT-2's and BERT's, do not name their model.
    if "merges" in model:
        model.setdefault("type", "BPE")
    elif "max_input_chars_per_word" in model:
        model.setdefault("type", "WordPiece")
    elif "unk_id" in model:
        model.setdefault("type", "Unigram")
    if model.get("type") not in ("BPE", "Unigram", "WordPiece"):
        return document, {}, array("I")  # for the reader to refuse
    spec = Spec(f"{model['type']} model", model)
    if model["type"] == "Unigram":
        vocab, model["scores"] = split_scores(spec.take("vocab", list))
    else:
        vocab = _read_vocab(spec)
    del model["vocab"]
    if model["type"] != "BPE":
        return document, vocab, array("I")
    spec.require_off("continuing_subword_prefix")  # or its merges would seem damaged
    merges = number_merges(chain(leading_merges, spec.take("merges", list)), vocab)
    del model["merges"]
    return document, vocab, merges


def _read_vocab(spec: Spec) -> dict[str, int]:
    vocab: dict[str, int] = spec.take("vocab", dict)
    for token, token_id in vocab.items():
        if type(token_id) is not int or not 0 <= token_id < 2**32:
            raise damaged(f"the token {token!r} has the id {token_id!r}")
    return vocab
