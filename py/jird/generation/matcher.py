"""Follows a reply through its grammar: which tokens may come next, and which must."""

from collections import deque
from collections.abc import Collection

from jird.errors import UnsupportedError
from jird.graph.sampling import ANY_TOKEN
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
        self.text, self.tokenizer, self._stops = text, tokenizer, sum(1 << token for token in set(stop_ids))
        self.applies = self.diverged = False
        self.complete = False  # as `allowed` last found it
        self._spelling: deque[int] = deque()  # the tokens of the text that the grammar forces next
        self._mask: int | None = None  # the grammar's, until the next token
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
            token, mask = self._spelling[0], await self._grammar_mask()
            longer = self.vocabulary.longer_than(len(self.vocabulary.tokens[token]))
            if not mask >> token & 1 or mask & longer:
                return None
        return self._spelling[0] if self._spelling else None

    async def allowed(self) -> int:
        """A bit for each token."""
        if not self.applies:
            return ~self._stops if self.covers_reply else ANY_TOKEN  # a reply must not end in its thinking
        forced = await self.forced_token()
        return await self._grammar_mask() if forced is None else 1 << forced

    def close(self) -> None:
        self.matcher.close()

    async def _grammar_mask(self) -> int:
        if self._mask is None:
            allowed = await self.matcher.allowed()
            tokens, may_end = allowed & self.vocabulary.all, allowed >> len(self.vocabulary.tokens)
            if not (tokens or may_end):
                raise UnsupportedError(
                    "The model has no tokens to spell what the constraint asks for. Loosen it."
                )
            self._mask = tokens | self._stops if tokens and may_end else tokens & ~self._stops
            self.complete = not tokens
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
