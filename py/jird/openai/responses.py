"""The Responses API, without stored state."""

import secrets
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import count

from jird.model import Model
from jird.openai.fields import Json, token_logprob
from jird.openai.response_input import read_request
from jird.results import (
    ArgumentsDelta,
    Done,
    Event,
    LogprobDelta,
    Reply,
    TextDelta,
    ThinkingDelta,
    ToolCallDelta,
)

# A response repeats these fields of its request. The values are their defaults.
_REPEATED: Json = dict.fromkeys(["instructions", "max_output_tokens", "temperature", "top_p", "reasoning"])
_REPEATED |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}}
_REPEATED |= {"text": {"format": {"type": "text"}}, "truncation": "disabled", "store": False}


async def create(model: Model, body: Json) -> Json:
    """The response that ends the stream."""
    async with aclosing(stream(model, body)) as events:
        async for event in events:
            last = event
    return dict(last["response"])


async def stream(model: Model, body: Json) -> AsyncGenerator[Json, None]:
    """A response's events. The first waits for the model, so a bad request fails before any is sent."""
    messages, options = read_request(body)
    builder, numbers = _ResponseBuilder(body), count()
    async with aclosing(model.events(messages, **options, stream_arguments=True)) as events:
        async for event in events:
            for kind, fields in builder.push(event):
                yield {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}


Events = Iterator[tuple[str, Json]]


class _ResponseBuilder:
    """Turns the events of a reply into output items, and into the events that open, fill and close them."""

    def __init__(self, body: Json) -> None:
        self.response: Json = {"id": _new_id("resp"), "object": "response", "created_at": int(time.time())}
        self.response |= {"model": body["model"], "status": "in_progress", "output": [], "usage": None}
        self.response |= {"error": None, "incomplete_details": None}
        self.response |= {
            key: value if body.get(key) is None else body[key] for key, value in _REPEATED.items()
        }
        self.begun = False
        self.output: list[Json] = []  # the items that are done
        self.item: Json = {}  # the open one
        self.part_type = ""  # of the open item's one part
        self.pieces: list[str] = []
        self.logprobs: list[Json] = []  # of the pieces
        self.unsent: list[Json] = []  # log-probabilities go with the text that their tokens become
        self.reasoning_tokens = 0

    def push(self, event: Event) -> Events:
        if not self.begun:
            self.begun = True
            yield "created", {"response": self.response}
            yield "in_progress", {"response": self.response}
        match event:
            case LogprobDelta(entry):
                self.unsent.append(token_logprob(entry))
                return
            case ThinkingDelta(text, token_count):
                self.reasoning_tokens = token_count
                yield from self._open("reasoning_text")
                self.pieces.append(text)
                yield "reasoning_text.delta", self._place() | {"delta": text}
            case TextDelta(text):
                yield from self._open("output_text")
                self.pieces.append(text)
                self.logprobs += self.unsent
                yield "output_text.delta", self._place() | {"delta": text, "logprobs": self.unsent}
            case ArgumentsDelta(identity, name, text):
                if self.item.get("call_id") != identity:
                    yield from self._open_call(identity, name)
                self.pieces.append(text)
                yield "function_call_arguments.delta", self._call_place() | {"delta": text}
            case ToolCallDelta():
                yield from self._close_call("completed")
            case Done(reply):
                yield from self._finish(reply)
        self.unsent = []

    def _open(self, part_type: str) -> Events:
        if self.part_type == part_type:
            return
        yield from self._close("completed")
        self.part_type, self.pieces, self.logprobs = part_type, [], []
        if part_type == "output_text":
            self.item = {"id": _new_id("msg"), "type": "message", "role": "assistant"}
        else:
            self.item = {"id": _new_id("rs"), "type": "reasoning", "summary": []}
        yield self._added(self.item | {"content": []})
        yield "content_part.added", self._place() | {"part": self._part()}

    def _close(self, status: str) -> Events:
        yield from self._close_call("incomplete")
        if not self.part_type:
            return
        part = self._part()
        fields = {key: part[key] for key in ("text", "logprobs") if key in part}
        yield f"{self.part_type}.done", self._place() | fields
        yield "content_part.done", self._place() | {"part": part}
        yield self._done(self.item | {"status": status, "content": [part]})
        self.part_type = ""

    def _open_call(self, identity: str, name: str) -> Events:
        yield from self._close("completed")
        self.item = {"id": _new_id("fc"), "type": "function_call", "call_id": identity, "name": name}
        self.pieces = []
        yield self._added(self.item | {"arguments": ""})

    def _close_call(self, status: str) -> Events:
        if "call_id" in self.item:
            written = {"name": self.item["name"], "arguments": "".join(self.pieces)}
            yield "function_call_arguments.done", self._call_place() | written
            yield self._done(self.item | written | {"status": status})
            self.item = {}

    def _finish(self, reply: Reply) -> Events:
        status = "incomplete" if reply.finish_reason == "length" else "completed"
        if not self.output and not self.item:  # an empty reply is still a message
            yield from self._open("output_text")
        yield from self._close(status)
        usage = {
            "input_tokens": reply.usage.prompt_tokens,
            # OpenAI counts the writes to its cache in order to bill them.
            "input_tokens_details": {"cached_tokens": reply.usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": reply.usage.prompt_tokens + reply.usage.completion_tokens,
        }
        details = {"reason": "max_output_tokens"} if status == "incomplete" else None
        ending = {"status": status, "incomplete_details": details, "output": self.output, "usage": usage}
        yield status, {"response": self.response | ending}

    def _added(self, item: Json) -> tuple[str, Json]:
        return "output_item.added", {
            "output_index": len(self.output),
            "item": item | {"status": "in_progress"},
        }

    def _done(self, item: Json) -> tuple[str, Json]:
        self.output.append(item)
        return "output_item.done", {"output_index": len(self.output) - 1, "item": item}

    def _part(self) -> Json:
        part: Json = {"type": self.part_type, "text": "".join(self.pieces)}
        if self.part_type == "output_text":
            part |= {"annotations": [], "logprobs": list(self.logprobs)}
        return part

    def _call_place(self) -> Json:
        return {"item_id": self.item["id"], "output_index": len(self.output)}

    def _place(self) -> Json:
        return self._call_place() | {"content_index": 0}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
