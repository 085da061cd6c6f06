"""Makes Pyodide's event loop run callbacks in batches, as asyncio's own does.

Pyodide gives each callback a JavaScript task. That costs Chromium more than most callbacks take, and in
Safari it is a timer. One read-back from the GPU passes through half a dozen of them.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from time import perf_counter

TIME_SLICE = 0.004  # seconds, after which JavaScript gets a turn: an abort may be waiting


class CallbackBatcher:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._ready, self._scheduled = loop, deque[asyncio.Handle](), False

    def install(self) -> None:
        self._loop.call_soon = self._call_soon  # type: ignore[method-assign]

    def _call_soon(
        self, callback: Callable[..., object], *arguments: object, context: Context | None = None
    ) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, arguments, self._loop, context))
        self._schedule()
        return handle

    def _schedule(self) -> None:
        if self._ready and not self._scheduled:
            self._scheduled = True
            self._loop.call_later(0, self._run)

    def _run(self) -> None:
        self._scheduled, deadline = False, perf_counter() + TIME_SLICE
        while self._ready and perf_counter() < deadline:
            handle = self._ready.popleft()
            self._schedule()  # now, since this callback may block in `run_sync` until the others have run
            if not handle.cancelled():
                handle._run()
        self._schedule()
