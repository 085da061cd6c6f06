"""The Python side of jird.js, which calls Python's functions and methods by name. See web/protocol.ts.

Values travel as JSON. What JSON cannot hold stands in it as `{"\\0": [kind, ...]}`: arrays, bytes and the
browser's own objects go beside the text as attachments, and any other object stays here behind a handle.
"""

import asyncio
import dataclasses
import inspect
import json
import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from functools import lru_cache
from importlib import import_module
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

import jird
from jird.errors import JirdError, RequestError
from jird.keywords import require_known

MARK = "\0"


class Bridge:
    def __init__(self, send: Callable[[str, list[object]], None]) -> None:
        """`send` takes a message as JSON, and its attachments."""
        self._send = send
        self._objects: dict[int, Any] = {}
        self._handles = count(1)
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def receive(self, text: str, attachments: Sequence[Any] = ()) -> None:
        request = json.loads(text)
        match request:
            case {"abort": number}:
                if task := self._tasks.get(number):
                    task.cancel()
            case {"close": handle}:
                getattr(self._objects.pop(handle, None), "close", lambda: None)()
            case {"id": number}:
                task = self._tasks[number] = asyncio.ensure_future(self._answer(request, attachments))
                task.add_done_callback(lambda _: self._tasks.pop(number))

    async def _answer(self, request: dict[str, Any], attachments: Sequence[Any]) -> None:
        def post(**message: object) -> None:
            attached: list[object] = []
            if "event" not in message:  # a request may change it, as it does the memory that a model holds
                message["info"] = getattr(self._objects.get(request.get("target", 0)), "info", None)
            self._send(json.dumps(self._pack({"id": request["id"], **message}, attached)), attached)

        try:
            function = self._find(request["method"], request.get("target"))
            arguments, given = self._unpack([request["arguments"], request["options"]], attachments)
            for name in request["listeners"]:
                given[name] = lambda value, name=name: post(listener=name, event=value)
            options = {_snake_case(name): value for name, value in given.items()}
            _check_options(function, len(arguments), options)
            result = function(*arguments, **options)
            if inspect.isasyncgen(result):
                async with aclosing(result) as events:
                    async for event in events:
                        post(event=event)
                result = None
            post(result=await result if inspect.isawaitable(result) else result)
        except JirdError as error:
            post(error={"name": type(error).__name__, "message": str(error)})
        except Exception as error:
            logging.getLogger("jird").exception("%s failed", request["method"])
            message = f"Jird failed unexpectedly ({type(error).__name__}: {error}). The console has details."
            post(error={"name": JirdError.__name__, "message": message})

    def _find(self, method: str, target: int | None) -> Any:
        """A method of a handle's object, `name` in jird, or `module:name`. A field is read by calling it."""
        module, _, path = method.rpartition(":")
        owner = self._object(target) if target else import_module(f"jird.{module}") if module else jird
        found = attrgetter(path)(owner)
        return found if callable(found) else lambda: found

    def _object(self, handle: int) -> Any:
        if handle not in self._objects:
            raise RequestError("This model is closed. Load it again.")
        return self._objects[handle]

    def _unpack(self, value: Any, attachments: Sequence[Any]) -> Any:
        match value:
            case {"\0": ["array", int(index)]}:
                return np.asarray(attachments[index].to_py())
            case {"\0": ["bytes", int(index)]}:
                return attachments[index].to_bytes()
            case {"\0": ["object", int(index)]}:
                return attachments[index]
            case {"\0": ["handle", int(handle)]}:
                return self._object(handle)
            case dict():
                return {key: self._unpack(item, attachments) for key, item in value.items()}
            case list():
                return [self._unpack(item, attachments) for item in value]
        return value

    def _pack(self, value: Any, attached: list[object]) -> object:
        """Only the fields of dataclasses are renamed. The keys of a dict are data."""
        match value:
            case float() if not math.isfinite(value):
                return {MARK: ["number", json.dumps(value)]}
            case None | str() | int() | float():
                return value
            case np.generic():
                return self._pack(value.item(), attached)
            case list() | tuple():
                return [self._pack(item, attached) for item in value]
            case np.ndarray():
                wide = {"f": np.float32, "b": np.uint8}.get(value.dtype.kind, value.dtype)
                attached.append(np.ascontiguousarray(value, np.int32 if wide == np.int64 else wide).ravel())
                return {MARK: ["array", len(attached) - 1, value.shape]}
            case _ if isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "js_id"):
                attached.append(value)
                return {MARK: ["object", len(attached) - 1]}
            case Mapping():
                return {key: self._pack(item, attached) for key, item in value.items()}
            case _ if dataclasses.is_dataclass(value):
                names = [field.name for field in dataclasses.fields(value)]
                return {_camel_case(name): self._pack(getattr(value, name), attached) for name in names}
        self._objects[handle := next(self._handles)] = value
        return {MARK: ["handle", handle, self._pack(getattr(value, "info", None), attached)]}


def _check_options(function: Callable[..., object], arguments: int, options: Mapping[str, Any]) -> None:
    """A function that takes any keyword checks them itself."""
    known = list(inspect.signature(function).parameters.values())[arguments:]
    if function is jird.bench:  # it passes the rest on
        known += list(inspect.signature(jird.load).parameters.values())[1:]
    elif any(parameter.kind is parameter.VAR_KEYWORD for parameter in known):
        return
    names = [_camel_case(each.name) for each in known if each.kind is not each.VAR_KEYWORD]
    require_known(map(_camel_case, options), names)


@lru_cache(1024)
def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


@lru_cache(1024)
def _snake_case(name: str) -> str:
    if name != _camel_case(name):
        raise RequestError(f"Options are in camelCase in JavaScript: write {_camel_case(name)}, not {name}.")
    return re.sub(r"[A-Z]", lambda match: "_" + match[0].lower(), name)
