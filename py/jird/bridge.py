"""The Python side of jird.js: requests come in as JSON, and each is answered by messages with its id.

A request is `{id, method, model, input, options}`, where `model` is a number that the caller chose
when loading. Any number of `{id, event}` messages answer it, and then one `{id, result}` or
`{id, error: {name, message}}`. Two methods get no answer: `abort` cancels the request with that id,
and `close` frees the model.
"""

import asyncio
import dataclasses
import inspect
import json
import logging
import re
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import numpy as np

import jird
from jird.errors import JirdError, RequestError


class Bridge:
    def __init__(self, send: Callable[[str, bytes | None], None]) -> None:
        """`send` takes a message as JSON and, if its result is an array, the array's float32 bytes."""
        self._send = send
        self._models: dict[int, jird.Model] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def receive(self, text: str, files: object = None) -> None:
        """`files` are those that a user picked, which JSON cannot carry. They stand for the input."""
        request = json.loads(text)
        if files is not None:
            request["input"] = files
        if request["method"] == "abort":
            if task := self._tasks.get(request["id"]):
                task.cancel()
        elif request["method"] == "close":
            if model := self._models.pop(request["model"], None):
                model.close()
        else:
            task = self._tasks[request["id"]] = asyncio.ensure_future(self._answer(request))
            task.add_done_callback(lambda _: self._tasks.pop(request["id"]))

    async def _answer(self, request: dict[str, Any]) -> None:
        def post(data: bytes | None = None, **message: object) -> None:
            self._send(json.dumps({"id": request["id"], **message}, default=_camel_case_fields), data)

        try:
            result = await self._call(request, lambda event: post(event=event))
            if isinstance(result, np.ndarray):
                post(result.astype(np.float32, copy=False).tobytes(), result=result.shape)
            else:
                post(result=result)
        except JirdError as error:
            post(error={"name": type(error).__name__, "message": str(error)})
        except Exception as error:
            logging.getLogger("jird").exception("%s failed", request["method"])
            message = f"Jird failed unexpectedly ({type(error).__name__}: {error}). The console has details."
            post(error={"name": JirdError.__name__, "message": message})

    async def _call(self, request: dict[str, Any], emit: Callable[[object], None]) -> object:
        method = request["method"]
        given: Any = request.get("input")  # The model checks it.
        options = {_snake_case(name): value for name, value in request["options"].items()}
        match method:
            case "start":
                return None
            case "load":
                _check_options(jird.load, options)
                model = self._models[request["model"]] = await jird.load(given, on_progress=emit, **options)
                return model.info
            case "estimate":
                _check_options(jird.estimate, options)
                return await jird.estimate(given, **options)
            case "cachedModels":
                return await jird.cached_models()
            case "deleteCached":
                await jird.delete_cached(given)
                return None
            case "doctor":
                return await jird.doctor()
            case "bench":
                _check_options(jird.bench, options, passed_to=jird.load)
                return await jird.bench(given, on_progress=emit, **options)
        if request.get("model") not in self._models:
            raise RequestError("This model is closed. Load it again.")
        model = self._models[request["model"]]
        match method:
            case "chat":
                return await model.chat(given, **options)
            case "complete":
                return await model.complete(given, **options)
            case "events":
                async with aclosing(model.events(given, **options)) as events:
                    async for event in events:
                        emit(event)
                return None
            case "logits":
                _check_options(model.logits, options)
                return await model.logits(given)
            case "encode":
                _check_options(model.tokenizer.encode, options)
                return model.tokenizer.encode(given, **options)
            case "decode":
                _check_options(model.tokenizer.decode, options)
                return model.tokenizer.decode(given, **options)
        raise RequestError(f"Jird has no method {method!r}. Serve jird.js and its wheels from one build.")


def _check_options(
    function: Callable[..., object], options: dict[str, Any], passed_to: Callable[..., object] | None = None
) -> None:
    known = [
        name
        for each in (function, passed_to)
        if each
        for name in list(inspect.signature(each).parameters)[1:]
    ]
    if unknown := options.keys() - known:
        raise RequestError(
            f"{function.__name__} has no option {', '.join(map(_camel_case, sorted(unknown)))}."
        )


def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def _snake_case(name: str) -> str:
    if name != _camel_case(name):
        raise RequestError(f"Options are in camelCase in JavaScript: write {_camel_case(name)}, not {name}.")
    return re.sub(r"[A-Z]", lambda match: "_" + match[0].lower(), name)


def _camel_case_fields(value: Any) -> dict[str, object]:
    """Only the fields of dataclasses are renamed. The keys of a dict are data, such as a tool's arguments."""
    return {_camel_case(field.name): getattr(value, field.name) for field in dataclasses.fields(value)}
