"""What differs between a browser and CPython. Only this package imports `js`, `pyodide` or `wgpu`."""

import sys

from jird.host.files import Bytes, Folder, to_bytes
from jird.host.gpu import Adapter, Command, Gpu

if sys.platform == "emscripten":
    from jird.host.browser import memory_budget, open_folder, open_gpu, open_hub
else:
    from jird.host.native import memory_budget, open_folder, open_gpu, open_hub

__all__ = [
    "Adapter",
    "Bytes",
    "Command",
    "Folder",
    "Gpu",
    "memory_budget",
    "open_folder",
    "open_gpu",
    "open_hub",
    "to_bytes",
]
