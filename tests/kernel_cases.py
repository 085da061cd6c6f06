"""Small graphs whose GPU result must equal their NumPy meaning.

This file needs only NumPy and Jird, so the same cases run under pytest, in browsers and on a GPU machine.
"""

import itertools
from dataclasses import replace

import numpy as np

from jird import graph as g
from jird.compiler import GpuBackend, NumPyBackend, Shard, Tuning, lower

FORMATS = [g.F32, g.F16, g.BF16, g.Q8, g.Q4]
CASES = {}


def tunings(adapter):
    """What a GPU gets and what a software adapter gets, whichever this adapter is."""
    return {
        "gpu": Tuning.of(replace(adapter, software=False)),
        "software": Tuning.of(replace(adapter, software=True)),
    }


class Bench:
    """Makes random leaves, and remembers their values for both back ends."""

    def __init__(self, tuning, seed=0):
        self.random = np.random.default_rng(seed)
        self.tuning = tuning
        self.slots, self.weights, self.words = {}, {}, {}
        self.tolerance = 2e-5

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def slot(self, values, cursor=None):
        slot = g.Slot(values.shape, values.dtype, cursor)
        self.slots[slot] = values
        return slot

    def cursor(self, *sequences):
        cursor = g.Cursor(len(sequences))
        self.slots[cursor] = np.array(sequences, np.int32)
        return cursor

    def x(self, tokens, width, positions=(0, 0)):
        """Two sequences, of which the second is shorter. Its unused tokens are poison."""
        lengths = (tokens, max(tokens * 2 // 5, 1))
        values = self.normal(2, tokens, width)
        values[1, lengths[1] :] = np.nan
        return self.slot(values, self.cursor(*zip(positions, lengths, strict=True)))

    def vector(self, size):
        weight = g.Weight("vector", (size,), g.F32)
        self.weights[weight] = 1 + self.normal(size) / 3
        self.words[weight] = self.weights[weight].view(np.uint32)[:, None]
        return weight

    def matrix(self, rows, width, format=g.F32):
        weight = g.Weight("matrix", (rows, width), format)
        self.words[weight] = format.pack(self.normal(rows, width) / np.float32(width**0.5))
        self.weights[weight] = format.unpack(self.words[weight], width)
        return weight

    def linear(self, x, rows, format=g.F32, bias=False):
        return g.Linear(x, self.matrix(rows, x.width, format), self.vector(rows) if bias else None)

    def norm(self, x, size=None):
        return g.RMSNorm(x, self.vector(size or x.width), 1e-2)

    def rope_table(self, positions, size):
        angles = self.normal(positions, size // 2) * 3
        return g.Constant(np.concatenate([np.cos(angles), np.sin(angles)], axis=1))

    async def run(self, backend, outputs):
        run = await backend.compile(outputs)
        for slot, values in self.slots.items():
            backend.write(slot, values)
        if isinstance(backend, NumPyBackend):
            backend.memory |= self.weights
        else:
            for shard in {m for d in lower(outputs, self.tuning) for m in d.memories if isinstance(m, Shard)}:
                words = np.zeros((shard.bank.rows, shard.bank.row_bytes // 4), np.uint32)
                for weight, rows in shard.bank.places():
                    words[rows] = self.words[weight]
                backend.gpu.write(backend.buffer(shard), words[shard.first :][: shard.rows].tobytes())
        run(1)
        results = [await backend.read(x, 0, x.nbytes // x.dtype.itemsize) for x in outputs]
        await backend.check()
        return [self.live(x, values.reshape(x.shape)) for x, values in zip(outputs, results, strict=True)]

    def live(self, tensor, values):
        if tensor.cursor is None:
            return values
        return np.concatenate(
            [rows[:n] for rows, (_, n) in zip(values, self.slots[tensor.cursor], strict=True)]
        )


async def check(name, gpu, tuning, seed=0):
    """Runs one case, and returns the names of the kernels that it used."""
    bench = Bench(tuning, seed)
    outputs = CASES[name](bench)
    expected = await bench.run(NumPyBackend(), outputs)
    backend = GpuBackend(gpu, bench.tuning)
    for want, got in zip(expected, await bench.run(backend, outputs), strict=True):
        assert np.isfinite(want).all() and np.abs(want).max() > 0.01, name
        # A value on the edge between two f16 numbers may round to either.
        bound = 2**-10 if want.dtype == np.float16 else bench.tolerance
        error = np.abs(got.astype(np.float32) - want).max() / np.abs(want).max()
        assert error < bound, f"{name}: error {error:.2g}"
    for buffer in backend.buffers.values():
        gpu.free(buffer)
    return [each.kernel.name for each in lower(outputs, bench.tuning)]


def case(**choices):
    def register(build):
        for values in itertools.product(*choices.values()):
            label = "-".join([build.__name__, *(getattr(value, "name", str(value)) for value in values)])
            CASES[label] = lambda bench, values=values: build(bench, *values)

    return register


@case(format=FORMATS, tokens=[1, 7, 75])
def linear(b, format, tokens):
    return [b.linear(b.x(tokens, 101), 71, format, bias=True)]


@case(format=[g.BF16, g.Q8, g.Q4], tokens=[1, 150], width=[96, 2212])
def aligned_linear(b, format, tokens, width):
    return [b.linear(b.norm(b.x(tokens, width)), 140, format)]


@case(tokens=[1, 6, 70], width=[37, 64])
def gated_mlp(b, tokens, width):
    x = b.x(tokens, width)
    h = b.norm(x)
    return [x + b.linear(g.silu(b.linear(h, 67, g.Q4, True)) * b.linear(h, 67, g.Q4, True), width, g.Q8)]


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


@case(size=[6, 72], dtype=["float16", "float32"])
def heads(b, size, dtype):
    x, table = b.x(5, 3 * size, (11, 2)), b.rope_table(16, size)
    caches = [b.slot(b.normal(2, 16, x.width).astype(dtype)) for _ in range(2)]
    return [g.Rope(x, table), g.Store(caches[0], g.Rope(b.norm(x, size), table)), g.Store(caches[1], x)]


@case(size=[5, 64, 136])
def attention_without_cache(b, size):
    q = b.x(77, 4 * size)
    k, v = (b.slot(b.normal(2, 77, 2 * size) * 2, q.cursor) for _ in range(2))
    return [g.Attention(q, k, v, size, size**-0.5)]


def self_attention(b, tokens, positions, size, group, dtype, normed=True):
    context = max(positions) + tokens
    x, table = b.x(tokens, 20, positions), b.rope_table(context, size)
    q, k, v = (b.linear(x, heads * size, bias=True) for heads in (2 * group, 2, 2))
    q, k = (g.Rope(b.norm(t, size) if normed else t, table) for t in (q, k))
    stores = []
    for new in (k, v):
        old = b.normal(2, context, 2 * size).astype(dtype)
        for sequence, position in zip(old, positions, strict=True):
            sequence[position:] = 60000  # what an earlier request left must have no effect
        stores.append(g.Store(b.slot(old), new))
    if dtype == "float16":  # the new keys and values may round to either neighbour
        b.tolerance = 2**-9
    return [g.Attention(q, *stores, size, 2 * size**-0.5)]


@case(size=[10, 128], dtype=["float16", "float32"])
def prefill_attention(b, size, dtype):
    return self_attention(b, 37, (95, 0), size, 3, dtype)


@case(shape=[(6, 1), (24, 7), (64, 3), (128, 2), (512, 4)], dtype=["float16", "float32"])
def decode_attention(b, shape, dtype):
    return self_attention(b, 1, (133, 0), *shape, dtype, normed=shape[0] != 64)


@case()
def long_decode_attention(b):
    return self_attention(b, 1, (2500, 1024), 12, 2, "float32")
