"""Follows a reply through its grammar: which tokens may come next, and which must."""

from collections import deque
from collections.abc import Collection

import numpy as np

from jird.errors import UnsupportedError
from jird.graph import Array
from jird.text import ReplyText, Tokenizer
from jird.text.grammar.masks import GrammarMatcher, GrammarVocabulary


class ConstraintMatcher:
    """A grammar that covers the reply applies once thinking ends. Any other applies from a call's start."""

    def __init__(
        self,
        matcher: GrammarMatcher,
        vocabulary: GrammarVocabulary,
        covers_reply: bool,
        text: ReplyText,
        tokenizer: Tokenizer,
        stop_ids: Collection[int],
    ) -> None:
        self.matcher, self.vocabulary, self.covers_reply = matcher, vocabulary, covers_reply
        self.text, self.tokenizer, self.stop_ids = text, tokenizer, list(stop_ids)
        self.applies = self.diverged = False
        self.complete = False  # as `allowed` last found it
        self._spelling: deque[int] = deque()  # the tokens of the text that the grammar forces next
        self._mask: Array | None = None  # the grammar's, until the next token
        self._last: Array | None = None  # that `allowed` returned
        if covers_reply:  # a reply must not end in its thinking
            self._last = np.ones(len(vocabulary.tokens), bool)
            self._last[self.stop_ids] = False
        self._check()

    def accept(self, token: int) -> None:
        """Advances over a token that the text has consumed."""
        self._mask = None
        if not self.applies:
            self._check()
        elif not self.matcher.accept(token):
            raise UnsupportedError("The constraint is too ambiguous to follow. Simplify it.")
        if self._spelling and self._spelling.popleft() != token:
            self._spelling.clear()

    async def forced_token(self) -> int | None:
        """The next token, as the tokenizer spells it, if the grammar leaves no choice of text.

        The last token of such a text is left to the model if it could merge with what follows.
        """
        if not self.applies:
            return None
        if not self._spelling:
            self._spelling.extend(self._spell(self.matcher.forced_bytes()))
        if len(self._spelling) == 1:
            lengths, mask = self.vocabulary.lengths, await self._grammar_mask()
            if not mask[self._spelling[0]] or lengths[mask].max() > lengths[self._spelling[0]]:
                return None
        return self._spelling[0] if self._spelling else None

    async def allowed(self) -> Array | None:
        """A bool for each token, or None for all. It is the same array for as long as it stays equal."""
        if not self.applies:
            return self._last
        if (forced := await self.forced_token()) is None:
            mask = await self._grammar_mask()
        else:
            mask = np.arange(len(self.vocabulary.tokens)) == forced
        if self._last is None or mask.tobytes() != self._last.tobytes():
            self._last = mask
        return self._last

    def close(self) -> None:
        self.matcher.close()

    async def _grammar_mask(self) -> Array:
        if self._mask is None:
            allowed = await self.matcher.allowed()
            mask, may_end, goes_on = allowed[:-1], bool(allowed[-1]), bool(allowed[:-1].any())
            if not (may_end or goes_on):
                raise UnsupportedError(
                    "The model has no tokens to spell what the constraint asks for. Loosen it."
                )
            mask[self.stop_ids] = may_end and goes_on
            self._mask, self.complete = mask, not goes_on
        return self._mask

    def _spell(self, forced: bytes) -> list[int]:
        """Tokens for a start of these bytes. A tokenizer may add a space, or find a marker that is barred."""
        tokens = []
        for token in self.tokenizer.encode(forced.decode(errors="ignore")) if forced else ():
            spelled = self.vocabulary.tokens[token] if token < len(self.vocabulary.tokens) else b""
            if not (spelled and forced.startswith(spelled)):
                break
            tokens.append(token)
            forced = forced[len(spelled) :]
        return tokens

    def _check(self) -> None:
        if self.covers_reply:
            self.applies = not self.text.is_thinking
        elif not self.diverged and self.text.calls and (begun := self.text.calls.unfinished):
            self.applies = all(map(self.matcher.accept, self.tokenizer.encode(begun)))
            self.diverged = not self.applies
