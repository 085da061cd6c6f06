"""What a model hands back."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Progress:
    """`loaded` and `total` are bytes while the phase is "weights", and 0 otherwise."""

    phase: Literal["files", "weights", "compile"]
    loaded: int = 0
    total: int = 0


@dataclass(frozen=True)
class ModelInfo:
    family: str
    dtype: str
    context: int
    device: Literal["gpu", "cpu"]
    device_name: str
    memory_bytes: int  # of the weights and the KV cache
    notices: tuple[str, ...]  # what a user should know about how the model was loaded
    vision: bool = False  # whether messages may hold images


@dataclass(frozen=True)
class Estimate:
    dtype: str
    context: int
    download_bytes: int  # of the weights that are still to fetch
    memory_bytes: int  # of the weights and the KV cache


@dataclass(frozen=True)
class CachedModel:
    id: str
    source: str
    dtype: str
    nbytes: int  # stored so far
    complete: bool  # if not, the next load resumes it


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int  # of the prompt, which needed no prefill
    prefill_seconds: float  # up to the first token
    decode_seconds: float  # from the first token to the last


@dataclass(frozen=True)
class Reply:
    text: str
    thinking: str
    tool_calls: list[Any]
    token_ids: list[int]  # all that were generated, a stop token included
    finish_reason: Literal["stop", "length"]
    usage: Usage


@dataclass(frozen=True)
class TextDelta:
    text: str
    token_count: int  # generated so far
    type: Literal["text"] = field(default="text", init=False)


@dataclass(frozen=True)
class ThinkingDelta:
    text: str
    token_count: int
    type: Literal["thinking"] = field(default="thinking", init=False)


@dataclass(frozen=True)
class Done:
    reply: Reply
    type: Literal["done"] = field(default="done", init=False)


Event = TextDelta | ThinkingDelta | Done
