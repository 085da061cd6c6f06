"""Which tokens a grammar allows next: by llguidance in CPython, and by xgrammar in a browser."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from jird import host
from jird.errors import UnsupportedError
from jird.graph import Array
from jird.text.grammar.rules import Grammar
from jird.text.tokenizer.alphabets import spell_bytes


class GrammarMatcher(Protocol):
    """One reply's place in a grammar."""

    async def allowed(self) -> int:
        """A bit for each token, from the lowest up, and a last one for whether the reply may end here."""

    def forced_bytes(self) -> bytes:
        """The text that must come next. It may be empty."""

    def accept(self, token: int) -> bool: ...
    def close(self) -> None: ...


class GrammarVocabulary(ABC):
    def __init__(self, tokens: Sequence[bytes]) -> None:
        self.tokens, self.all = tokens, (1 << len(tokens)) - 1
        lengths = np.array([len(token) for token in tokens], np.int32)
        self.longer_than = cache(lambda length: _bits(lengths > length))  # the mask of such tokens

    @abstractmethod
    async def matcher(self, grammar: Grammar) -> GrammarMatcher: ...

    @abstractmethod
    def close(self) -> None: ...


async def open_vocabulary(tokens: Sequence[bytes]) -> GrammarVocabulary:
    """`tokens` are what each id adds to a text. One that adds nothing is never allowed."""
    if find_spec("llguidance"):
        return _LlGuidance(tokens)
    return _XGrammar(await host.load_script("xgrammar"), tokens)


def _too_complex(reason: object) -> UnsupportedError:
    return UnsupportedError(f"The constraint is too intricate ({reason!s:.300}). Simplify it.")


def _bits(bools: Array) -> int:
    return int.from_bytes(np.packbits(bools, bitorder="little").tobytes(), "little")


class _LlGuidance(GrammarVocabulary):
    def __init__(self, tokens: Sequence[bytes]) -> None:
        import llguidance

        super().__init__(tokens)

        class Tokens(SimpleNamespace):
            def __call__(self, text: bytes) -> list[int]:
                return []  # With no tokenizer to go by, llguidance allows every way to spell a text.

        given = Tokens(tokens=[*tokens, b"end"], eos_token_id=len(tokens), bos_token_id=None)
        given.special_token_ids = [len(tokens)]
        self.tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(given))

    async def matcher(self, grammar: Grammar) -> GrammarMatcher:
        return _LlGuidanceMatcher(self.tokenizer, grammar)

    def close(self) -> None:
        pass


class _LlGuidanceMatcher:
    def __init__(self, tokenizer: Any, grammar: Grammar) -> None:
        from llguidance import LLMatcher

        source = '%llguidance {"no_forcing": true}\n' + grammar.lark()
        self.matcher = LLMatcher(tokenizer, source, log_level=0)

    async def allowed(self) -> int:
        bits = self.matcher.compute_bitmask()
        if self.matcher.is_error():
            raise _too_complex(self.matcher.get_error())
        return int.from_bytes(bits, "little")

    def forced_bytes(self) -> bytes:
        return bytes(self.matcher.compute_ff_bytes())

    def accept(self, token: int) -> bool:
        return self.matcher.try_consume_tokens([token]) == 1

    def close(self) -> None:
        pass


class _XGrammar(GrammarVocabulary):
    """xgrammar tries every token at every place in a grammar, and each length of a string is a place.

    So a grammar with limits on length is matched twice. The whole vocabulary meets it without the limits. The
    exact grammar meets only the odd tokens, which may open or close a string, and a stand-in for each length
    of the others.
    """

    def __init__(self, script: Any, tokens: Sequence[bytes]) -> None:
        super().__init__(tokens)
        self.texts = [token.decode(errors="replace") for token in tokens]
        is_odd = re.compile(r'[\0-\x1f"\\<>\ufffd]|^$').search
        self.odd = np.array([index for index, text in enumerate(self.texts) if is_odd(text)], np.int32)
        self.is_odd = np.isin(np.arange(len(tokens)), self.odd)
        lengths = np.array([len(text) for text in self.texts])
        stand_ins = ["\ue000".encode() * length for length in range(1, lengths[~self.is_odd].max() + 1)]
        self.places = len(self.odd) + lengths - 1  # of each token, among the few
        self.places[self.odd] = np.arange(len(self.odd))
        self.spread = lru_cache(16)(self._spread)
        self.whole, self.reduced = (
            script.Vocabulary.new(json.dumps([spell_bytes(token) for token in each]))
            for each in ([*tokens, stand_ins[0]], [*(tokens[index] for index in self.odd), *stand_ins])
        )

    def _spread(self, few: bytes, in_a_string: bool) -> int:
        """The mask of the whole vocabulary, from the exact grammar's mask of the few."""
        exact = np.unpackbits(np.frombuffer(few, np.uint8), bitorder="little").view(bool)
        return _bits(exact[self.places] | ~(self.is_odd | in_a_string))

    async def matcher(self, grammar: Grammar) -> GrammarMatcher:
        try:
            exact = await self.reduced.matcher(grammar.ebnf()) if grammar.loose else None
            return _XGrammarMatcher(self, await self.whole.matcher(grammar.ebnf(loose=True)), exact)
        except Exception as error:  # whatever JavaScript threw
            raise _too_complex(error) from error

    def close(self) -> None:
        self.whole.close()
        self.reduced.close()


class _XGrammarMatcher:
    def __init__(self, vocabulary: _XGrammar, loose: Any, exact: Any) -> None:
        self.vocabulary, self.loose, self.exact = vocabulary, loose, exact

    async def allowed(self) -> int:
        words, count = self.vocabulary, len(self.vocabulary.texts)
        bits = int.from_bytes((await self.loose.getNextTokenBitmask()).to_bytes(), "little")
        allowed, in_a_string, may_end = bits & words.all, bool(bits >> count & 1), bits >> count + 1 & 1
        if self.exact:
            allowed &= words.spread((await self.exact.getNextTokenBitmask()).to_bytes(), in_a_string)
        return allowed | may_end << count

    def forced_bytes(self) -> bytes:
        """xgrammar's bytes arrive as text, in which a part of a character is U+FFFD."""
        return str(self.loose.findJumpForwardString()).partition("\ufffd")[0].encode()

    def accept(self, token: int) -> bool:
        words = self.vocabulary
        if self.exact and words.is_odd[token]:
            return bool(self.exact.acceptToken(int(words.places[token])) and self.loose.acceptToken(token))
        return bool(
            (not self.exact or self.exact._acceptString(words.texts[token])) and self.loose.acceptToken(token)
        )

    def close(self) -> None:
        for matcher in filter(None, (self.loose, self.exact)):
            matcher.dispose()
