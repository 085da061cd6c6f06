"""Generated ids become streamed text: decode, set the thinking apart, watch for stop strings."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

from jird.errors import RequestError
from jird.text.tokenizer import Backend, Tokenizer, backend_of

Piece = tuple[Literal["text", "thinking"], str]

_OPEN, _CLOSE = "<think>", "</think>"
_CONTEXT = 4  # prompt tokens that tell the decoder that it is not at the start of a text
_OPENING = 32  # prompt tokens within which a template may have opened the thinking


class ReplyText:
    """The text of one reply.

    With `split_thinking` the reply is a chat message, which stands alone and may open with thinking.
    Without it the reply continues the prompt, and keeps the space that parts it from the last word.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt_ids: Sequence[int],
        *,
        stop: Sequence[str] = (),
        split_thinking: bool,
    ) -> None:
        self._backend = backend = backend_of(tokenizer)
        self._decoder = backend.decoder()
        self._stops = _StopStrings(stop)
        if split_thinking:
            self._skipped = backend.special - {_OPEN, _CLOSE}
            self._thinking = _Thinking("starting" if _ends_in_thinking(backend, prompt_ids) else "undecided")
        else:
            self._skipped = backend.special
            self._thinking = _Thinking("answer")
            context = islice(filter(None, map(self._token, reversed(prompt_ids))), _CONTEXT)
            for token in reversed(list(context)):
                self._decoder.push(token)
            self._decoder.flush()

    @property
    def stopped(self) -> bool:
        """Whether a stop string was met. The text ends before it."""
        return self._stops.met

    def push(self, token_id: int) -> list[Piece]:
        """The pieces that no later token can change."""
        token = self._token(token_id)
        return [] if token is None else self._route(self._decoder.push(token), last=False)

    def finish(self) -> list[Piece]:
        """The pieces that were held back."""
        return self._route(self._decoder.flush(), last=True)

    def _token(self, token_id: int) -> str | None:
        token = self._backend.token(token_id) if 0 <= token_id < 2**32 else None
        return None if token in self._skipped else token

    def _route(self, text: str, last: bool) -> list[Piece]:
        thought, answer = self._thinking.push(text, last)
        pieces: list[Piece] = [("thinking", thought), ("text", self._stops.push(answer, last))]
        return [piece for piece in pieces if piece[1]]


class _StopStrings:
    def __init__(self, stop: Sequence[str]) -> None:
        stops = [stop] if isinstance(stop, str) else stop
        if not isinstance(stops, Sequence) or not all(isinstance(each, str) and each for each in stops):
            raise RequestError(f"stop must be a string or a list of strings, none of them empty: {stop!r}.")
        self._stops = tuple(stops)
        self._held = ""
        self.met = False

    def push(self, text: str, last: bool) -> str:
        if self.met:
            return ""
        text = self._held + text
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.met = True
            return text[: min(found)]
        end = len(text) if last else min((_partial(text, stop) for stop in self._stops), default=len(text))
        self._held = text[end:]
        return text[:end]


class _Thinking:
    """Sorts text into thinking and answer, dropping the markers and the white space around them."""

    def __init__(self, state: Literal["undecided", "starting", "thinking", "ended", "answer"]) -> None:
        self._state = state
        self._spaces: list[str] = []  # held until it is known whether a marker follows
        self._held = ""  # after those spaces: what may be the start of a marker

    def push(self, text: str, last: bool) -> tuple[str, str]:
        text, self._held = self._held + text, ""
        thought = ""
        if self._state == "undecided":
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._state, text = "starting", opening.removeprefix(_OPEN)
                self._spaces.clear()
            elif _OPEN.startswith(opening) and not last:
                return "", self._hold(text, len(text) - len(opening))
            else:
                self._state, text = "answer", self._release(text)
        if self._state == "starting" and (text := text.lstrip()):
            self._state = "thinking"
        if self._state == "thinking":
            thought, marker, text = text.partition(_CLOSE)
            if marker:
                self._state, thought = "ended", self._hold(thought, len(thought))
            else:
                thought = self._release(thought) if last else self._hold(thought, _partial(thought, _CLOSE))
        if self._state == "ended" and (text := text.lstrip()):
            self._state = "answer"
        return thought, text

    def _hold(self, text: str, start: int) -> str:
        """Hold back `text[start:]` and the white space before it, and give the rest."""
        body = text[:start].rstrip()
        released = body and self._release(body)
        self._spaces.append(text[len(body) : start])
        self._held = text[start:]
        return released

    def _release(self, text: str) -> str:
        spaces, self._spaces = self._spaces, []
        return "".join(spaces) + text


def _partial(text: str, marker: str) -> int:
    """Where the text ends in an unfinished marker, or its length if it does not."""
    start = max(len(text) - len(marker), -1)
    while (start := text.find(marker[0], start + 1)) >= 0:
        if marker.startswith(text[start:]):
            return start
    return len(text)


def _ends_in_thinking(backend: Backend, prompt_ids: Sequence[int]) -> bool:
    """Whether the template opened a <think> for the reply. One that a message mentions does not count."""
    boundaries = backend.special - {_OPEN, _CLOSE}
    start = len(prompt_ids)
    while (
        start > max(len(prompt_ids) - _OPENING, 0) and backend.token(prompt_ids[start - 1]) not in boundaries
    ):
        start -= 1
    before, marker, after = backend.decode(list(prompt_ids[start:]), False).rpartition(_OPEN)
    opens_a_line = not before.rpartition("\n")[2].strip()
    return bool(marker) and _CLOSE not in after and (opens_a_line or not after.strip())
