"""Chooses the dtype and the context that a model is loaded with, from the memory that it may use."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jird import host
from jird.compiler import Backend, Bank, GpuBackend
from jird.errors import ContextError, DeviceError
from jird.graph import Cursor, Slot
from jird.layers import Step
from jird.models import Family, LanguageModel
from jird.weights import DTYPES, Config, Weights
from jird.weights.safetensors import Stored

USUAL_CONTEXT = 4096
LEAST_CONTEXT = 512  # that is ever chosen for want of memory


@dataclass(frozen=True)
class Sizing:
    network: LanguageModel
    step: Step
    dtype: str
    nbytes: int  # of the weights and the KV cache


def size(
    family: Family,
    config: Config,
    tensors: Mapping[str, Stored],
    backend: Backend,
    dtype: str,
    context: int | None,
) -> Sizing:
    on_gpu = isinstance(backend, GpuBackend)
    budget = host.memory_budget(on_gpu)
    # NumPy keeps f32 values whatever the dtype, so it has nothing to gain from a narrower one.
    for candidate in [dtype] if dtype != "auto" else ["q8", "q4"] if on_gpu else ["f32"]:
        weights = Weights(tensors, DTYPES[candidate])
        network = family(config, weights)
        if context and context > network.longest_context:
            raise ContextError(
                f"This model's context is at most {network.longest_context:,}, not {context:,}."
            )
        cache_dtype = np.float32 if candidate == "f32" else np.float16
        fixed = sum(Bank((w,)).whole().nbytes if on_gpu else w.nbytes for w in weights.taken.values())
        probe = Step(1, cache_dtype)
        network(Slot((1, 1), np.int32, Cursor()), probe)
        per_token = sum(cache.nbytes for cache in probe.caches.values())
        wanted = context or min(USUAL_CONTEXT, network.longest_context)
        if fixed + wanted * per_token <= budget:
            break
    chosen = context or min(wanted, max((budget - fixed) // per_token, LEAST_CONTEXT))
    nbytes = fixed + chosen * per_token
    if (
        nbytes > budget and not on_gpu
    ):  # a GPU's budget is a guess, so there it is the allocation that decides
        raise DeviceError(
            f"On the CPU this model needs {nbytes / 1e9:.1f} GB, and {budget / 1e9:.1f} GB can be had. "
            "Use a device with WebGPU, a smaller model or a shorter context."
        )
    return Sizing(network, Step(chosen, cache_dtype), candidate, nbytes)
