"""Known-answer tests of a device: small graphs, driven as a real model is, against NumPy.

One trial is for every model. The others are for what only some models use, such as a format of weights.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jird import graph as g
from jird.compiler.gpu_backend import GpuBackend
from jird.compiler.numpy_backend import NumPyBackend
from jird.compiler.synthetic import Synthetic
from jird.compiler.tuning import Tuning
from jird.errors import DeviceError
from jird.graph import Tensor
from jird.host import Gpu

LAYERS, STEPS = 4, 48  # 1,296 dispatches in one pass, which is what eight steps of a real model take
WIDTH, WIDE, HEAD, VOCABULARY = 128, 2112, 64, 32  # WIDE needs the most lanes in a row
START, CONTEXT, PREFILL = 70, 128, 19
TOLERANCE = 2e-3


class TrialRun(NamedTuple):
    outputs: list[Tensor]
    times: int = 1
    split: bool = False  # whether attention splits the context, as it does a long one


Trial = Callable[[Synthetic], Sequence[TrialRun]]


def trials(outputs: Sequence[Tensor]) -> dict[str, Trial]:
    """What a model with these graphs needs tested, by a name that says all that the trial depends on."""
    return {"A small language model": _language_model, **dict(_special(g.in_order(outputs)))}


def _special(nodes: Sequence[Tensor]) -> Iterator[tuple[str, Trial]]:
    formats = {node.format for node in nodes if isinstance(node, g.Weight) and node.shape[1:]}
    for format in sorted(formats - {g.Q4, g.Q8}, key=repr):
        name = f"{format.bits}-bit codes in groups of {format.group} with {format.affine} scales"
        name += " and a codebook" if format.codebook else ""
        yield f"A matrix of {name if format.group else format.name}", partial(_matrix, format)
    for node in nodes:
        if isinstance(node, g.Attention):
            cache = node.k.home or node.k
            size, encoding = node.head_size, cache.encoding if isinstance(cache, g.Cache) else None
            if (size, encoding) != (HEAD, "f16"):
                name = f"Attention with heads of {size} and {encoding or 'no'} cache"
                yield name, partial(_attention, size, encoding)
        elif isinstance(node, g.DeltaRule):
            sizes = node.key_size, node.value_size
            yield f"The delta rule with heads of {sizes[0]} by {sizes[1]}", partial(_delta_rule, *sizes)
        elif isinstance(node, g.ShortConvolution):
            yield "A short convolution", _convolution
        elif isinstance(node, g.RMSNorm) and isinstance(node.x, g.Linear) and node.size == node.width:
            yield "A branch with a norm of its own", _normalised_branch
        elif isinstance(node, g.Experts):
            yield "A mixture of experts", _experts
        elif isinstance(node, g.Permute):
            yield "A matrix in act-order", _act_order


async def fault(gpu: Gpu, tuning: Tuning, trials: Mapping[str, Trial]) -> str | None:
    """What goes wrong on this device with this tuning, if anything does."""
    values = Synthetic()
    runs: list[tuple[str, TrialRun]] = []
    for name, trial in trials.items():
        values.random = np.random.default_rng(0)  # a trial has the same values whichever others run with it
        runs += [(name, run) for run in trial(values)]
    backend, oracle = GpuBackend(gpu, replace(tuning, unsplit=1)), NumPyBackend()
    try:
        programs = await asyncio.gather(*(values.compile(backend, run.outputs) for _, run in runs))
        references = [await values.compile(oracle, run.outputs) for _, run in runs]
        await values.fill(backend)
        await values.fill(oracle)
        for (name, run), program, reference in zip(runs, programs, references, strict=True):
            # Where submits are short and awaited, a long chain would show nothing more, and take long.
            times = min(run.times, 2) if tuning.submit else run.times
            got = await values.results(backend, program, run.outputs, times, CONTEXT if run.split else 0)
            for a, b in zip(got, await values.results(oracle, reference, run.outputs, times), strict=True):
                if not (off := np.abs(a - b).max() / np.abs(b).max()) < TOLERANCE:
                    return f"{name} is off by {off:.2g}."
    except DeviceError as error:
        return str(error)
    finally:
        backend.release()
    return None


def _input(s: Synthetic, tokens: int, width: int) -> Tensor:
    return s.slot(s.normal(1, tokens, width), s.cursor((START, tokens)))


def _language_model(s: Synthetic) -> list[TrialRun]:
    """The layers share their weights. Each step leaves its logits in a trace."""
    gain, rope = s.vector(WIDTH), s.rope_table(CONTEXT, HEAD)
    query, gate, up = (s.matrix(WIDTH, WIDTH, g.Q4) for _ in range(3))
    key, value = (s.matrix(HEAD, WIDTH, g.Q4) for _ in range(2))
    back = s.matrix(WIDTH, WIDTH, g.Q8)

    def layer(x: Tensor) -> Tensor:
        h = g.RMSNorm(x, gain, 1e-6)
        q, k = (g.Rope(g.Linear(h, weight), rope) for weight in (query, key))
        keys, values = (
            g.CacheWrite(s.pool(s.normal(CONTEXT, HEAD), "f16"), t) for t in (k, g.Linear(h, value))
        )
        x = x + g.Linear(g.Attention(q, keys, values, HEAD, HEAD**-0.5), back)
        h = g.RMSNorm(x, gain, 1e-6)
        return x + g.Linear(g.silu(g.Linear(h, gate)) * g.Linear(h, up), back)

    cursor = s.paged_cursor(CONTEXT, (START, 1))
    token = s.slot(np.zeros((1, 1), np.int32), cursor)
    x: Tensor = g.Gather(s.matrix(VOCABULARY, WIDTH, g.Q8), token)
    for _ in range(LAYERS):
        x = layer(x)
    logits = g.Linear(g.Linear(x, s.matrix(WIDE, WIDTH, g.Q8)), s.matrix(VOCABULARY, WIDE, g.Q8))
    trace = g.CacheWrite(s.cache(np.zeros((1, CONTEXT, VOCABULARY)), "f32"), logits)
    # One token is far ahead, so that rounding cannot choose.
    lead = s.slot(100 * np.eye(VOCABULARY, dtype=np.float32)[None, None, 7], cursor)
    step = [trace, g.Sample(logits + lead, cursor, token, s.sampler(VOCABULARY, g.Sampling()))]
    chunk = s.slot(s.normal(1, PREFILL, WIDTH), s.paged_cursor(CONTEXT, (START, PREFILL)))
    # So many outputs take the other tile. These inputs are too large for f16, as some models' are.
    many = g.Linear(s.slot(s.normal(1, 288, HEAD) * 1e5, s.cursor((0, 288))), s.matrix(2048, HEAD, g.Q8))
    few = g.Linear(_input(s, 5, WIDE), s.matrix(VOCABULARY, WIDE, g.Q4))
    return [TrialRun(step, STEPS), TrialRun(step, split=True), TrialRun([layer(chunk), many, few])]


def _matrix(format: g.Format, s: Synthetic) -> list[TrialRun]:
    width = math.lcm(512, format.group or 1)
    weight = s.matrix(VOCABULARY, width, format)
    ids = s.slot(np.array([[3, 30]], np.int32), s.cursor((0, 2)))
    return [TrialRun([g.Gather(weight, ids), *(g.Linear(_input(s, n, width), weight) for n in (1, PREFILL))])]


def _normalised_branch(s: Synthetic) -> list[TrialRun]:
    x, weight = _input(s, 1, WIDTH), s.matrix(WIDTH, WIDTH, g.Q4)
    x = x + g.RMSNorm(g.Linear(x, weight), s.vector(WIDTH), 1e-6)
    return [TrialRun([x, g.Linear(x, s.matrix(VOCABULARY, WIDTH, g.Q4))])]


def _act_order(s: Synthetic) -> list[TrialRun]:
    weight = s.matrix(VOCABULARY, WIDTH, g.Q4)
    order = s.orders[weight] = g.Constant(s.random.permutation(WIDTH))
    return [TrialRun([g.Linear(g.Permute(_input(s, 1, WIDTH), order), weight)])]


def _attention(size: int, encoding: str | None, s: Synthetic) -> list[TrialRun]:
    if encoding is None:
        q = s.slot(s.normal(1, START, 2 * size), s.cursor((0, START)))
        k, v = (s.slot(s.normal(1, START, size), q.cursor) for _ in range(2))
        return [TrialRun([g.Attention(q, k, v, size, size**-0.5, causal=False)])]
    weights = [s.matrix(heads * size, WIDTH, g.Q4) for heads in (2, 1, 1)]
    gain, rope = s.vector(size), s.rope_table(CONTEXT, size // 2 * 2)

    def attend(tokens: int) -> list[Tensor]:
        x = _input(s, tokens, WIDTH)
        q, k, v = (g.Linear(x, weight) for weight in weights)
        queries, keys = (g.Rope(g.RMSNorm(each, gain, 1e-6), rope, size) for each in (q, k))
        # Large old values keep the rounding of the new ones, which may go either way, within the tolerance.
        old = (s.cache(s.normal(1, CONTEXT, size) * scale, encoding) for scale in (1, 8))
        cached = g.CacheWrite(next(old), keys), g.CacheWrite(next(old), v)
        return [g.Attention(queries, *cached, size, size**-0.5 / 2)]

    step = attend(1)
    return [TrialRun(step), TrialRun(step, split=True), TrialRun(attend(PREFILL))]


def _experts(s: Synthetic) -> list[TrialRun]:
    experts, top_k = 8, 2
    gain, matrices = s.vector(WIDTH), [s.matrix(experts * WIDTH, WIDTH, g.Q4) for _ in range(3)]

    def mixture(tokens: int) -> Tensor:
        x = _input(s, tokens, WIDTH)
        logits = s.slot(s.normal(1, tokens, experts), x.cursor)
        return x + g.Experts(g.RMSNorm(x, gain, 1e-6), g.Route(logits, top_k, normalised=True), *matrices)

    return [TrialRun([mixture(1), mixture(START)])]


def _convolution(s: Synthetic) -> list[TrialRun]:
    taps, state = s.vector(4 * WIDTH), s.slot(s.normal(1, 3, WIDTH))
    return [TrialRun([g.ShortConvolution(_input(s, n, WIDTH), taps, state)], 2) for n in (1, PREFILL)]


def _delta_rule(key_size: int, value_size: int, s: Synthetic) -> list[TrialRun]:
    def run(tokens: int) -> TrialRun:
        state = s.slot(s.normal(1, *g.DeltaRule.state_shape(1, key_size, value_size)))
        qkv = _input(s, tokens, 2 * key_size + value_size)
        decay, beta = (s.slot(s.normal(1, tokens, 1) + shift, qkv.cursor) for shift in (-5, 0))
        return TrialRun([g.DeltaRule(qkv, decay, beta, s.vector(1), s.vector(1), key_size, state)], 2)

    return [run(9), run(PREFILL)]  # token by token, and in chunks
