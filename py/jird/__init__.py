"""Language models on your own GPU, in a browser tab or in CPython."""

from jird.errors import (
    CheckpointError,
    ContextError,
    DeviceError,
    JirdError,
    RequestError,
    SourceError,
    UnsupportedError,
)
from jird.tasks.loading import load
from jird.tasks.model import Model
from jird.tasks.results import Done, ModelInfo, Progress, Reply, TextDelta, ThinkingDelta, Usage
from jird.text import Tokenizer

__all__ = [
    "CheckpointError",
    "ContextError",
    "DeviceError",
    "Done",
    "JirdError",
    "Model",
    "ModelInfo",
    "Progress",
    "Reply",
    "RequestError",
    "SourceError",
    "TextDelta",
    "ThinkingDelta",
    "Tokenizer",
    "UnsupportedError",
    "Usage",
    "load",
]
