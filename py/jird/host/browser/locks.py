"""Web Locks, which the browser releases when a tab ends."""

import asyncio
from collections.abc import Callable
from typing import Any

import js
from pyodide.ffi import create_once_callable

from jird.host.browser.ffi import constant
from jird.io.directory import Directory

# A lock is released a moment after its run is closed, or after its page is reloaded.
PAUSES = (0, 0.05, 0.15, 0.3, 0.5, 1)


async def try_lock(directory: Directory) -> Callable[[], None] | None:
    """What releases the lock, or None if another tab has it."""
    if not hasattr(js.navigator, "locks"):  # an older Node, or a page on plain HTTP, which has no storage
        return lambda: None
    for pause in PAUSES:
        await asyncio.sleep(pause)
        if release := await _request(f"jird:{directory.identity}"):
            return release
    return None


async def _request(name: str) -> Callable[[], None] | None:
    answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    holding = js.Promise.withResolvers()

    def answered(lock: Any) -> Any:
        if not answer.done():
            answer.set_result(bool(lock))
        return holding.promise

    def failed(request: Any) -> None:
        if not answer.done():  # as in a sandboxed frame, which has no storage either
            answer.set_result(request.exception() is not None)

    request = js.navigator.locks.request(name, constant(ifAvailable=True), create_once_callable(answered))
    asyncio.ensure_future(request).add_done_callback(failed)
    release: Callable[[], None] = holding.resolve
    granted = False
    try:
        granted = await answer
    finally:
        if not granted:
            release()
    return release if granted else None
