"""Language models on your own GPU, in a browser tab or in CPython."""

from importlib import import_module
from typing import TYPE_CHECKING

from jird.errors import (
    CheckpointError,
    ContextError,
    DeviceError,
    JirdError,
    RequestError,
    SourceError,
    UnsupportedError,
)
from jird.loader import estimate, load
from jird.loading.cached import cached_models, delete_cached
from jird.model import Model
from jird.results import (
    ArgumentsDelta,
    CachedModel,
    Done,
    Estimate,
    Logprob,
    LogprobDelta,
    ModelInfo,
    Progress,
    Reply,
    Span,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from jird.text import Tokenizer

if TYPE_CHECKING:
    from jird.blocking import SyncModel, load_sync
    from jird.diagnostics.bench import bench
    from jird.diagnostics.doctor import doctor
    from jird.speech.results import Audio, Segment, Transcript, Word
else:
    _IMPORTED_AT_FIRST_USE = {
        "bench": "diagnostics.bench",
        "doctor": "diagnostics.doctor",
        **dict.fromkeys(("SyncModel", "load_sync"), "blocking"),
        **dict.fromkeys(("Audio", "Segment", "Transcript", "Word"), "speech.results"),
    }

    def __getattr__(name):
        if name not in _IMPORTED_AT_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_IMPORTED_AT_FIRST_USE[name]}"), name)


__all__ = [
    "ArgumentsDelta",
    "Audio",
    "CachedModel",
    "CheckpointError",
    "ContextError",
    "DeviceError",
    "Done",
    "Estimate",
    "JirdError",
    "Logprob",
    "LogprobDelta",
    "Model",
    "ModelInfo",
    "Progress",
    "Reply",
    "RequestError",
    "Segment",
    "SourceError",
    "Span",
    "SyncModel",
    "TextDelta",
    "ThinkingDelta",
    "Tokenizer",
    "ToolCall",
    "ToolCallDelta",
    "Transcript",
    "UnsupportedError",
    "Usage",
    "Word",
    "bench",
    "cached_models",
    "delete_cached",
    "doctor",
    "estimate",
    "load",
    "load_sync",
]
