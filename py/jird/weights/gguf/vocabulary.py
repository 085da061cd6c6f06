"""The tokenizer, chat templates and stop tokens in a GGUF file, as the JSON files of transformers."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jird.graph import Array
from jird.weights.config import Config
from jird.weights.gguf.header import Strings

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = range(1, 6)  # token types
LONGEST_PIECE = 256  # of SentencePiece's that a merge may make; it is tried at every cut
# A file has room for three ids that end a turn, and converters often fill in only one.
STOPS = {
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>"),
    *("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>"),  # Gemma's
}
SAMPLING = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_GPT2_WORDS = _BYTE_LEVEL | {"use_regex": True}


class _PreTokenizer(NamedTuple):
    """The parts of a byte-level tokenizer that a file omits, and refers to by a name."""

    steps: list[dict[str, Any]]
    normalizer: dict[str, Any] | None = None
    ignore_merges: bool = False  # a word that is a token is never merged anew
    bos: bool = False  # whether a text starts with that token, if the file does not say


def _split(*patterns: str) -> list[dict[str, Any]]:
    """Steps that cut a text at these patterns, and then at line breaks and other spaces."""
    pattern = "|".join([*patterns, r"\s*[\r\n]+|\s+(?!\S)|\s+"])
    return [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
        _BYTE_LEVEL,
    ]


_ENDINGS, _LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _words(digits: str, marks: str = "") -> list[dict[str, Any]]:
    letters = rf"[\p{{L}}{marks}]+" if marks else r"\p{L}+"
    return _split(_ENDINGS, _LEAD + letters, digits, rf" ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*")


def _cased_words(digits: str, ending: str = "") -> list[dict[str, Any]]:
    """A capital after a small letter starts a word."""
    words = (f"{_LEAD}{_UPPER}{upper}{_LOWER}{lower}{ending}" for upper, lower in ("*+", "+*"))
    return _split(*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*")


_DIGIT, _DIGITS, _NFC = r"\p{N}", r"\p{N}{1,3}", {"type": "NFC"}
_PRE_TOKENIZERS = {
    "gpt-2": _PreTokenizer([_GPT2_WORDS]),
    "smollm": _PreTokenizer([{"type": "Digits", "individual_digits": True}, _GPT2_WORDS]),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _PreTokenizer(_words(_DIGIT), _NFC)),
    "qwen35": _PreTokenizer(_words(_DIGIT, r"\p{M}"), _NFC),
    **dict.fromkeys(
        ["llama-bpe", "llama3", "llama-v3", "lfm2"],
        _PreTokenizer(_words(_DIGITS), ignore_merges=True, bos=True),
    ),
    "smaug-bpe": _PreTokenizer(_words(_DIGITS), ignore_merges=True),  # SmolLM3's
    "dbrx": _PreTokenizer(_words(_DIGITS)),  # Phi-4's
    "gpt-4o": _PreTokenizer(_cased_words(_DIGITS, f"{_ENDINGS}?")),  # Phi-4-mini's
    "tekken": _PreTokenizer(_cased_words(_DIGIT), ignore_merges=True, bos=True),  # Mistral's, since NeMo
}


class GgufVocabulary:
    """Each public method makes the file that it is named after."""

    def __init__(self, metadata: Config) -> None:
        self.metadata, self.settings = metadata, metadata.under("tokenizer.ggml.")
        self.pre_tokenizer: _PreTokenizer | None = None  # SentencePiece has none
        self.kind = self._choose("model", "gpt2", "llama", "gemma4")
        if self.kind == "gpt2":
            self.pre_tokenizer = _PRE_TOKENIZERS[self._choose("pre", *_PRE_TOKENIZERS)]
        self.tokens = self._strings("tokens")
        self.types = self._numbers("token_type")
        self.named = {
            name: token
            for name in ("bos", "eos", "eot", "eom", "unknown", "padding")
            if (token := self._id(f"{name}_token_id")) is not None
        }

    def generation_config(self) -> dict[str, Any]:
        stops = {self.named[name] for name in ("eos", "eot", "eom") if name in self.named}
        stops |= {token for token in self._of_type(CONTROL, USER_DEFINED) if self.tokens[token] in STOPS}
        given = self.metadata.under("general.sampling.").values
        sampling = {
            name: given[key] for key, name in SAMPLING.items() if isinstance(given.get(key), int | float)
        }
        return {"eos_token_id": sorted(stops), "do_sample": "temperature" in sampling, **sampling}

    def tokenizer_config(self) -> dict[str, Any]:
        keys = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
        templates = {
            match[1] or "default": source
            for key, source in self.metadata.values.items()
            if (match := re.fullmatch(r"tokenizer\.chat_template(?:\.(.+))?", key))
            and isinstance(source, str)
        }
        tokens = {keys[name]: self.tokens[token] for name, token in self.named.items() if name in keys}
        return {**tokens, "chat_template": templates}

    def tokenizer(self) -> dict[str, Any]:
        # Unused tokens only pad the list to the height of the embedding table.
        used = (self.types != UNUSED).tolist()
        vocab: dict[str, int] = {}
        for token, text in enumerate(self.tokens):
            if used[token]:
                vocab.setdefault(text, token)
        flags = dict.fromkeys(["single_word", "lstrip", "normalized"], False)
        # Phi-3's markers take the spaces after them, and a file has no way to say so.
        strips = self.kind == "llama" and self.metadata.get("general.architecture") == "phi3"
        added = [
            {
                "id": token,
                "content": self.tokens[token],
                "special": int(self.types[token]) != USER_DEFINED,
                "rstrip": strips and self.tokens[token] not in ("<unk>", "<s>", "<|endoftext|>"),
                **flags,
            }
            for token in self._of_type(UNKNOWN, CONTROL, USER_DEFINED)
        ]
        parts = self._byte_level(self.pre_tokenizer) if self.pre_tokenizer else self._sentencepiece(vocab)
        parts["model"] = {"type": "BPE", "vocab": vocab, **parts["model"]}
        return {"version": "1.0", "added_tokens": added, "post_processor": self._frame(), **parts}

    def _byte_level(self, pre_tokenizer: _PreTokenizer) -> dict[str, Any]:
        return {
            "normalizer": pre_tokenizer.normalizer,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizer.steps},
            "decoder": _BYTE_LEVEL,
            "model": {"ignore_merges": pre_tokenizer.ignore_merges, "merges": list(self._strings("merges"))},
        }

    def _sentencepiece(self, vocab: dict[str, int]) -> dict[str, Any]:
        self.settings.choice("remove_extra_whitespaces", False)
        normalizers: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
        decoders: list[dict[str, Any]] = [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        if self.settings.flag("add_space_prefix", self.kind == "llama"):
            normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        merges = self._strings("merges") if self.kind == "gemma4" else self._merges(vocab)
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": {"byte_fallback": True, "merges": list(merges)},
        }

    def _merges(self, vocab: dict[str, int]) -> Iterator[tuple[str, str]]:
        """SentencePiece joins the neighbours that make the best-scored piece, wherever they cut it."""
        for token in np.argsort(-self._numbers("scores").astype(float), kind="stable").tolist():
            if self.types[token] == NORMAL and len(text := self.tokens[token]) <= LONGEST_PIECE:
                cuts = ((text[:cut], text[cut:]) for cut in range(1, len(text)))
                yield from ((left, right) for left, right in cuts if left in vocab and right in vocab)

    def _frame(self) -> dict[str, Any]:
        usual = {"bos": not self.pre_tokenizer or self.pre_tokenizer.bos, "eos": False}
        ends = [
            end for end in usual if self.settings.flag(f"add_{end}_token", usual[end]) and end in self.named
        ]
        single = [
            {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}
            for name in ("bos", "A", "eos")
            if name in ("A", *ends)
        ]
        tokens = {
            end: {"id": end, "ids": [self.named[end]], "tokens": [self.tokens[self.named[end]]]}
            for end in ends
        }
        return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": tokens}

    def _of_type(self, *types: int) -> list[int]:
        return list(np.flatnonzero(np.isin(self.types, types)).tolist())

    def _choose(self, key: str, *implemented: str) -> str:
        if self.settings.get(key) is None:
            raise self.settings.wrong(key, f"one of {', '.join(implemented)}")
        return str(self.settings.choice(key, *implemented))

    def _strings(self, key: str) -> Strings:
        if not isinstance(value := self.settings.get(key), Strings):
            raise self.settings.wrong(key, "a list of strings")
        return value

    def _numbers(self, key: str) -> Array:
        if not isinstance(value := self.settings.get(key), np.ndarray) or len(value) != len(self.tokens):
            raise self.settings.wrong(key, "a list with a number for each token")
        return value

    def _id(self, key: str) -> int | None:
        value = self.settings.get(key)
        if value is None or (type(value) is int and 0 <= value < len(self.tokens)):
            return value
        raise self.settings.wrong(key, "the id of a token")
