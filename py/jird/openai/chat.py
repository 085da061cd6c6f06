"""Chat completions."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import chain
from typing import Any

from jird.errors import RequestError
from jird.generation.options import resolve
from jird.model import Model
from jird.openai.fields import (
    SAMPLING,
    Json,
    one_of,
    read_fields,
    thinks,
    token_logprob,
    total_usage,
    wants_usage,
)
from jird.results import (
    ArgumentsDelta,
    Done,
    Event,
    LogprobDelta,
    TextDelta,
    ThinkingDelta,
    ToolCallDelta,
    Usage,
)
from jird.together import abandon, together

_PASSED_THROUGH = [*SAMPLING, "max_tokens", "n", "tools", "tool_choice", "parallel_tool_calls"]
_PASSED_THROUGH += ["thinking", "continue_final_message", "repetition_detection"]  # extensions
_OTHERS = ["messages", "stream", "stream_options", "max_completion_tokens", "response_format"]
_OTHERS += ["logprobs", "top_logprobs", "reasoning_effort", "add_generation_prompt"]


async def create(model: Model, body: Json) -> Json:
    """A whole completion, accumulated from the chunks of its stream."""
    choices: dict[int, Json] = {}
    whole = {"stream": False, "stream_options": {"include_usage": True}}
    async with aclosing(stream(model, body | whole)) as chunks:
        async for chunk in chunks:
            for piece in chunk["choices"]:
                _accumulate(choices, piece)
    return chunk | {"object": "chat.completion", "choices": list(choices.values())}


async def stream(model: Model, body: Json) -> AsyncGenerator[Json, None]:
    """A completion's chunks. The first waits for the model, so a bad request fails before any is sent."""
    given = read_fields(body, [*_PASSED_THROUGH, *_OTHERS], {"modalities": ["text"], "verbosity": "medium"})
    messages, options = _messages(given.get("messages")), _options(given)
    request = resolve(options, {})
    head: Json = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion.chunk"}
    head |= {"created": int(time.time()), "model": body["model"]}
    usages = [list[Usage]() for _ in range(request.n)]

    async def reply(index: int) -> AsyncGenerator[Json, None]:
        each: Any = options | {"n": 1, "seed": request.sampling.seed + index}
        async with aclosing(_choices(model.events(messages, **each), usages[index])) as choices:
            async for choice in choices:
                yield head | {"choices": [{"index": index, "logprobs": None, "finish_reason": None} | choice]}

    async def whole(index: int) -> list[Json]:
        return [chunk async for chunk in reply(index)]

    # The replies decode together. The first streams, and the others follow it.
    others = asyncio.ensure_future(together(*map(whole, range(1, request.n))))
    try:
        async with aclosing(reply(0)) as chunks:
            async for chunk in chunks:
                yield chunk
        for chunk in chain.from_iterable(await others):
            yield chunk
    finally:
        abandon(others)  # The first reply has raised any error that they have.
    if wants_usage(given):
        yield head | {"choices": [], "usage": total_usage([*chain(*usages)], request.n)}


async def _choices(events: AsyncGenerator[Event, None], usages: list[Usage]) -> AsyncGenerator[Json, None]:
    """One reply, as the choice of each chunk. Its usage is added to `usages`."""
    unsent: list[Json] = []  # log-probabilities go with the text that their tokens become
    calls, begun = list[str](), False  # the ids of the calls that have begun
    async with aclosing(events):
        async for event in events:
            if not begun:
                yield {"delta": {"role": "assistant", "content": ""}}
            begun = True
            match event:
                case LogprobDelta(entry):
                    unsent.append(token_logprob(entry))
                    continue
                case TextDelta(text):
                    logprobs = {"content": unsent, "refusal": None} if unsent else None
                    yield {"delta": {"content": text}, "logprobs": logprobs}
                case ThinkingDelta(text):
                    yield {"delta": {"reasoning_content": text}}
                case ArgumentsDelta(identity, name, text):
                    yield _call_delta(calls, identity, name, text)
                case ToolCallDelta(call) if call["id"] not in calls:
                    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
                    yield _call_delta(calls, call["id"], call["function"]["name"], arguments)
                case Done(reply):
                    usages.append(reply.usage)
                    yield {"delta": {}, "finish_reason": reply.finish_reason}
            unsent = []


def _call_delta(calls: list[str], identity: str, name: str, arguments: str) -> Json:
    """Only a call's first piece names it, since clients join every field that they get twice."""
    piece: Json = {"function": {"arguments": arguments}}
    if identity not in calls:
        calls.append(identity)
        piece = {"id": identity, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"delta": {"tool_calls": [piece | {"index": calls.index(identity)}]}}


def _messages(given: Any) -> Any:
    """Renames the "developer" role to "system", which templates know. The model validates the rest."""
    if not isinstance(given, list):
        return given
    return [
        each | {"role": "system"} if isinstance(each, dict) and each.get("role") == "developer" else each
        for each in given
    ]


def _options(given: Json) -> Json:
    options = {key: given[key] for key in _PASSED_THROUGH if key in given}
    options["stream_arguments"] = bool(given.get("stream"))
    # vLLM's clients turn this off to continue a message.
    if "add_generation_prompt" in given:
        one_of(given, "add_generation_prompt", not given.get("continue_final_message"))
    if "max_completion_tokens" in given:
        options["max_tokens"] = given["max_completion_tokens"]
    if one_of(given, "logprobs", False, True):
        options["logprobs"] = given.get("top_logprobs", 0)
    elif given.get("top_logprobs"):
        raise RequestError("top_logprobs needs logprobs to be true.")
    if "reasoning_effort" in given:
        options["thinking"] = thinks(given, "reasoning_effort")
    match given.get("response_format", {"type": "text"}):
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            options["schema"] = schema
        case {"type": "json_object" | "text" as kind}:
            options |= {"json": True} if kind == "json_object" else {}
        case other:
            raise RequestError(
                f'response_format must be of the type "text", "json_object" or "json_schema", '
                f"the last with a schema, not {other!r:.200}."
            )
    return options


def _accumulate(choices: dict[int, Json], piece: Json) -> None:
    message: Json = {"role": "assistant", "content": "", "refusal": None}
    choice = choices.setdefault(
        piece["index"], {"index": piece["index"], "message": message, "logprobs": None}
    )
    message, delta = choice["message"], piece["delta"]
    for key in delta.keys() & {"content", "reasoning_content"}:
        message[key] = (message.get(key) or "") + delta[key]
    for call in delta.get("tool_calls", []):
        message.setdefault("tool_calls", []).append({key: call[key] for key in ("id", "type", "function")})
        message["content"] = message["content"] or None
    if piece["logprobs"] and choice["logprobs"]:
        choice["logprobs"]["content"] += piece["logprobs"]["content"]
    choice["logprobs"], choice["finish_reason"] = (
        choice["logprobs"] or piece["logprobs"],
        piece["finish_reason"],
    )
