"""Runs a user's own Python, for `runPython` in jird.js."""

import asyncio
import io
import linecache
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic

from pyodide.code import eval_code_async

from jird.errors import JirdError

FILE = "<playground>"
BURST, RATE = 200, 10  # messages that may go to the page at once, and for each second after that
MAX_BACKLOG = 100_000  # characters


class PythonError(JirdError):
    """The code raised something. The message is its traceback."""


async def run(
    code: str,
    globals: Mapping[str, object] | None = None,
    on_output: Callable[[str], object] | None = None,
    on_plot: Callable[[object], object] | None = None,
    isolated: bool = False,
) -> str | None:
    """Gives the `repr` of the last line's value. `isolated` says that nothing else runs in this worker."""
    names = {"__name__": "__main__", **(globals or {})}
    output = _Output(on_output, isolated) if on_output else None
    if output and isolated:
        sys.stdout = sys.stderr = output
    elif output:  # not sys.stdout, which all that runs meanwhile shares
        names["print"] = partial(print, file=output)
    if on_plot:
        names["plot"] = _Plot(on_plot)
    linecache.cache[FILE] = len(code), None, code.splitlines(keepends=True), FILE  # for tracebacks
    try:
        value = await eval_code_async(code, names, filename=FILE, dont_inherit=True)
        return None if value is None else repr(value)
    except BaseException as error:
        if (task := asyncio.current_task()) and task.cancelling():  # and not a task of the code's own
            raise asyncio.CancelledError from None
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename == FILE]
        raise PythonError("".join(report.format(chain=False)).rstrip()) from None
    finally:
        if output:
            output.send_backlog()


class _RateLimit:
    """A token bucket. A loop can post messages far faster than a page can take them."""

    def __init__(self, burst: int) -> None:
        self.burst, self.tokens, self.time = burst, float(burst), monotonic()

    def allows(self) -> bool:
        before, self.time = self.time, monotonic()
        self.tokens = min(self.tokens + (self.time - before) * RATE, self.burst)
        allowed = self.tokens >= 1
        self.tokens -= allowed
        return allowed


class _Output(io.TextIOBase):
    """Joins what is written too fast. If it is `bounded`, only the end of that is kept."""

    def __init__(self, send: Callable[[str], object], bounded: bool) -> None:
        self.send, self.bounded, self.limit = send, bounded, _RateLimit(BURST)
        self.backlog: list[str] = []
        self.length = 0
        self.timer: asyncio.TimerHandle | None = None

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if text:
            self.backlog.append(text)
        self.length += len(text)
        if self.bounded and self.length > 2 * MAX_BACKLOG:
            self.backlog, self.length = ["".join(self.backlog)[-MAX_BACKLOG:]], MAX_BACKLOG
        if self.limit.allows():
            self.send_backlog()
        elif not self.timer:
            self.timer = asyncio.get_event_loop().call_later(1 / RATE, self._on_timer)
        return len(text)

    def send_backlog(self) -> None:
        if self.backlog:
            self.send("".join(self.backlog))
        self.backlog, self.length = [], 0

    def _on_timer(self) -> None:
        self.timer = None
        self.send_backlog()


class _Plot:
    """`plot`, which drops the points that come too fast."""

    def __init__(self, send: Callable[[object], object]) -> None:
        self.send, self.limit = send, _RateLimit(5 * BURST)

    def __call__(self, metrics: object) -> None:
        if not all(hasattr(metrics, name) for name in ("step", "steps", "loss")):
            raise TypeError("plot takes a run's metrics. Use it as in run.train(on_metrics=plot).")
        if self.limit.allows():
            self.send(metrics)
