"""What differs between a browser and CPython. Only this package imports `js`, `pyodide` or `wgpu`."""

import sys

from jird.host.files import Bytes, Folder, Origin, to_bytes
from jird.host.gpu import Adapter, Command, Gpu
from jird.host.shelf import Shelf

if sys.platform == "emscripten":
    from jird.host.browser import (
        decode_audio,
        load_packages,
        load_script,
        memory_budget,
        memory_limit,
        open_folder,
        open_gpu,
        open_hub,
        open_picked,
        open_shelf,
        open_stores,
        picked_files,
        recall,
        remember,
        shelves,
    )
else:
    from jird.host.native import (
        decode_audio,
        load_packages,
        load_script,
        memory_budget,
        memory_limit,
        open_folder,
        open_gpu,
        open_hub,
        open_picked,
        open_shelf,
        open_stores,
        picked_files,
        recall,
        remember,
        shelves,
    )

__all__ = [
    "Adapter",
    "Bytes",
    "Command",
    "Folder",
    "Gpu",
    "Origin",
    "Shelf",
    "decode_audio",
    "load_packages",
    "load_script",
    "memory_budget",
    "memory_limit",
    "open_folder",
    "open_gpu",
    "open_hub",
    "open_picked",
    "open_shelf",
    "open_stores",
    "picked_files",
    "recall",
    "remember",
    "shelves",
    "to_bytes",
]
