"""The /v1 of `jird serve`: reads a request within the limits, and sends what jird.openai answers."""

import asyncio
import json
from collections.abc import Coroutine, Iterator
from contextlib import aclosing, suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from jird.cli.access import error_response
from jird.cli.served import ModelPool
from jird.errors import RequestError, UnsupportedError
from jird.openai import routes
from jird.openai.errors import HTTPError
from jird.openai.fields import Json

LARGEST_BODY = 50_000_000  # bytes
MAX_REQUESTS = 64  # running or waiting, over all models
UPLOAD_TIMEOUT = 60  # seconds for which a body may stall, since it holds a place in the queue


class API:
    """An ASGI application."""

    def __init__(self, pool: ModelPool) -> None:
        self.pool = pool
        self.requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_and_note(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            with suppress(ClientDisconnect):
                await self._answer(scope, receive, send_and_note)
        except Exception as error:
            if started:  # Audio has no way to carry an error, so the server breaks the connection.
                raise
            await error_response(error)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"].removeprefix(scope["root_path"]).strip("/")
        first, _, rest = path.partition("/")
        if method == "GET" and first == "models":
            listing = json.dumps(routes.models(self.pool.served, rest or None))
            await Response(listing, media_type="application/json")(scope, receive, send)
            return
        if method != "POST" or path not in routes.ROUTES:
            known = (
                f"It has GET models, and POST {', '.join(routes.ROUTES)}. It stores no responses or files."
            )
            raise HTTPError(404, "unknown_url", f"Jird does not answer {method} /v1/{path:.200}. {known}")
        if self.requests >= MAX_REQUESTS:
            raise HTTPError(
                429, "rate_limit_exceeded", f"{MAX_REQUESTS} requests are under way. Try again soon."
            )
        self.requests += 1
        try:
            request = _limited(scope, receive)
            uploads = path in ("audio/transcriptions", "audio/translations")
            body = await (_read_form if uploads else _read_json)(request)
            _refuse_image_addresses(body)
            await _until_disconnect(self._respond(path, body, send), receive)
        finally:
            self.requests -= 1

    async def _respond(self, path: str, body: Json, send: Send) -> None:
        model = await self.pool.get(body.get("model"))
        async with aclosing(routes.respond(path, model, body)) as pieces:
            headers = [(b"content-type", _encoded(await anext(pieces)))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async for piece in pieces:
                await send({"type": "http.response.body", "body": _encoded(piece), "more_body": True})
        await send({"type": "http.response.body"})


async def _until_disconnect(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Cancels the work if the client hangs up. Once the body is read, that is the only message left."""
    task, hang_up = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    hang_up.add_done_callback(lambda _: task.cancel())
    try:
        await asyncio.wait([task])
    finally:
        hang_up.cancel()
    if not task.cancelled():
        task.result()


def _limited(scope: Scope, receive: Receive) -> Request:
    """A request whose body is refused as soon as it is known to be too large, or when it stalls."""
    size = 0

    def require_small(size: int) -> None:
        if size > LARGEST_BODY:
            message = (
                f"The body of a request may have at most {LARGEST_BODY // 10**6} MB. Send less at a time."
            )
            raise HTTPError(413, "request_too_large", message)

    async def receive_limited() -> Message:
        nonlocal size
        try:
            message = await asyncio.wait_for(receive(), UPLOAD_TIMEOUT)
        except TimeoutError:
            raise HTTPError(
                408, "request_timeout", f"The body stalled for {UPLOAD_TIMEOUT} seconds."
            ) from None
        size += len(message.get("body", b""))
        require_small(size)
        return message

    request = Request(scope, receive_limited)
    require_small(int(request.headers.get("content-length", 0)))
    return request


async def _read_json(request: Request) -> Json:
    try:
        body = json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body of the request is not JSON that can be read ({error}).") from error
    if not isinstance(body, dict):
        raise RequestError("The body of the request must be a JSON object.")
    return body


async def _read_form(request: Request) -> Json:
    """A file is its bytes. The values of a field whose name ends in [] are a list."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise RequestError("The body of the request must be multipart/form-data, with a file and a model.")
    try:
        async with request.form(max_files=1) as form:
            return {
                key.removesuffix("[]"): (
                    form.getlist(key)
                    if key.endswith("[]")
                    else value
                    if isinstance(value, str)
                    else await value.read()
                )
                for key, value in form.items()
            }
    except (HTTPException, ValueError) as error:
        raise RequestError(f"The form cannot be read ({getattr(error, 'detail', error)}).") from error


def _refuse_image_addresses(body: Json) -> None:
    """A client must not make this computer fetch an address, which only this computer might reach."""
    for message in _objects_in(body, "messages", "input"):
        for part in _objects_in(message, "content", "output"):
            image = part.get("image_url")
            url = image.get("url") if isinstance(image, dict) else image
            if isinstance(url, str) and url.lstrip()[:5].lower() != "data:":
                raise UnsupportedError("The server fetches no addresses. Send each image as a data: URL.")


def _objects_in(owner: Json, *keys: str) -> Iterator[Json]:
    for key in keys:
        if isinstance(items := owner.get(key), list):
            yield from (item for item in items if isinstance(item, dict))


def _encoded(piece: str | bytes) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece
