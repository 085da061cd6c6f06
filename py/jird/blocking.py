"""`jird.load_sync`: a model without `await`, for CPython.

All work runs on one event loop in a background thread. So a caller may be any thread, and may have a running
loop of its own, as a notebook has.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from jird.errors import RequestError, UnsupportedError
from jird.loader import load
from jird.model import Model
from jird.results import ModelInfo
from jird.text.chat_tokenizer import ChatTokenizer

P = ParamSpec("P")
T = TypeVar("T")

POLL_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits.


class _LoopThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="jird", daemon=True)
        self.loop = asyncio.new_event_loop()

    def run(self) -> None:
        while True:
            # A callback that raises one of these stops the loop. Its task carries the error to the caller.
            with suppress(KeyboardInterrupt, SystemExit):
                self.loop.run_forever()


_threads: dict[int, _LoopThread] = {}  # by process, since a thread does not survive a fork
_starting = threading.Lock()


def _loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "emscripten":
        raise UnsupportedError("Python in a browser cannot block. Use `await jird.load(...)` instead.")
    if _in_callback():
        raise RequestError("A callback cannot wait for a model. Make this call after the first has returned.")
    with _starting:
        if (process := os.getpid()) not in _threads:
            _threads[process] = _LoopThread()
            _threads[process].start()
    return _threads[process].loop


def _in_callback() -> bool:
    return isinstance(threading.current_thread(), _LoopThread)


def _wait(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """The result of some work. Ctrl-C cancels the work, and is raised once that has stopped."""
    loop, finished = _loop(), threading.Event()
    tasks: list[asyncio.Task[T]] = []

    async def run() -> T:  # so that a call with wrong arguments fails inside the task too
        return await work()

    def start() -> None:
        tasks.append(loop.create_task(run()))
        tasks[0].add_done_callback(lambda _: finished.set())

    def cancel() -> None:
        if not (tasks and tasks[0].cancel()):
            finished.set()

    try:
        loop.call_soon_threadsafe(start)
        _until(finished)
    except BaseException:
        loop.call_soon_threadsafe(cancel)
        _until(finished)
        raise
    return tasks[0].result()


def _until(event: threading.Event) -> None:
    while not event.wait(POLL_SECONDS):
        pass


def _iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    loop, turn = _loop(), asyncio.Lock()

    async def step() -> T:
        async with turn:
            return await anext(items)

    async def close() -> None:
        async with turn:  # After a second Ctrl-C, a step may still be stopping.
            await items.aclose()

    try:
        with suppress(StopAsyncIteration):
            while True:
                yield _wait(step)
    finally:
        # The garbage collector may run this on the loop's own thread, or at exit, so it must not wait.
        if not sys.is_finalizing():
            asyncio.run_coroutine_threadsafe(close(), loop)


def _blocking(
    method: Callable[Concatenate[Model, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncModel", P], T]:
    @wraps(method)
    def call(self: "SyncModel", /, *arguments: P.args, **options: P.kwargs) -> T:
        return _wait(lambda: method(self._model, *arguments, **options))

    return call


def _iterating(
    method: Callable[Concatenate[Model, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["SyncModel", P], Generator[T, None, None]]:
    @wraps(method)
    def call(self: "SyncModel", /, *arguments: P.args, **options: P.kwargs) -> Generator[T, None, None]:
        return _iterate(method(self._model, *arguments, **options))

    return call


class SyncModel:
    """A model from `jird.load_sync`. It has the methods of `Model`, which block until done or Ctrl-C.

    Any thread may call it. Callbacks such as `on_progress` run on Jird's own thread.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    chat = _blocking(Model.chat)
    events = _iterating(Model.events)
    stream = _iterating(Model.stream)
    complete = _blocking(Model.complete)
    logits = _blocking(Model.logits)
    inspect = _blocking(Model.inspect)
    lens = _blocking(Model.lens)
    embed = _blocking(Model.embed)
    classify = _blocking(Model.classify)
    rerank = _blocking(Model.rerank)
    tag = _blocking(Model.tag)
    transcribe = _blocking(Model.transcribe)
    speak = _blocking(Model.speak)
    stream_speech = _iterating(Model.stream_speech)
    attach = _blocking(Model.attach)
    detach = _blocking(Model.detach)

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    @property
    def tokenizer(self) -> ChatTokenizer:
        return self._model.tokenizer

    @property
    def adapters(self) -> list[str]:
        return self._model.adapters

    @property
    def adapter(self) -> str | None:
        return self._model.adapter

    def close(self) -> None:
        """Frees the model's memory. Requests that are under way fail."""

        async def close() -> None:
            self._model.close()

        if _in_callback():
            self._model.close()
        else:
            _wait(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _loading(load: Callable[P, Coroutine[Any, Any, Model]]) -> Callable[P, SyncModel]:
    def load_sync(*arguments: P.args, **options: P.kwargs) -> SyncModel:
        """`jird.load` without `await`, for CPython. The model's methods need none either."""
        return SyncModel(_wait(lambda: load(*arguments, **options)))

    vars(load_sync)["__wrapped__"] = load  # for `help`, which then shows the arguments
    return load_sync


load_sync = _loading(load)
