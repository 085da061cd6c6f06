"""Runs a user's own Python, for `runPython` in jird.js."""

import asyncio
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace

from pyodide.code import eval_code_async

from jird.errors import JirdError

FILE = "<playground>"


class PythonError(JirdError):
    """The code raised something. The message is its traceback."""


async def run(
    code: str, globals: Mapping[str, object] | None = None, on_output: Callable[[str], object] | None = None
) -> str | None:
    """Gives the `repr` of the last line's value."""
    names = {"__name__": "__main__", **(globals or {})}
    if on_output:  # not sys.stdout, which all that runs meanwhile shares
        names["print"] = partial(print, file=SimpleNamespace(write=on_output, flush=lambda: None))
    try:
        value = await eval_code_async(code, names, filename=FILE, dont_inherit=True)
        return None if value is None else repr(value)
    except BaseException as error:
        if (task := asyncio.current_task()) and task.cancelling():  # and not a task of the code's own
            raise asyncio.CancelledError from None
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename == FILE]
        raise PythonError("".join(report.format(chain=False)).rstrip()) from None
