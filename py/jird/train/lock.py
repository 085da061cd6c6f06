"""Lets one tab or process at a time have a run open, and one task in it write to the run."""

import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from jird import host
from jird.errors import RequestError
from jird.io.directory import Directory


@dataclass
class _Held:
    """The host's lock. Runs of one process share it, as a notebook's cell opens one again without closing."""

    release: Callable[[], None] | None = None
    users: int = 0
    busy: bool = False


_held: dict[str, _Held] = {}


class RunLock:
    def __init__(self, directory: Directory) -> None:
        self._directory, self._key = directory, directory.identity
        self._leave: Callable[[], None] | None = None

    @asynccontextmanager
    async def writing(self, keep: bool = False) -> AsyncIterator[None]:
        """With `keep`, other tabs and processes stay locked out after a success too, until `release`."""
        held = _held.setdefault(self._key, _Held())
        if held.busy:
            raise self._in_use("by another call in this program. Pause that one")
        held.busy, kept = True, self._leave is not None
        if not kept:
            held.users += 1
            self._leave = weakref.finalize(self, _leave, self._key)
        try:
            held.release = held.release or await host.try_lock(self._directory)
            if not held.release:
                raise self._in_use("in another tab or process. Close it there")
            yield
            kept = kept or keep
        finally:
            held.busy = False
            if not kept:
                self.release()

    def release(self) -> None:
        if self._leave:
            self._leave()
            self._leave = None

    def _in_use(self, where: str) -> RequestError:
        return RequestError(f"The run {self._directory.label} is in use {where}, or choose another name.")


def _leave(key: str) -> None:
    held = _held[key]
    held.users -= 1
    if not held.users:
        del _held[key]
        if held.release:
            held.release()
