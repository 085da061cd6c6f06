"""Small graphs whose GPU result must equal their NumPy meaning.

This file needs only NumPy and Jird, so the same cases run under pytest, in browsers and on a GPU machine.
"""

import itertools
import re
from dataclasses import replace

import numpy as np

from jird import graph as g
from jird.compiler import GpuBackend, Layout, NumPyBackend, Tuning, lower
from jird.compiler.autotune import fast_tiles
from jird.compiler.synthetic import Synthetic
from jird.compiler.tuning import Tile
from jird.graph.packed import PackedAttention, PackedCursor
from jird.graph.pooling import Pool, PoolRanges

FORMATS = [g.F32, g.F16, g.BF16, g.Q8, g.Q4]
CASES = {}
# A value on the edge between two that a cache can hold may round to either. This is the distance between
# them, as a share of the largest magnitude.
STEP = {"f32": 0, "f16": 2**-10, "q8": 2 / 255}


def tunings(adapter):
    """What a GPU starts with, the other choices that it may get, and what a software adapter gets."""
    usual = Tuning.of(replace(adapter, software=False))
    roomy = adapter.workgroup_bytes >= 32 << 10
    deep, long = Tile(2, 16 if roomy else 8), {"chunk": 32, "long_chunk": 128} if roomy else {}
    return {
        "gpu": usual,
        "tuned": replace(
            usual,
            unorm=False,
            adjacent_lanes=16,
            busy_threads=1,
            matmul=Tile(2, 8),
            sparse_matmul=deep,
            **long,
        ),
        "small tile": replace(usual, matmul=Tile(2, 4), sparse_matmul=Tile(2, 4)),
        "software": Tuning.of(replace(adapter, software=True)),
    }


def fast_tunings(adapter):
    """One for each tile that needs an optional feature of this adapter."""
    tiles = {*fast_tiles(adapter), *fast_tiles(replace(adapter, matrix_unit=None))}
    usual = tunings(adapter)["gpu"]
    return [replace(usual, fast_matmul=tile, fast_sparse_matmul=tile) for tile in sorted(tiles, key=repr)]


def lowered(outputs, tuning):
    """The dispatches of a graph, with the layout that it asks for."""
    return lower(outputs, tuning, Layout.of(outputs))


class Bench(Synthetic):
    def __init__(self, tuning, seed=0):
        super().__init__(seed)
        self.tuning = replace(tuning, unsplit=0)
        rounds = tuning.fast_matmul and tuning.fast_matmul.half
        self.tolerance = 2 * STEP["f16"] if rounds else 2e-5  # a step in each factor

    def x(self, tokens, width, positions=(0, 0)):
        """Two sequences, of which the second is shorter. Its unused tokens are poison."""
        lengths = (tokens, max(tokens * 2 // 5, 1))
        values = self.normal(2, tokens, width)
        values[1, lengths[1] :] = np.nan
        return self.slot(values, self.cursor(*zip(positions, lengths, strict=True)))

    def linear(self, x, rows, format=g.F32, bias=False):
        return g.Linear(x, self.matrix(rows, x.width, format), self.vector(rows) if bias else None)

    def norm(self, x, size=None):
        return g.RMSNorm(x, self.vector(size or x.width), 1e-2)


async def check(name, gpu, tuning, seed=0):
    """Runs one case, and returns the names of the kernels that it used."""
    bench = Bench(tuning, seed)
    outputs = CASES[name](bench)
    expected = await bench.run(NumPyBackend(), outputs)
    backend = GpuBackend(gpu, bench.tuning)
    program = await bench.compile(backend, outputs)
    await bench.fill(backend)
    # A decoding step has two forms: one splits the context, and one is for a short context.
    forms = [None, 0] if program.launches(0) != program.launches() else [None]
    for keys in forms:
        for want, got in zip(expected, await bench.results(backend, program, outputs, 1, keys), strict=True):
            assert np.isfinite(want).all() and np.abs(want).max() > 0.01, name
            error = np.abs(got - want).max() / np.abs(want).max()
            assert error < bench.tolerance, f"{name}: error {error:.2g}"
    backend.release()
    return [each.dispatch.kernel.label for each in program.launches()]


async def check_all(open_gpu, variants, names=CASES):
    """For hosts without pytest. Only "tuned" gets optional features. Returns how many cases ran."""
    for variant in variants:
        gpu = await open_gpu(portable=variant != "tuned")
        for name in names:
            await check(name, gpu, tunings(gpu.adapter)[variant])
        gpu.close()
    return len(variants) * len(names)


async def check_fast_tiles(open_gpu):
    """Returns the tiles that this adapter has, which have then passed."""
    gpu = await open_gpu()
    for tuning in (fast := fast_tunings(gpu.adapter)):
        for name in MATMULS + PREFILL_ATTENTIONS:
            await check(name, gpu, tuning)
    gpu.close()
    return [each.fast_matmul for each in fast]


def sources(adapter, names):
    return [kernel.source() for kernel in kernels(adapter, names)]


def kernels(adapter, names):
    """The kernels of the cases, in every variant."""
    programs = (
        lowered(CASES[name](bench := Bench(each)), bench.tuning)
        for name in names
        for each in tunings(adapter).values()
    )
    return {each.kernel for program in programs for each in program}


def case(**choices):
    def register(build):
        for values in itertools.product(*choices.values()):
            label = "-".join(
                [
                    build.__name__,
                    *(
                        getattr(value, "name", str(value)).replace("'", "").replace(" ", "")
                        for value in values
                    ),
                ]
            )
            CASES[label] = lambda bench, values=values: build(bench, *values)

    return register


@case(format=FORMATS, tokens=[1, 7, 75])
def linear(b, format, tokens):
    return [b.linear(b.x(tokens, 101), 71, format, bias=True)]


@case(kind=[("bf16", 96), ("q8", 4420), ("q4", 2212)], tokens=[1, 150])
def aligned_linear(b, kind, tokens):
    format = next(format for format in FORMATS if format.name == kind[0])
    return [b.linear(b.norm(b.x(tokens, kind[1])), 140, format)]


@case(scale=[1e-7, 1e5, 1e20])
def linear_out_of_range(b, scale):
    """f16 holds none of the first sequence's values. The second is ordinary."""
    x = b.x(70, 64)
    b.slots[x][0] *= scale
    unit = b.slot(np.repeat(np.float32([1 / scale, 1]), 70).reshape(2, 70, 1), x.cursor)
    return [b.linear(x, 71, g.Q8) * unit]


@case(tokens=[1, 6, 70], width=[37, 64])
def gated_mlp(b, tokens, width):
    x = b.x(tokens, width)
    h = b.norm(x)
    return [x + b.linear(g.silu(b.linear(h, 67, g.Q4, True)) * b.linear(h, 67, g.Q4, True), width, g.Q8)]


@case(width=[32, 352])
def sandwich_norms(b, width):
    """As in Gemma 4: each branch is normalised before it is added, and a gate picks its layer's columns."""
    x = b.slot(b.normal(1, 1, width), b.cursor((0, 1)))
    inputs = g.Permute(b.slot(b.normal(1, 1, 50), x.cursor), g.Constant(np.arange(13, 34)))
    x = x + b.norm(b.linear(x, width))
    gated = g.gelu_tanh(b.linear(x, 21, g.Q8)) * inputs
    x = (x + g.RMSNorm(b.linear(gated, width), b.vector(width), 1e-2, offset=1.0)) * b.vector(1)
    h = b.norm(x)
    x = x + b.norm(b.linear(g.silu(b.linear(h, 290, g.Q4)) * b.linear(h, 290, g.Q4), width))
    return [x + b.linear(x, width)]


@case(tokens=[1, 70])
def split_weights(b, tokens):
    b.tuning = replace(b.tuning, binding_bytes=4000)
    x = b.x(tokens, 45)
    a, c, d = (b.linear(x, rows, g.F16, True) for rows in (35, 35, 35))
    h = a * c + d
    return [g.silu(b.linear(h, 23, g.F16, True)) * b.linear(h, 23, g.F16, True)]


@case(format=FORMATS)
def gather(b, format):
    b.tuning = replace(b.tuning, binding_bytes=20000)
    ids = b.slot(b.random.integers(0, 150, (2, 40), np.int32), b.cursor((0, 40), (3, 9)))
    return [g.Gather(b.matrix(150, 267, format), ids)]


@case(width=[7, 260], parts=[1, 3])
def norm(b, width, parts):
    return [b.norm(b.x(5, width * parts), width)]


@case(width=[9, 300])
def elementwise(b, width):
    x = b.x(3, width)
    total = x
    for _ in range(9):  # more operands than one kernel can bind
        total = g.silu(total * b.slot(b.normal(*x.shape) * 2, x.cursor)) + x
    return [total, g.silu(b.slot(b.normal(*x.shape) * 200, x.cursor))]


@case(width=[11, 264])
def permute(b, width):
    return [g.Permute(b.x(3, width), g.Constant(b.random.permutation(width)))]


@case(width=[13, 520])
def last(b, width):
    return [g.Last(b.x(9, width))]


@case(kind=[(6, "f16"), (6, "f32"), (72, "f16"), (72, "f32"), (128, "q8")])
def heads(b, kind):
    size, encoding = kind
    b.tolerance = max(b.tolerance, STEP[encoding])
    x, table = b.x(5, 3 * size, (11, 2)), b.rope_table(16, size)
    caches = [b.cache(b.normal(2, 16, x.width), encoding) for _ in range(2)]
    return [
        g.Rope(x, table),
        g.CacheWrite(caches[0], g.Rope(b.norm(x, size), table)),
        g.CacheWrite(caches[1], x),
    ]


@case(size=[5, 64, 136])
def attention_without_cache(b, size):
    q = b.x(77, 4 * size)
    k, v = (b.slot(b.normal(2, 77, 2 * size) * 2, q.cursor) for _ in range(2))
    return [g.Attention(q, k, v, size, size**-0.5)]


@case(window=[0, 9, 70], tokens=[1, 150])
def two_way_attention(b, window, tokens):
    q = b.x(tokens, 40)
    k, v = (b.slot(b.normal(2, tokens, 20) * 2, q.cursor) for _ in range(2))
    return [g.Attention(q, k, v, 10, 0.3, causal=False, window=window)]


@case(tokens=[1, 35])
def cross_attention(b, tokens):
    q = g.Rope(b.x(tokens, 36, (4, 0)), b.rope_table(40, 12))
    k, v = (b.cache(b.normal(2, 200, 36), "f16") for _ in range(2))
    return [g.Attention(q, k, v, 12, 0.3, extent=b.cursor((100, 92), (0, 7)))]


@case(tokens=[1, 37], window=[5, 100], readers=[1, 2])
def ring_attention(b, tokens, window, readers):
    """As in Gemma 4, values have a norm without a gain, and a second layer may read the same cache."""
    b.tuning = replace(b.tuning, unsplit=50)
    x = b.x(tokens, 20, (1000, 3))
    q, k, v = (b.linear(x, 8 * heads) for heads in (4, 2, 2))
    k, v = (g.CacheWrite(b.cache(b.normal(2, window + 37, 16), "f32"), t) for t in (k, g.RMSNorm(v, 8, 1e-2)))
    for _ in range(readers):
        q = g.Attention(b.norm(q, 8), k, v, 8, 1.0, window=window)
    return [q]


@case(window=[0, 150])
def large_heads(b, window):
    """They are split in a short context too."""
    b.tuning = replace(b.tuning, unsplit=192, large_heads=16)
    x = b.x(1, 20, (170, 3))
    q, k, v = (b.linear(x, 8 * heads) for heads in (4, 2, 2))
    k, v = (g.CacheWrite(b.cache(b.normal(2, 300, 16), "f32"), each) for each in (k, v))
    return [g.Attention(q, k, v, 8, 1.0, window=window)]


@case(kind=[(24, 8, False), (10, 6, False), (12, 8, True)])
def partial_rope(b, kind):
    size, rotary_dims, adjacent = kind
    both = b.x(5, 6 * size, (11, 2))
    x, gate = (g.Columns(both, start, 3 * size, size, 2 * size) for start in (0, size))
    normed = g.RMSNorm(x, b.vector(size), 1e-2, offset=1.0)
    return [g.Rope(normed, b.rope_table(16, rotary_dims), size, adjacent), gate]


@case(width=[7, 520])
def layer_norm(b, width):
    x = b.x(5, width) + 3
    return [g.LayerNorm(x, b.vector(width), bias, 1e-2) * b.vector(1) + x for bias in (None, b.vector(width))]


@case(scale=[1, 300])
def functions(b, scale):
    x = b.x(3, 70)
    y = x * scale
    small = x / 2 - b.vector(70) + g.sin(x) * b.slot(b.normal(2, 3, 1) / 9, x.cursor)
    return [small, g.minimum(g.relu(y), 2), *(f(y) for f in (g.gelu, g.gelu_tanh, g.sigmoid, g.tanh))]


@case(tokens=[1, 70])
def positions(b, tokens):
    return [g.Gather(b.matrix(90, 9), g.Positions(b.x(tokens, 1, (11, 0))))]


def and_state(b, op, shape):
    """The op's result, and that of a second step, which shows the state that the first one left."""
    state = b.slot(b.normal(2, *shape))
    first = op(state, None)
    return [first, op(state, first)]


@case(tokens=[1, 2, 21], kind=[(7, 4), (264, 3)])
def short_convolution(b, tokens, kind):
    width, size = kind
    x, taps = b.x(tokens, width, (5, 0)), b.vector(width * size)

    def step(state, before):
        return g.silu(g.ShortConvolution(before or x, taps, state))

    return and_state(b, step, (size - 1, width))


@case(tokens=[1, 21], kind=[(1, 3, 6, 5), (2, 2, 128, 40)])
def delta_rule(b, tokens, kind):
    key_heads, heads, key_size, value_size = kind
    qkv = b.x(tokens, 2 * key_heads * key_size + heads * value_size, (5, 0))
    log_rate, bias = b.vector(heads), b.vector(heads)

    def step(state, before):
        gates = (b.linear(before or qkv, heads) for _ in range(2))
        return g.DeltaRule(qkv, next(gates) * 3 - 5, next(gates), log_rate, bias, key_size, state)

    return and_state(b, step, g.DeltaRule.state_shape(heads, key_size, value_size))


@case(function=["add", "max"])
def pool(b, function):
    x = b.x(18, 261)
    return [Pool(x, 18, function), Pool(x, 3, function, b.cursor((0, 6), (0, 3)))]


def packed(b, lengths, width):
    """Texts end to end, and poison after them."""
    ends, cursor = np.cumsum(lengths), PackedCursor(sum(lengths) + 40)
    ranges = np.stack([ends - lengths, ends], axis=1).astype(np.int32)
    values = b.normal(1, ends[-1] + 40, width)
    values[0, ends[-1] :] = np.nan
    b.slots |= {cursor: np.array([[0, ends[-1]]], np.int32), cursor.bounds: ranges.repeat(lengths, 0)[None]}
    return b.slot(values, cursor), ranges


@case(function=["add", "max"])
def pool_ranges(b, function):
    x, ranges = packed(b, [1, 17, 2, 5], 261)
    return [PoolRanges(x, b.slot(ranges[None], b.cursor((0, 4))), function)]


@case(kind=["causal", "window", "bias"])
def packed_attention(b, kind):
    x, _ = packed(b, [3, 1, 70, 9, 2, 31], 20)
    q, k, v = (b.linear(x, heads * 10, bias=True) for heads in (6, 3, 3))
    options = {"causal": kind == "causal", "window": 5 * (kind == "window")}
    bias = b.slot(b.normal(1, 15, 6)) * 2 if kind == "bias" else None
    each_token = b.slot(np.int32([[(i, i + 1) for i in range(116)]]), b.cursor((0, 116)))
    return [PoolRanges(PackedAttention(q, k, v, 10, 0.6, bias=bias, **options), each_token, "add")]


@case(kind=[(1, 2, 7, 21, -5), (2, 2, 132, 12, -5), (1, 1, 8, 8, 30)])
def chunked_delta_rule(b, kind):
    """The last forgets all at one token, and nearly nothing at the next."""
    key_heads, heads, key_size, value_size, spread = kind
    qkv = b.x(53, 2 * key_heads * key_size + heads * value_size, (5, 0))
    a, beta = (b.slot(b.normal(2, 53, heads) * scale - 2, qkv.cursor) for scale in (spread, 3))
    log_rate, bias = b.vector(heads), b.vector(heads)

    def step(state, before):
        gate = beta + g.Columns(before, 0, heads) if before else beta
        return g.DeltaRule(qkv, a, gate, log_rate, bias, key_size, state)

    return and_state(b, step, g.DeltaRule.state_shape(heads, key_size, value_size))


@case(width=[3, 70000])
def copy_state(b, width):
    return [g.CopyState(b.slot(b.normal(3, 2, width)), b.slot(np.int32([2, 0])))]


@case(sizes=[("softmax", 7, 7), ("normalised", 301, 9), ("sigmoid", 32, 1), ("biased", 37, 4)])
def route(b, sizes):
    """The logits are rounded, so that some are equal."""
    kind, experts, top_k = sizes
    logits, bias = b.x(5, experts), b.vector(experts) if kind == "biased" else None
    b.slots[logits] = np.round(b.slots[logits] * 4) / 2 - 1
    routes = g.Route(
        logits, top_k, kind in ("normalised", "biased"), kind in ("sigmoid", "biased"), bias, 2.5
    )
    return [g.Columns(routes, start, top_k) for start in (0, top_k)]


def mixture(b, x, experts, top_k, inner, format):
    """The first expert is a favourite, which fills several tiles, and the last is never chosen: poison."""
    logits = b.normal(*x.shape[:2], experts) + np.float32([2, *[0] * (experts - 2), -99])
    routes = g.Route(b.slot(logits, x.cursor), top_k, normalised=True)
    gate, up = (b.matrix(experts * inner, x.width, format) for _ in range(2))
    down = b.matrix(experts * x.width, inner, format)
    for weight in gate, up, down:
        b.words[weight][-weight.shape[0] // experts :] = 0xFFFFFFFF
    return [x + g.Experts(b.norm(x), routes, gate, up, down)]


@case(tokens=[5, 70], kind=[("q4", 45, 37), ("bf16", 160, 64)])
def experts(b, tokens, kind):
    format = next(format for format in FORMATS if format.name == kind[0])
    return mixture(b, b.x(tokens, kind[1]), 7, 3, kind[2], format)


@case(tokens=[1, 40])
def split_experts(b, tokens):
    """A shard ends within an expert."""
    b.tuning = replace(b.tuning, binding_bytes=16000)
    return mixture(b, b.x(tokens, 71), 4, 2, 35, g.Q8)


@case(sequences=[19])
def experts_of_many_sequences(b, sequences):
    return mixture(b, b.slot(b.normal(sequences, 1, 45), b.cursor(*[(9, 1)] * sequences)), 7, 3, 37, g.Q4)


def self_attention(b, tokens, positions, size, group, encoding, normed=True):
    context = max(positions) + tokens
    x, table = b.x(tokens, 20, positions), b.rope_table(context, size)
    q, k, v = (b.linear(x, heads * size, bias=True) for heads in (2 * group, 2, 2))
    q, k = (g.Rope(b.norm(t, size) if normed else t, table) for t in (q, k))
    stores = []
    for new in (k, v):
        old = b.normal(2, context, 2 * size)
        for sequence, position in zip(old, positions, strict=True):
            sequence[position:] = 60000  # what an earlier request left must have no effect
        stores.append(g.CacheWrite(b.cache(old, encoding), new))
    b.tolerance = max(b.tolerance, 2 * STEP[encoding])  # a step in a new key, and one in a new value
    return [g.Attention(q, *stores, size, 2 * size**-0.5)]


@case(size=[10, 128], encoding=["f16", "f32"])
def prefill_attention(b, size, encoding):
    return self_attention(b, 37, (95, 0), size, 3, encoding)


@case(size=[32, 96], window=[0, 50])
def rising_scores(b, size, window):
    """Later keys outscore earlier ones by far more than f16 could hold, and so do some queries' values."""
    b.tolerance = max(b.tolerance, 2 * STEP["f16"])
    q = b.x(70, 2 * size, (130, 3))
    b.slots[q][..., ::size] = np.arange(70)[:, None] % 3 * 2**17
    keys = b.normal(2, 200, size) / 4
    keys[..., 0] = np.arange(200) // 8 * 2**-14
    k, v = (b.cache(each, "f16") for each in (keys, b.normal(2, 200, size)))
    return [g.Attention(q, k, v, size, 0.25, window=window)]


@case(shape=[(6, 1), (24, 7), (64, 3), (128, 2), (256, 8), (512, 4)], encoding=["f16", "f32"])
def decode_attention(b, shape, encoding):
    return self_attention(b, 1, (133, 0), *shape, encoding, normed=shape[0] != 64)


@case(splits=[1, 3, 32])
def long_decode_attention(b, splits):
    b.tuning = replace(b.tuning, splits=splits)
    return self_attention(b, 1, (2500, 2048), 12, 2, "f32")


@case(size=[132, 300])
def long_decode_of_large_heads(b, size):
    b.tuning = replace(b.tuning, splits=3, large_heads=16)
    return self_attention(b, 1, (150, 96), size, 3, "f32")


def shuffled(b, tokens, width, context, positions):
    """Sequences whose rows and state slots lie in a random order. The last place is vacant."""
    cursor = b.paged_cursor(context, *((position, tokens) for position in positions), (0, 0))
    values = b.normal(len(positions) + 1, tokens, width)
    values[-1] = np.nan
    return b.slot(values, cursor)


@case(tokens=[1, 37], kind=[(10, "f32", 0), (128, "f16", 0), (64, "q8", 0), (12, "f32", 40)])
def paged_attention(b, tokens, kind):
    size, encoding, window = kind
    b.tolerance = max(b.tolerance, 2 * STEP[encoding])
    x, table = shuffled(b, tokens, 20, 240, (203, 0, 64)), b.rope_table(240, size)
    q, k, v = (b.linear(x, heads * size, bias=True) for heads in (6, 2, 2))
    q, k = (g.Rope(b.norm(t, size), table) for t in (q, k))
    k, v = (g.CacheWrite(b.pool(b.normal(4 * 240, 2 * size), encoding), new) for new in (k, v))
    return [g.Attention(q, k, v, size, size**-0.5, window=window)]


@case(size=[10, 128])
def draft_attention(b, size):
    """The places are successive tokens of one sequence."""
    x = shuffled(b, 1, 20, 240, range(126, 131))
    b.slots[x.cursor][:, 3:] = b.slots[x.cursor][0, 3:]
    q, k, v = (b.linear(x, heads * size, bias=True) for heads in (4, 2, 2))
    q, k = (g.Rope(b.norm(t, size), b.rope_table(240, size)) for t in (q, k))
    k, v = (g.CacheWrite(b.pool(b.normal(6 * 240, 2 * size), "f32"), new) for new in (k, v))
    return [g.Attention(q, k, v, size, size**-0.5), k, v]


@case(tokens=[1, 9, 20])
def states_in_slots(b, tokens):
    x = shuffled(b, tokens, 22, 40, (5, 0, 17))
    x = g.ShortConvolution(x, b.vector(22 * 3), b.slot(b.normal(4, 2, 22)))
    state = b.slot(b.normal(4, *g.DeltaRule.state_shape(2, 6, 5)))
    x = g.DeltaRule(x, b.linear(x, 2) - 3, b.linear(x, 2), b.vector(2), b.vector(2), 6, state)
    k, v = (g.CacheWrite(b.cache(b.normal(4, 25, 6), "f32"), b.linear(x, 6)) for _ in range(2))
    return [g.Attention(b.linear(x, 12), k, v, 6, 0.4, window=5)]


@case(format=[g.Q4, g.Q8], sequences=[1, 3, 7])
def batched_decode(b, format, sequences):
    x = shuffled(b, 1, 160, 9, range(sequences))
    h = b.norm(x)
    return [x + b.linear(g.silu(b.linear(h, 67, format)) * b.linear(h, 67, format, True), 160, format)]


@case(tokens=[1, 37], size=[64, 128])
def q8_attention(b, tokens, size):
    return self_attention(b, tokens, (70, 0), size, 5, "q8")


# Between them, these reach every kernel and every line that a tuning changes.
SAMPLE = [
    "linear-q4-7",
    "linear-bf16-1",
    "aligned_linear-(q8,4420)-1",
    "aligned_linear-(q4,2212)-1",
    "aligned_linear-(q4,2212)-150",
    "gated_mlp-70-37",
    "gather-q8",
    "last-13",
    "prefill_attention-10-f16",
    "decode_attention-(24,7)-f16",
    "ring_attention-1-100-2",
    "paged_attention-1-(10,f32,0)",
    "batched_decode-q4-7",
    "layer_norm-520",
    "experts-5-(q4,45,37)",
    "short_convolution-21-(7,4)",
    "delta_rule-21-(1,3,6,5)",
]
assert set(SAMPLE) <= set(CASES)
MATMULS = [
    name for name in CASES if re.fullmatch(r".*linear-.*-(75|150)|gated_mlp-70.*|linear_out_of.*", name)
]
PREFILL_ATTENTIONS = [
    name
    for name in CASES
    if re.fullmatch(r"prefill_att.*f16|rising_scores.*|(paged|q8)_attention-37.*", name)
]
