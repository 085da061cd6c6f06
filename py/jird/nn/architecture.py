"""Makes a family of a user's model, so that it trains, loads and generates like any other."""

import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, Self

import numpy as np

from jird import graph
from jird.errors import CheckpointError, RequestError
from jird.graph import F32, Array, Cursor, Slot, Weight, in_order
from jird.graph.learning import Dropout, Feed
from jird.graph.rewrite import rewrite
from jird.layers import Step
from jird.models import CUSTOM, LanguageModel
from jird.nn import stages
from jird.nn.modules import Module
from jird.nn.tensor import Parameter, Tensor
from jird.nn.trace import TRACE, ModelError, Trace, mistake
from jird.weights import Config, TensorInfo, Weights

VERSION = 1  # of config.json


class Architecture:
    """A user's model for one vocabulary. `build` is its class, or any function that returns a Module."""

    tied = False

    def __init__(self, build: Any, vocabulary: int, context: int) -> None:
        self.name, self.vocabulary, self.context = name_of(build), vocabulary, context
        self.module = self._built(build)
        self.digest, self.parameters = self._examine(self.module, (1, 1))
        if self._examine(self._built(build), (2, 3))[0] != self.digest:
            raise ModelError(
                f"{self.name} computes something else each time. It must not depend on the sizes of the "
                "batch and token axes, which differ between training and generation. Random numbers belong "
                "in an nn.Parameter, where they are saved."
            )

    @classmethod
    def of(cls, build: Any, config: Config) -> Self:
        """For a saved model, or a run."""
        if (family := config.get("model_type")) != CUSTOM:
            raise RequestError(
                f"This is a {family!s:.60} model, and was not written with jird.nn. Omit arch."
            )
        config.choice("jird_nn_version", VERSION)
        config.get("forward_digest")
        return cls(build, config.count("vocab_size"), config.count("max_position_embeddings"))

    @property
    def config(self) -> dict[str, Any]:
        """It names the class for people to read. Nothing is ever imported by that name."""
        return {
            "model_type": CUSTOM,
            "jird_nn_version": VERSION,
            "architectures": [self.name],
            "forward_digest": self.digest,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.context,
        }

    @property
    def tensors(self) -> dict[str, TensorInfo]:
        return {name: TensorInfo("", "F32", each.shape, 0, 0) for name, each in self.parameters.items()}

    def initial(self, name: str, seed: int) -> Array:
        parameter = self.parameters[name]
        values = parameter._initial(np.random.RandomState([seed, zlib.crc32(name.encode())]))
        return values.astype(np.float32).reshape(_on_device(parameter.shape))

    def __call__(self, config: Config, weights: Weights) -> LanguageModel:
        self._require_match(weights.stored)
        taken = {
            id(each): weights.matrix(name, *each.shape[:2])
            if len(each.shape) == 2
            else weights.vector(name, prod(each.shape), each.shape)
            for name, each in self.parameters.items()
        }
        return _Network(self, taken)

    def trace(self, module: Module, weights: Mapping[int, Weight], ids: graph.Tensor, step: Step) -> Tensor:
        """The logits. `weights` are by the ids of their parameters."""

        def weight(parameter: Parameter) -> Weight:
            if id(parameter) not in weights:
                raise mistake(
                    f"This uses a parameter {parameter} that is in no attribute of {self.name}. "
                    "Make layers in `__init__`, and keep them on `self`, or in a list or a dict there."
                )
            return weights[id(parameter)]

        token = TRACE.set(Trace(ids, step, step.feed or Slot((len(Feed._fields),), np.float32), weight))
        try:
            logits = module(Tensor(ids, "ids"))
        finally:
            TRACE.reset(token)
        is_computed = isinstance(logits, Tensor) and type(logits) is Tensor
        if not is_computed or logits.shape != (*ids.shape, self.vocabulary):
            raise ModelError(
                f"{self.name}.forward must return logits [batch, tokens, {self.vocabulary}], a score for "
                f"each token of the vocabulary, and it returned {logits!r:.60}.{_place(module.forward)}"
            )
        assert isinstance(logits, Tensor)
        return logits

    def _built(self, build: Callable[[int], object]) -> Module:
        try:
            inspect.signature(build).bind(self.vocabulary)
        except (TypeError, ValueError):
            raise ModelError(
                f"arch is called with the size of the vocabulary alone, as {self.name}(vocab), and cannot "
                "be. Take that argument, and give any others a default."
            ) from None
        if not isinstance(module := build(self.vocabulary), Module):
            raise ModelError(f"{self.name}(vocab) must be a jird.nn.Module, and it is {module!r:.60}.")
        return module

    def _examine(self, module: Module, shape: tuple[int, int]) -> tuple[str, dict[str, Parameter]]:
        """The digest of what `forward` computes, and the parameters that it uses."""
        named = dict(module.named_parameters())
        weights = {id(each): Weight(name, _on_device(each.shape), F32) for name, each in named.items()}
        logits = self.trace(
            module, weights, Slot(shape, np.int32, Cursor(shape[0])), Step(self.context, None)
        )
        nodes = in_order([logits._node])
        for node in nodes:
            is_lookup = isinstance(node, graph.Gather) and isinstance(node.ids, Slot)
            if is_lookup and (table := node.inputs[0]).shape[0] < self.vocabulary:
                raise ModelError(
                    f"{self.name} looks up tokens in a table {list(table.shape)}, and the vocabulary has "
                    f"{self.vocabulary}. Make the embedding with the `vocab` that `__init__` is given."
                )
        used = {node.name for node in nodes if isinstance(node, Weight)}
        return logits._digest, {name: each for name, each in named.items() if name in used}

    def _require_match(self, stored: Mapping[str, TensorInfo]) -> None:
        for name in [*self.parameters, *stored]:
            ours, theirs = (
                list(each[name].shape) if name in each else "absent" for each in (self.parameters, stored)
            )
            if ours != theirs:
                raise CheckpointError(
                    f"{name:.200} is {ours} in {self.name}, and {theirs} in the saved model. "
                    "Give the class as it was when the model was trained, or train it again."
                )


class _Network(LanguageModel):
    def __init__(self, architecture: Architecture, weights: Mapping[int, Weight]) -> None:
        self.architecture, self.weights = architecture, weights
        self.vocabulary, self.max_context = architecture.vocabulary, architecture.context
        self._logits, (*_, self._last) = self._trace(Slot((1, 1), np.int32, Cursor()), Step(1, None))
        self.width = self._last.width

    def hidden_states(self, ids: graph.Tensor, step: Step) -> Iterator[graph.Tensor]:
        def change(node: graph.Tensor) -> graph.Tensor:
            return node.x if isinstance(node, Dropout) and not step.feed else node

        # Dropout is always traced, so that it ends up before the head, which is the same for every use.
        whole = graph.Tensor(ids.shape, *self._trace(ids, step)[1])
        return iter(dict.fromkeys(rewrite(whole, change, until=[ids]).inputs))

    def head(self, x: graph.Tensor) -> graph.Tensor:
        return stages.apply_head(self._logits, self._last, x)

    def _trace(self, ids: graph.Tensor, step: Step) -> tuple[graph.Tensor, list[graph.Tensor]]:
        logits = self.architecture.trace(self.architecture.module, self.weights, ids, step)._node
        return logits, stages.hidden_states(ids, logits)


def name_of(build: object) -> str:
    if isinstance(build, Module):
        raise RequestError(f"arch takes the class, not an instance of it: give arch={type(build).__name__}.")
    if not callable(build):
        raise RequestError(f"arch must be the class of a jird.nn model, not {build!r:.60}.")
    name: str = getattr(getattr(build, "func", build), "__name__", "")  # a partial has its class in `func`
    return name if name.isidentifier() else "Model"


def _on_device(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) == 2 else (prod(shape),)


def _place(function: Callable[..., object]) -> str:
    code = getattr(function, "__code__", None)
    return f'\n  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}' if code else ""
