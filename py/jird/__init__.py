"""Language models on your own GPU, in a browser tab or in CPython."""

from jird.audio.results import Audio, Segment, Transcript
from jird.errors import (
    CheckpointError,
    ContextError,
    DeviceError,
    JirdError,
    RequestError,
    SourceError,
    UnsupportedError,
)
from jird.tasks.bench import bench
from jird.tasks.cached import cached_models, delete_cached
from jird.tasks.doctor import doctor
from jird.tasks.loading import estimate, load
from jird.tasks.model import Model
from jird.tasks.results import (
    CachedModel,
    Done,
    Estimate,
    Logprob,
    LogprobDelta,
    ModelInfo,
    Progress,
    Reply,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from jird.text import Tokenizer

__all__ = [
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
    "TextDelta",
    "ThinkingDelta",
    "Tokenizer",
    "ToolCall",
    "ToolCallDelta",
    "Transcript",
    "UnsupportedError",
    "Usage",
    "bench",
    "cached_models",
    "delete_cached",
    "doctor",
    "estimate",
    "load",
]
