"""Pyodide: `navigator.gpu` and `fetch`, through js-ffi."""

import js

from jird.host.browser.files import open_folder, open_hub
from jird.host.browser.gpu import open_gpu

__all__ = ["memory_budget", "open_folder", "open_gpu", "open_hub"]


def memory_budget(on_gpu: bool) -> int:
    """The bytes that a model may plan to use.

    Only Chromium tells the device's memory. Others get what is safe on an iPad, whose tabs die at 1.5 GB.
    """
    gigabytes = getattr(js.navigator, "deviceMemory", None)
    budget = int(gigabytes * 2**29) if gigabytes else 1_200_000_000
    return budget if on_gpu else min(budget, 3 << 30)  # NumPy's arrays share a heap of 4 GiB
