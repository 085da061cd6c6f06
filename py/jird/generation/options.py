"""The options of a request, validated and merged with the model's defaults."""

import math
import numbers
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from jird.errors import RequestError
from jird.graph import Sampling
from jird.keywords import require_known
from jird.results import Report, reporter


class Options(TypedDict, total=False):
    """The options of a request. None, like omitting an option, means the model's default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    thinking: bool | None
    schema: Mapping[str, Any] | type | None
    json: bool | None
    regex: str | None
    choices: Sequence[str] | None
    tools: Sequence[Mapping[str, Any] | Callable[..., object]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    stream_arguments: bool | None
    logit_bias: Mapping[Any, float] | None
    logprobs: int | None
    n: int | None
    beams: int | None
    length_penalty: float | None
    slide: bool | None
    continue_final_message: bool | None
    split_special_tokens: bool | None
    repetition_detection: bool | None
    adapter: str | None
    on_progress: Report | None


CONSTRAINTS = ("schema", "json", "regex", "choices")
CONSTRAINT_OPTIONS = (*CONSTRAINTS, "tools", "tool_choice", "parallel_tool_calls")
# Off unless given.
FLAGS = ("continue_final_message", "split_special_tokens", "repetition_detection", "stream_arguments")
SWITCHES = ("thinking", "json", "parallel_tool_calls", "slide", *FLAGS)
# (minimum, maximum, whether it is an integer)
SAMPLING_RANGES: dict[str, tuple[float, float, bool]] = {
    "max_tokens": (0, math.inf, True),
    "temperature": (0, 1000, False),
    "top_k": (0, math.inf, True),
    "top_p": (0, 1, False),
    "min_p": (0, 1, False),
    "repetition_penalty": (0.001, 1000, False),
    "presence_penalty": (-1000, 1000, False),
    "frequency_penalty": (-1000, 1000, False),
    "seed": (-math.inf, math.inf, True),
}
# No model has a default for these.
REQUEST_RANGES: dict[str, tuple[float, float, bool]] = {
    "logprobs": (0, 100, True),
    "n": (1, 128, True),
    "beams": (1, 16, True),
    "length_penalty": (-10, 10, False),
}
BIAS_RANGE = (-100, 100, False)
MIN_TEMPERATURE = 1e-5  # a lower temperature is greedy


@dataclass(frozen=True)
class Request:
    sampling: Sampling
    max_tokens: int | None
    stop: tuple[str, ...]
    thinking: bool | None
    constraint: Mapping[str, Any]  # the CONSTRAINT_OPTIONS that were given
    bias: Mapping[int, float]
    slide: bool
    report: Report
    logprobs: int | None = None
    n: int = 1
    beams: int = 1
    length_penalty: float = 1.0
    continue_final_message: bool = False
    split_special_tokens: bool = False
    repetition_detection: bool = False
    stream_arguments: bool = False
    adapter: str | None = None  # "" is the bare model, and None the active adapter


def resolve(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> Request:
    require_known(options, Options.__annotations__)
    given = {**defaults, **{key: value for key, value in options.items() if value is not None}}
    for key in SWITCHES:
        if not isinstance(given.get(key, False), bool):
            raise RequestError(f"{key} must be true or false, not {given[key]!r}.")
    if not isinstance(given.get("adapter", ""), str):
        raise RequestError(f'adapter must be the name of one, or "" for none, not {given["adapter"]!r:.100}.')
    values = {key: _number(key, given[key], *SAMPLING_RANGES[key]) for key in SAMPLING_RANGES if key in given}
    max_tokens = values.pop("max_tokens", None)
    values["seed"] = values.get("seed", secrets.randbits(32)) % 2**32
    values["top_k"] = min(values.get("top_k", 0), 2**31)
    if values.get("temperature", 0) < MIN_TEMPERATURE:
        values["temperature"] = 0.0
    if isinstance(given.get("logprobs"), bool):
        given |= {"logprobs": 0} if given.pop("logprobs") else {}
    request = Request(
        Sampling(**values),
        max_tokens,
        _stops(given.get("stop", ())),
        given.get("thinking"),
        {key: given[key] for key in CONSTRAINT_OPTIONS if key in given},
        _bias(given.get("logit_bias", {})),
        given.get("slide", False) and given.get("beams", 1) == 1,
        reporter(given.get("on_progress")),
        **{key: _number(key, given[key], *REQUEST_RANGES[key]) for key in REQUEST_RANGES if key in given},
        **{key: given[key] for key in (*FLAGS, "adapter") if key in given},
    )
    if options.get("stop") and any(given.get(key, False) is not False for key in CONSTRAINTS):
        raise RequestError("A stop string could cut a constrained reply short. Omit stop.")
    if request.beams > 1 and (
        options.get("temperature") or options.get("slide") or request.n > request.beams
    ):
        raise RequestError("Beam search takes no temperature and no slide, and n may be at most beams.")
    return request


def _bias(given: Any) -> dict[int, float]:
    """Validates logit_bias, whose ids are strings in JSON."""
    if not (isinstance(given, Mapping) and all(str(token).isdecimal() for token in given)):
        raise RequestError(f"logit_bias must map token ids to numbers, and {given!r:.200} does not.")
    return {int(token): _number("Each logit_bias", bias, *BIAS_RANGE) for token, bias in given.items()}


def _number(key: str, value: Any, minimum: float, maximum: float, is_integer: bool) -> Any:
    kind: type = numbers.Integral if is_integer else numbers.Real
    if issubclass(type(value), kind) and type(value) is not bool and minimum <= value <= maximum:
        return int(value) if is_integer else float(value)
    bounds = f" of {minimum} or more" if minimum > -math.inf else ""
    bounds = f" from {minimum} to {maximum}" if maximum < math.inf else bounds
    raise RequestError(f"{key} must be a {'whole ' * is_integer}number{bounds}, not {value!r}.")


def _stops(stop: object) -> tuple[str, ...]:
    stops = [stop] if isinstance(stop, str) else stop
    if not (isinstance(stops, Sequence) and all(isinstance(each, str) and each for each in stops)):
        raise RequestError(f"stop must be a string or a list of strings, none of them empty, not {stop!r}.")
    return tuple(stops)
