"""Generated ids become streamed text: decode, set thinking and calls apart, watch for stop strings."""

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any, Literal

from jird.errors import RequestError
from jird.text.tokenizer.tokenizer import Tokenizer, backend_of

# A "call" is a name and arguments. An "unfinished" one is a name and the start of their JSON.
Piece = tuple[Literal["text", "thinking", "call", "unfinished"], Any]
# "message": a chat message, which stands alone and may open with thinking. The others continue the prompt's
# text or its thinking, and keep the space that separates them from its last word.
ReplyStart = Literal["message", "text", "thinking"]

_CONTEXT = 4  # prompt tokens that tell the detokenizer that it is not at the start of a text
_OPENING = 32  # prompt tokens within which a template may have opened the thinking


class ReplyText:
    """The text of one reply."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt_ids: Sequence[int],
        *,
        stop: Sequence[str] = (),
        start: ReplyStart,
        kept: Collection[str] = (),
        calls: "CallText | None" = None,
    ) -> None:
        """Special tokens are omitted from the text, unless they are in `kept`."""
        self._backend = backend = backend_of(tokenizer)
        self._detokenizer = backend.detokenizer()
        self._stops = _StopStrings(stop)
        self.calls = calls
        self._skipped = backend.special.difference(kept)
        markers = thinking_markers(tokenizer)
        if start != "text":
            self._skipped -= _tokens_of(markers)
        if start == "message":
            self._thinking = _Thinking(
                markers, "starting" if ends_in_thinking(tokenizer, prompt_ids) else "undecided"
            )
        else:
            self._thinking = _Thinking(markers, "answer" if start == "text" else "thinking")
            context = islice(filter(None, map(self._token, reversed(prompt_ids))), _CONTEXT)
            for token in reversed(list(context)):
                self._detokenizer.push(token)
            self._detokenizer.flush()

    @property
    def stopped(self) -> bool:
        """Whether a stop string was met. The text ends before it."""
        return self._stops.met

    @property
    def is_thinking(self) -> bool:
        return self._thinking.state in ("starting", "thinking")

    def push(self, token_id: int) -> list[Piece]:
        """The pieces that no later token can change."""
        token = self._token(token_id)
        return [] if token is None else self._route(self._detokenizer.push(token), last=False)

    def finish(self) -> list[Piece]:
        """The pieces that were held back."""
        return self._route(self._detokenizer.flush(), last=True)

    def _token(self, token_id: int) -> str | None:
        token = self._backend.token(token_id) if 0 <= token_id < 2**32 else None
        return None if token in self._skipped else token

    def _route(self, text: str, last: bool) -> list[Piece]:
        thought, answer = self._thinking.push(text, last)
        pieces: list[Piece] = [("thinking", thought)]
        parts: list[Piece] = self.calls.push(answer, last) if self.calls else [("text", answer)]
        for kind, part in parts:
            if kind == "text":
                pieces.append(("text", self._stops.push(part, last=False)))
            elif not self.stopped:
                pieces += [("text", self._stops.push("", last=True)), (kind, part)]
        pieces.append(("text", self._stops.push("", last)))
        return [piece for piece in pieces if piece[1]]


class CallText:
    """Sorts an answer into text and calls. What only looks like a call stays text.

    Without markers, an answer that starts with a brace is held to its end, and may then turn out to be calls.
    """

    def __init__(
        self,
        markers: tuple[str, str],
        read: Callable[[str], list[Any] | None],
        peek: Callable[[str], tuple[str, str] | None] | None = None,
    ) -> None:
        (self._open, self._close), self._read, self._peek = markers, read, peek
        self._held = ""
        self._has_text = self._after_call = False
        self._tried = 0  # of what is held: no call ends before this

    @property
    def unfinished(self) -> str:
        """The text so far of a call that has begun."""
        text = self._held.lstrip()
        begun = text.startswith(self._open) if self._open else text.startswith("{") and not self._has_text
        return text if begun else ""

    def push(self, text: str, last: bool) -> list[Piece]:
        self._held += text
        pieces: list[Piece] = []
        while True:
            if not self.unfinished:
                pieces.append(("text", self._take_text(last)))
            if not (call := self.unfinished):
                return pieces
            end = call.find(self._close, max(self._tried, len(self._open))) if self._close else -1
            if end < 0 and not last:
                begun = self._peek and self._peek(call[len(self._open) :])
                return [*pieces, ("unfinished", begun)] if begun else pieces
            if calls := self._read(call[len(self._open) : None if end < 0 else end]):
                pieces += [("call", each) for each in calls]
                self._held = "" if end < 0 else call[end + len(self._close) :]
                self._tried, self._after_call = 0, True
            elif end < 0:
                text, self._held = self._held, ""
                return [*pieces, ("text", text)]
            else:
                self._tried = end + 1  # that marker may have been within a string

    def _take_text(self, last: bool) -> str:
        """Takes the held text up to a call or what may start one, without the white space around calls."""
        text = self._held
        if self._open and self._open in text:
            end = len(text[: text.index(self._open)].rstrip())
        elif last:
            end = len(text)
        else:
            end = len(text[: marker_start(text, self._open) if self._open else None].rstrip())
        text, self._held = text[:end], text[end:]
        if self._after_call and not self._has_text:
            text = text.lstrip()
        self._has_text |= bool(text)
        return text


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
        end = (
            len(text) if last else min((marker_start(text, stop) for stop in self._stops), default=len(text))
        )
        self._held = text[end:]
        return text[:end]


class _Thinking:
    """Sorts text into thinking and answer, dropping the markers and the white space around them."""

    def __init__(
        self, markers: tuple[str, str], state: Literal["undecided", "starting", "thinking", "ended", "answer"]
    ) -> None:
        self._open, self._close = markers
        self.state = state
        self._spaces: list[str] = []  # held until it is known whether a marker follows
        self._held = ""  # after those spaces: what may be the start of a marker

    def push(self, text: str, last: bool) -> tuple[str, str]:
        text, self._held = self._held + text, ""
        thought = ""
        if self.state == "undecided":
            opening = text.lstrip()
            if opening.startswith(self._open):
                self.state, text = "starting", opening.removeprefix(self._open)
                self._spaces.clear()
            elif self._open.startswith(opening) and not last:
                return "", self._hold(text, len(text) - len(opening))
            else:
                self.state, text = "answer", self._release(text)
        if self.state == "starting" and (text := text.lstrip()):
            self.state = "thinking"
        if self.state == "thinking":
            thought, marker, text = text.partition(self._close)
            if marker:
                self.state, thought = "ended", self._hold(thought, len(thought))
            else:
                thought = (
                    self._release(thought)
                    if last
                    else self._hold(thought, marker_start(thought, self._close))
                )
        if self.state == "ended" and (text := text.lstrip()):
            self.state = "answer"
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


def marker_start(text: str, marker: str) -> int:
    """Where the text ends in an unfinished marker, or its length if it does not."""
    start = max(len(text) - len(marker), -1)
    while (start := text.find(marker[0], start + 1)) >= 0:
        if marker.startswith(text[start:]):
            return start
    return len(text)


def thinking_markers(tokenizer: Tokenizer) -> tuple[str, str]:
    """The markers that open and close thinking. Gemma 4 has its own."""
    if tokenizer.token_id("<|channel>") is None:
        return "<think>", "</think>"
    return "<|channel>thought", "<channel|>"


def _tokens_of(markers: tuple[str, str]) -> set[str]:
    return {marker[: marker.index(">") + 1] for marker in markers}


def ends_in_thinking(tokenizer: Tokenizer, prompt_ids: Sequence[int]) -> bool:
    """Whether the template opened the reply's thinking. A marker that a message mentions does not count."""
    backend, (opening, closing) = backend_of(tokenizer), thinking_markers(tokenizer)
    boundaries = backend.special - _tokens_of((opening, closing))
    start = len(prompt_ids)
    while (
        start > max(len(prompt_ids) - _OPENING, 0) and backend.token(prompt_ids[start - 1]) not in boundaries
    ):
        start -= 1
    before, marker, after = backend.decode(list(prompt_ids[start:]), False).rpartition(opening)
    opens_a_line = not before.rpartition("\n")[2].strip()
    return bool(marker) and closing not in after and (opens_a_line or not after.strip())
