"""OpenAI's routes, and the bodies of their HTTP responses. The caller finds the model and sends the bytes."""

import json
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from importlib import import_module

from jird.errors import SourceError
from jird.model import Model
from jird.openai.errors import failure
from jird.openai.fields import Json, one_of

# The module of each path that takes a POST. It is imported at its first request.
ROUTES = {
    "chat/completions": "chat",
    "completions": "completions",
    "responses": "responses",
    "embeddings": "embeddings",
    "rerank": "rerank",
    "audio/transcriptions": "transcriptions",
    "audio/translations": "translations",
    "audio/speech": "speech",
}


async def respond(path: str, model: Model, body: Json) -> AsyncGenerator[str | bytes, None]:
    """The media type of a response, then the pieces of its body. A bad request raises before either."""
    module = import_module(f"jird.openai.{ROUTES[path]}")
    if hasattr(module, "audio"):
        pieces = module.audio(model, body)
    elif hasattr(module, "stream") and body.get("stream") is not None and one_of(body, "stream", False, True):
        pieces = _server_sent_events(module.stream(model, body))
    else:
        result = await module.create(model, body)
        yield "text/plain; charset=utf-8" if isinstance(result, str) else "application/json"
        yield result if isinstance(result, str) else json.dumps(result)
        return
    async with aclosing(pieces):
        async for piece in pieces:
            yield piece


def models(names: Iterable[str], name: str | None) -> Json:
    """The list of the models, or the one with `name`."""
    cards = {each: {"id": each, "object": "model", "created": 0, "owned_by": "jird"} for each in names}
    if name is not None and name not in cards:
        raise unknown_model(name, cards)
    return {"object": "list", "data": list(cards.values())} if name is None else cards[name]


def unknown_model(name: object, names: Iterable[str]) -> SourceError:
    known = ", ".join(names)
    remedy = f"The models are {known}." if known else "None was given at the start."
    return SourceError(f"There is no model {name!r:.200}. {remedy}")


async def _server_sent_events(chunks: AsyncGenerator[Json, None]) -> AsyncGenerator[str, None]:
    """A failure after the first chunk is an event too. Only the Responses API names and numbers events."""
    async with aclosing(chunks):
        last = await anext(chunks)
        yield "text/event-stream"
        yield _event(last)
        try:
            async for last in chunks:
                yield _event(last)
        except Exception as error:
            _, event = failure(error)
            if "type" in last:
                event |= event["error"] | {"type": "error", "sequence_number": last["sequence_number"] + 1}
            yield _event(event)
    if "type" not in last:
        yield "data: [DONE]\n\n"


def _event(data: Json) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
