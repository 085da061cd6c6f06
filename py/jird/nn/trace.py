"""What `forward` is being traced for, and the errors that point at a line of it."""

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from jird import graph
from jird.errors import RequestError
from jird.layers import Step


class ModelError(RequestError):
    """A model's own code is wrong, or needs something that `jird.nn` lacks."""


class _MissingError(ModelError, AttributeError):
    """So that `hasattr` and `import` work as usual."""


@dataclass(frozen=True)
class Trace:
    ids: graph.Tensor
    step: Step
    feed: graph.Slot  # has dropout's seed
    weight: Callable[[Any], graph.Weight]  # of a Parameter
    calls: Counter[Hashable] = field(default_factory=Counter)

    def count(self, what: Hashable) -> int:
        """Numbers the uses of a layer. One that is called twice needs two caches."""
        self.calls[what] += 1
        return self.calls[what]


TRACE = ContextVar[Trace]("trace")


def current() -> Trace:
    if (trace := TRACE.get(None)) is None:
        raise mistake(
            "Layers and parameters compute only inside `forward`, when Jird calls it. "
            "Give the model's class to train.start or jird.load as `arch`."
        )
    return trace


def mistake(message: str, kind: type[ModelError] = ModelError) -> ModelError:
    """An error that ends with the user's line: the innermost one outside Jird and the array libraries."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("jird", "numpy", "torch"):
            place = traceback.StackSummary.extract(iter([(frame, line)])).format()[0]
            return kind(f"{message}\n{place.rstrip()}")
    return kind(message)


def missing(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    if name.startswith("_"):
        return AttributeError(name)
    hint = " A plain list of layers does that job." if name in ("ModuleList", "Sequential") else ""
    error = mistake(f"{owner} has no `{name}`.{hint} It has {', '.join(known)}.", _MissingError)
    assert isinstance(error, AttributeError)
    return error


def whole(name: str, value: Any, least: int = 1, most: int = 1 << 18) -> int:
    if type(value) is bool or not hasattr(value, "__index__") or not least <= value <= most:
        raise mistake(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r:.60}.")
    return int(value)
