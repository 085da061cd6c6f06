"""Callbacks in batches, on CPython's loop in place of Pyodide's."""

import asyncio
import contextvars
import time

from jird.event_loop import CallbackBatcher


def run(main):
    """Returns the result, and how many turns of the underlying loop were asked for."""
    loop, turns = asyncio.new_event_loop(), []
    call_later = loop.call_later
    loop.call_later = lambda *given, **named: turns.append(0) or call_later(*given, **named)
    CallbackBatcher(loop).install()
    try:
        return loop.run_until_complete(main()), len(turns)
    finally:
        loop.close()


def test_callbacks_keep_their_order_and_their_context_and_share_turns():
    seen, name = [], contextvars.ContextVar("name")

    async def count(given):
        name.set(given)
        for _ in range(200):
            await asyncio.sleep(0)
            seen.append(name.get())

    async def main():
        asyncio.get_running_loop().call_soon(seen.append, "cancelled").cancel()
        await asyncio.gather(count("a"), count("b"))

    assert run(main)[1] < 40 and seen == ["a", "b"] * 200


def test_a_busy_task_lets_other_events_in():
    async def main():
        asyncio.get_running_loop().call_later(0, (stop := asyncio.Event()).set)
        steps = 0
        while not stop.is_set() and steps < 1000:
            time.sleep(0.001)
            await asyncio.sleep(0)
            steps += 1
        return steps

    assert run(main)[0] < 20
