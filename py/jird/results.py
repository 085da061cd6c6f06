"""What a model hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from jird.errors import RequestError

Task = Literal["generate", "embed", "classify", "rerank", "tag", "transcribe", "speak"]
FinishReason = Literal["stop", "length", "tool_calls", "repetition"]


@dataclass(frozen=True)
class Progress:
    """`loaded` and `total` are bytes of "weights", tokens of "prefill", characters of "data", or else 0."""

    phase: Literal["data", "files", "weights", "compile", "prefill"]  # only training reads data
    loaded: int = 0
    total: int = 0
    stalled: Literal["retry", "rate_limit"] | None = None  # why the download is not advancing
    wait_seconds: float = 0  # while it is stalled, the longest that the wait may still take


Report = Callable[[Progress], object]


def unreported(progress: Progress) -> None:
    """The report for a caller who wants none."""


def reporter(on_progress: Report | None) -> Report:
    if not (on_progress is None or callable(on_progress)):
        raise RequestError(f"on_progress must be a function, not {on_progress!r}.")
    return on_progress or unreported


@dataclass(frozen=True)
class SamplingSettings:
    """Each field is the request option of the same name."""

    temperature: float
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0


@dataclass(frozen=True)
class ModelInfo:
    family: str
    dtype: str
    context: int
    device: Literal["gpu", "cpu"]
    device_name: str
    memory_bytes: int  # of the weights and the KV cache, as they are now
    notices: tuple[str, ...]  # what a user should know about how the model was loaded
    vision: bool = False  # whether messages may hold images
    task: Task = "generate"
    chat: bool = False  # whether it has a chat template; if not, a language model only continues text
    thinking: bool = False  # whether the `thinking` option switches its thinking on and off
    # The family's published settings, if the repository has none of its own. They are not applied by default.
    sampling: SamplingSettings | None = None
    thinking_sampling: SamplingSettings | None = None
    source: str = ""  # the same however it was spelled, and as `cached_models` lists it


@dataclass(frozen=True)
class Estimate:
    dtype: str
    context: int
    download_bytes: int  # of the weights that are still to fetch
    memory_bytes: int  # of the weights, and of a KV cache for the given context or else 4,096 tokens
    task: Task = "generate"


@dataclass(frozen=True)
class CachedModel:
    id: str
    source: str
    dtype: str
    nbytes: int  # stored so far
    complete: bool  # if not, the next load resumes it


@dataclass(frozen=True)
class Span:
    """Neighbouring words that have one label. `text` is the tagged text's `[start:end]`."""

    text: str
    label: str
    start: int
    end: int
    score: float  # the label's probability, averaged over the words


def likeliest_first(labels: Sequence[str], probabilities: Sequence[float]) -> dict[str, float]:
    return dict(sorted(zip(labels, probabilities, strict=True), key=lambda pair: -pair[1]))


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int  # of the prompt, which needed no prefill
    prefill_seconds: float  # up to the first token
    decode_seconds: float  # from the first token to the last


class Invocation(TypedDict):
    name: str
    arguments: dict[str, Any]


class ToolCall(TypedDict):
    """As it goes back into the `tool_calls` of a message."""

    id: str
    type: Literal["function"]
    function: Invocation


@dataclass(frozen=True)
class Logprob:
    """By the model's own logits, before any penalty, bias, mask or temperature."""

    token_id: int
    text: str
    utf8: bytes  # which may be only part of a character
    logprob: float
    alternatives: tuple["Logprob", ...] = ()  # the likeliest tokens in its place, likeliest first


@dataclass(frozen=True)
class Reply:
    text: str
    thinking: str
    tool_calls: list[ToolCall]
    token_ids: list[int]  # all that were generated, a stop token included
    finish_reason: FinishReason
    usage: Usage
    parsed: Any = None  # the value of a finished reply to `schema` or `json`
    logprobs: tuple[Logprob, ...] = ()  # for each of `token_ids`, if they were asked for
    others: tuple["Reply", ...] = ()  # the rest of the `n` replies
    adapter: str | None = None  # the name of the one that wrote it
    notices: tuple[str, ...] = ()  # what a user should know about how it ended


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
class ToolCallDelta:
    call: ToolCall  # whole
    token_count: int
    type: Literal["tool_call"] = field(default="tool_call", init=False)


@dataclass(frozen=True)
class ArgumentsDelta:
    id: str  # of the call
    name: str
    text: str  # the next piece of its arguments' JSON
    token_count: int
    type: Literal["arguments"] = field(default="arguments", init=False)


@dataclass(frozen=True)
class LogprobDelta:
    logprob: Logprob
    token_count: int
    type: Literal["logprob"] = field(default="logprob", init=False)


@dataclass(frozen=True)
class Done:
    reply: Reply
    type: Literal["done"] = field(default="done", init=False)


Event = TextDelta | ThinkingDelta | ArgumentsDelta | ToolCallDelta | LogprobDelta | Done
