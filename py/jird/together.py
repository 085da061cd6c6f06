"""Concurrent work: tasks that stand or fall as one, and a task that outlives those who wait for it."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")


async def together(*work: Awaitable[Any]) -> list[Any]:
    """Like `asyncio.gather`, but a failure of one ends the others before it is raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def abandon(task: "asyncio.Future[Any]") -> None:
    """Cancels a task. If it has failed already, nobody is left to hear how, and nothing is logged."""
    if not task.cancel() and not task.cancelled():
        task.exception()


def shielded(task: "asyncio.Future[T]") -> "asyncio.Future[T]":
    """Like `asyncio.shield`, but a failure that nobody waits for is dropped. Newer Pythons would log it."""
    result: asyncio.Future[T] = task.get_loop().create_future()

    def pass_on(_: object) -> None:
        error = None if task.cancelled() else task.exception()
        if result.done():
            return
        if task.cancelled():
            result.cancel()
        elif error:
            result.set_exception(error)
            result.exception()  # marks it as retrieved
        else:
            result.set_result(task.result())

    task.add_done_callback(pass_on)
    return result
