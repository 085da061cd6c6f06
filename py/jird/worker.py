"""Python's start in the worker of jird.js: what runs before the snapshot is taken, and what runs after."""

import asyncio
import ctypes
import random
from collections.abc import Callable

from jird.bridge import Bridge
from jird.compiler.kernel import compile_templates
from jird.event_loop import CallbackBatcher
from jird.text import preloading


def preload() -> None:
    """Runs once, when the site is built. It does what every start would do, and must not use the browser."""
    preloading.preload()
    compile_templates()


def resume(send: Callable[[str, list[object]], None]) -> Callable[..., None]:
    """Replaces what the snapshot has from the build. Returns the function that takes requests."""
    random.seed()
    # The build strips docstrings and asserts. A user's code keeps them.
    ctypes.pythonapi.PyConfig_Set(b"optimization_level", ctypes.py_object(0))
    CallbackBatcher(asyncio.get_event_loop()).install()
    return Bridge(send).receive
