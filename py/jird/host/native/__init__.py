"""CPython: `wgpu`, local files and `huggingface_hub`."""

import os

from jird.host.native.files import open_folder, open_hub
from jird.host.native.gpu import open_gpu

__all__ = ["memory_budget", "open_folder", "open_gpu", "open_hub"]


def memory_budget(on_gpu: bool) -> int:
    """The bytes that a model may plan to use. WebGPU does not tell the size of a GPU, so that is a guess."""
    if on_gpu or not hasattr(os, "sysconf"):
        return 6 << 30
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4
