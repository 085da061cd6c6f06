"""Chooses the dtype and the context that a model is loaded with, from the memory that it may use."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from jird import host
from jird.compiler import FusedWeight
from jird.errors import ContextError, DeviceError
from jird.graph import Cache, Tensor, Weight, in_order
from jird.layers import HostLookup, Step
from jird.layers.step import USUAL_CONTEXT
from jird.loading.component import Component
from jird.weights import DTYPES, Weights

DEFAULT_CONTEXT = 32768
MIN_CONTEXT = 512  # the shortest that is chosen to save memory
PROSE_NAMES = {"vision": "vision encoder", "codec": "audio codec"}
# What a refusal suggests, with the bytes that each needs at the least: on a GPU, and on the CPU.
SMALLER_MODELS = {
    "Qwen/Qwen3-1.7B": (1.4e9, 7.0e9),
    "Qwen/Qwen3-0.6B": (0.6e9, 2.6e9),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (0.15e9, 0.6e9),
}


@dataclass(frozen=True)
class Sizing:
    network: Any
    step: Step
    weights: list[Weight]
    outputs: Sequence[Tensor]  # of small graphs that read all the weights
    dtype: str
    fixed: int  # the bytes of the weights, and of all else that does not grow with use
    nbytes: int  # with the caches and the states too, for the context that was given or else a usual one
    within_budget: bool  # with those


@dataclass(frozen=True)
class _Candidate:
    """A component at one dtype."""

    network: Any
    weights: list[Weight]
    outputs: Sequence[Tensor]
    dtype: str
    probe: Step
    fixed: int  # the bytes that do not grow with the context

    def nbytes(self, context: int) -> int:
        return self.fixed + self.probe.nbytes(context)

    def longest(self, room: int) -> int:
        return bisect_right(range(1, 1 << 24), room, key=self.nbytes)


def fit(
    component: Component[Any], on_gpu: bool, dtype: str, kv_dtype: str, context: int | None, taken: int
) -> Sizing:
    """Sizes a component beside `taken` bytes. The budget steers the choices, and only the limit refuses."""

    @cache
    def build(dtype: str) -> _Candidate:
        weights = Weights(component.tensors, DTYPES[dtype])
        network = component.build(component.config, weights)
        probe = Step(1, "q8" if kv_dtype == "q8" else "f32" if dtype == "f32" else "f16")
        nodes = in_order(outputs := component.trace(network, probe))
        used = [node for node in nodes if isinstance(node, Weight)]
        fixed = sum(FusedWeight((weight,)).whole().nbytes if on_gpu else weight.nbytes for weight in used)
        fixed += sum(each.nbytes for each in {*nodes} - {*probe.caches.values()} if isinstance(each, Cache))
        used += [node.table for node in nodes if isinstance(node, HostLookup)]
        return _Candidate(network, used, outputs, weights.label or dtype, probe, fixed)

    budget, limit = host.memory_budget(on_gpu) - taken, host.memory_limit(on_gpu)
    limit = None if limit is None else max(limit - taken, 0)
    # NumPy keeps f32 values whatever the dtype, so it has nothing to gain from a narrower one.
    candidates = [dtype] if dtype != "auto" else list(component.dtypes) if on_gpu else ["f32"]
    longest = build(candidates[0]).network.max_context
    if context and context > longest:
        raise ContextError(f"This model's context is at most {longest:,}, not {context:,}.")
    usual = context or min(USUAL_CONTEXT, longest)
    chosen = build(next((each for each in candidates if build(each).nbytes(usual) <= budget), candidates[-1]))
    # The KV cache grows with use, so a model is refused only if a short context does not fit.
    least = min(MIN_CONTEXT, usual)
    if limit is not None and chosen.nbytes(least) > limit:
        place = "On this device" if on_gpu else "On the CPU"
        if component.name:
            raise DeviceError(
                f"{place} the model's {PROSE_NAMES[component.name]} needs {_amount(chosen.nbytes(least))}, "
                f"and {_amount(limit)} is left beside the model. "
                "Load the model with a narrower dtype, or choose a smaller one."
            )
        raise DeviceError(
            f"{place} this model needs {_amount(chosen.nbytes(least))} at {chosen.dtype}, "
            f"and {_amount(limit)} is available. " + _advice(build, candidates[-1], least, limit, on_gpu)
        )
    if not context:
        # The budget is a guess. A model that no context would bring within it is not crippled for its sake.
        fitting = chosen.longest(budget)
        if fitting < least:
            fitting = usual if limit is None else min(usual, chosen.longest(limit))
        probe = chosen.probe
        # Past its first context, longrope would change the answers to short prompts too.
        unextended = (rotary.long[0] for rotary in probe.tables if rotary.long)
        context = min(
            DEFAULT_CONTEXT if probe.caches or probe.states else usual, longest, fitting, *unextended
        )
    if on_gpu:
        chosen = _with_tables(chosen, component, budget - chosen.nbytes(context))
    total = max(budget, chosen.nbytes(context))
    room = (total if limit is None else min(total, limit)) - chosen.fixed
    return Sizing(
        chosen.network,
        Step(context, chosen.probe.cache_dtype, room),
        chosen.weights,
        chosen.outputs,
        chosen.dtype,
        chosen.fixed,
        min(chosen.nbytes(min(usual, context)), chosen.fixed + room),
        within_budget=chosen.nbytes(usual) <= budget,
    )


def _with_tables(chosen: _Candidate, component: Component[Any], spare: int) -> _Candidate:
    """Moves the tables onto the GPU if they fit, so that no step waits for the host to look up their rows."""
    tables = [weight for weight in chosen.weights if weight.is_table]
    if not 0 < (nbytes := sum(FusedWeight((table,)).whole().nbytes for table in tables)) <= spare:
        return chosen
    for table in tables:
        table.on_device = True
    probe = Step(1, chosen.probe.cache_dtype)
    return replace(chosen, outputs=component.trace(chosen.network, probe), fixed=chosen.fixed + nbytes)


def _advice(build: Callable[[str], _Candidate], dtype: str, context: int, limit: int, on_gpu: bool) -> str:
    """The smallest change that fits: a narrower dtype, or another model."""
    for each in ("q8", "q4") if on_gpu else ():
        if DTYPES[each].bits < DTYPES[dtype].bits and build(each).nbytes(context) <= limit:
            return f'It fits with dtype="{each}".'
    fitting = [name for name, needs in SMALLER_MODELS.items() if needs[0 if on_gpu else 1] <= limit]
    advice = f"Choose a smaller model, such as {fitting[0]}" if fitting else "Choose a smaller model"
    return advice + ("." if on_gpu else ", or a device with WebGPU.")


def _amount(nbytes: int) -> str:
    return f"{nbytes / 1e9:.2f} GB" if nbytes >= 999.5e6 else f"{nbytes / 1e6:.3g} MB"
