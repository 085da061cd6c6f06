"""CPython: `wgpu`, local files and `huggingface_hub`."""

from jird.host.native.files import open_folder, open_hub, open_picked, picked_files
from jird.host.native.gpu import open_gpu
from jird.host.native.memory import memory_budget, memory_limit
from jird.host.native.storage import open_stores, recall, remember

__all__ = [
    "memory_budget",
    "memory_limit",
    "open_folder",
    "open_gpu",
    "open_hub",
    "open_picked",
    "open_stores",
    "picked_files",
    "recall",
    "remember",
]
