"""CPython: `wgpu`, local files and `huggingface_hub`."""

from jird.host.native.audio import decode_audio
from jird.host.native.extras import load_packages, load_script, site_models
from jird.host.native.files import open_folder, open_hub, open_picked, picked_files
from jird.host.native.gpu import open_gpu
from jird.host.native.locks import try_lock
from jird.host.native.memory import memory_budget, memory_limit
from jird.host.native.storage import cache_get, cache_put, directories, open_directory, open_stores

__all__ = [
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
