"""A reply while it is generated: tokens go in, and events come out."""

import json
import secrets
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from jird.generation.options import Request
from jird.generation.repetition import is_looping
from jird.results import (
    ArgumentsDelta,
    Event,
    FinishReason,
    Logprob,
    LogprobDelta,
    Reply,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from jird.text.reply import Piece, ReplyText

if TYPE_CHECKING:
    from jird.generation.constraint import Constraint

OUT_OF_MEMORY = (
    'Memory ran out, so the reply ends here. Shorten the chat, or load the model with kv_dtype="q8".'
)


class Completion:
    def __init__(
        self, text: ReplyText, stop_ids: Collection[int], constraint: "Constraint | None", request: Request
    ) -> None:
        self.text, self.stop_ids, self.constraint = text, stop_ids, constraint
        self.tokens: list[int] = []
        self.logprobs: list[Logprob] = []
        self.calls: list[ToolCall] = []
        self.parts: dict[str, list[str]] = {"text": [], "thinking": []}
        self.request = request
        self.streamed: tuple[str, str, str] | None = None  # of an unfinished call: id, name, arguments so far
        self.stopped = self.looping = False

    def push(self, token: int, logprob: Logprob | None = None) -> list[Event]:
        self.tokens.append(token)
        events: list[Event] = []
        if logprob:
            self.logprobs.append(logprob)
            events.append(LogprobDelta(logprob, len(self.tokens)))
        if token not in self.stop_ids:
            events += self._events(self.text.push(token))
        self.stopped = token in self.stop_ids or self.text.stopped or self._has_final_call()
        if self.request.repetition_detection and not self.stopped:
            self.stopped = self.looping = is_looping(
                self.tokens, self.parts["text"] or self.parts["thinking"]
            )
        return events

    def finish(self) -> list[Event]:
        return self._events(self.text.finish())

    def reply(self, usage: Usage, out_of_memory: bool) -> Reply:
        text, thinking = ("".join(self.parts[kind]) for kind in ("text", "thinking"))
        reason = self._finish_reason()
        parsed = self.constraint.parse(text) if self.constraint and reason == "stop" else None
        notices = (OUT_OF_MEMORY,) if out_of_memory else ()
        fields = text, thinking, self.calls, self.tokens, reason, usage, parsed, tuple(self.logprobs)
        return Reply(*fields, notices=notices)

    def _finish_reason(self) -> FinishReason:
        if self.looping:
            return "repetition"
        return "length" if not self.stopped else "tool_calls" if self.calls else "stop"

    def _has_final_call(self) -> bool:
        return bool(self.calls and self.constraint and not self.constraint.parallel)

    def _events(self, pieces: list[Piece]) -> list[Event]:
        events: list[Event] = []
        for kind, piece in pieces:
            if kind in self.parts:
                self.parts[kind].append(piece)
                events.append((TextDelta if kind == "text" else ThinkingDelta)(piece, len(self.tokens)))
            elif not self._has_final_call():
                events += self._call(*piece) if kind == "call" else self._stream(*piece)[1]
        return events

    def _call(self, name: str, arguments: dict[str, Any]) -> list[Event]:
        identity, events = self._stream(name, json.dumps(arguments, ensure_ascii=False))
        call = ToolCall(id=identity, type="function", function={"name": name, "arguments": arguments})
        self.calls.append(call)
        self.streamed = None
        return [*(events if self.request.stream_arguments else ()), ToolCallDelta(call, len(self.tokens))]

    def _stream(self, name: str, arguments: str) -> tuple[str, list[Event]]:
        """A call's id, and what is new in its arguments. One that takes back what was sent starts anew."""
        identity, sent_name, sent = self.streamed or ("", "", "")
        if name != sent_name or not arguments.startswith(sent):
            identity, sent = f"call_{secrets.token_hex(8)}", ""
        self.streamed, new = (identity, name, arguments), arguments[len(sent) :]
        return identity, [ArgumentsDelta(identity, name, new, len(self.tokens))] if new else []
