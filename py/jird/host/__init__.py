"""What differs between a browser and CPython. Only this package imports `js`, `pyodide` or `wgpu`."""

import sys

from jird.host.gpu import AdapterInfo, Command, Gpu, MatrixUnit

if sys.platform == "emscripten":
    from jird.host.browser import (
        cache_get,
        cache_put,
        decode_audio,
        directories,
        load_packages,
        load_script,
        memory_budget,
        memory_limit,
        open_directory,
        open_folder,
        open_gpu,
        open_hub,
        open_picked,
        open_stores,
        picked_files,
        site_models,
        try_lock,
    )
else:
    from jird.host.native import (
        cache_get,
        cache_put,
        decode_audio,
        directories,
        load_packages,
        load_script,
        memory_budget,
        memory_limit,
        open_directory,
        open_folder,
        open_gpu,
        open_hub,
        open_picked,
        open_stores,
        picked_files,
        site_models,
        try_lock,
    )

__all__ = [
    "AdapterInfo",
    "Command",
    "Gpu",
    "MatrixUnit",
    "cache_get",
    "cache_put",
    "decode_audio",
    "directories",
    "load_packages",
    "load_script",
    "memory_budget",
    "memory_limit",
    "open_directory",
    "open_folder",
    "open_gpu",
    "open_hub",
    "open_picked",
    "open_stores",
    "picked_files",
    "site_models",
    "try_lock",
]
