"""Each gradient rule against PyTorch's autograd: by its NumPy meaning, and by its kernels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

from jird import graph as g
from jird.compiler.synthetic import Synthetic
from jird.graph.backward import After, InputGradient, Rows
from jird.graph.gradients import ELEMENTWISE, Tape
from jird.graph.learning import CrossEntropy, Dropout, Feed, State
from jird.graph.rows import Join, RowSum, Softmax
from jird.graph.tensor import exp, softplus
from training_oracle import full


class Case(Synthetic):
    """`self[leaf]` is a leaf's twin in PyTorch."""

    def __init__(self, backend):
        super().__init__()
        self.backend, self.leaves = backend, {}

    def input(self, tokens, width, batch=2):
        x = self.slot(self.normal(batch, tokens, width), self.cursor(*[(0, tokens)] * batch))
        return x, self[x]

    def __getitem__(self, leaf):
        values = torch.tensor((self.slots | self.weights)[leaf], dtype=torch.float64, requires_grad=True)
        return self.leaves.setdefault(leaf, values)

    async def check(self, y, torch_y):
        dy = self.slot(self.normal(*y.shape), y.cursor)
        torch_y.backward(torch.tensor(self.slots[dy]))
        trained = [leaf for leaf in self.leaves if isinstance(leaf, g.Weight) and leaf.format is g.F32]
        # Totals start from values of their own, as they do when gradients accumulate.
        totals = {w: self.matrix(*w.shape) if w.shape[1:] else self.vector(w.width) for w in trained}
        before = {w: self.weights[total].copy() for w, total in totals.items()}
        tape = Tape(totals)
        inputs = [leaf for leaf in self.leaves if isinstance(leaf, g.Slot)]
        outputs = [tape.pull(y, dy, x) * 1.0 for x in inputs]
        for x, found in zip(
            inputs, await self.run(self.backend, [*outputs, *tape.sums.values()]), strict=False
        ):
            assert_close(found, self[x].grad.flatten(0, 1))
        for weight, total in totals.items():
            assert_close(await self.backend.read_weight(total) - before[weight], self[weight].grad)


def assert_close(found, wanted):
    wanted = wanted.detach().numpy()
    assert found.shape == wanted.shape
    assert np.abs(found - wanted).max() < 2e-5 * np.abs(wanted).max()


# What only a software adapter runs is also met by default, in whole steps: see test_trainer.py.
@pytest.fixture(params=["numpy", "gpu", full("software")])
def case(request, open_backend):
    return Case(open_backend(request.param))


async def test_elementwise(case):
    (x, t), gain = case.input(5, 13), case.vector(13)
    r = g.relu(x)
    y = g.silu(x * 3.0) * gain - g.gelu_tanh(x * 2.0) + r * r + g.maximum(x, gain)
    z = g.gelu(x) / (softplus(x * 4.0) + 1.0) + g.sigmoid(x) * g.tanh(x) + exp(g.minimum(x, gain))
    z += g.Elementwise("log", x * x + 1.0) * g.Elementwise("sqrt", exp(gain))
    assert {node.function for node in g.in_order([y, z]) if node.inputs} == set(ELEMENTWISE)
    wanted = (
        F.silu(t * 3) * case[gain] - F.gelu(t * 2, approximate="tanh") + t.relu() ** 2 + t.maximum(case[gain])
    )
    wanted += F.gelu(t) / (F.softplus(t * 4) + 1) + t.sigmoid() * t.tanh() + t.minimum(case[gain]).exp()
    await case.check(y + z, wanted + (t * t + 1).log() * case[gain].exp().sqrt())


@pytest.mark.parametrize("width", [13, full(1), full(300)])
async def test_sums_softmax_and_joins(case, width):
    (x, t), number, gain = case.input(5, width), case.vector(1), case.vector(3)
    y = Join(Softmax(x * 30.0 - 200.0) * number, RowSum(x) * gain, x)
    parts = [(t * 30 - 200).softmax(-1) * case[number], t.sum(-1, keepdim=True) * case[gain], t]
    await case.check(y, torch.cat(parts, -1))


async def test_a_product_with_an_untransposed_matrix(case):
    (x, t), weight = case.input(7, 19), case.matrix(19, 10)
    await case.check(InputGradient(x, weight), t @ case[weight])


@pytest.mark.parametrize("shape", [(35, 37, 71), full((300, 64, 8)), full((3, 130, 600))], ids=str)
async def test_linear(case, shape):
    tokens, width, rows = shape
    (x, t), weight, bias = case.input(tokens, width), case.matrix(rows, width), case.vector(rows)
    await case.check(g.Linear(x, weight, bias), F.linear(t, case[weight], case[bias]))


@pytest.mark.parametrize("format", [g.Q4, full(g.Q8), full(g.F16), full(g.BF16)], ids=lambda each: each.name)
async def test_through_a_packed_matrix(case, format):
    (x, t), weight = case.input(9, 100), case.matrix(530, 100, format)
    await case.check(g.Linear(x, weight), F.linear(t, case[weight]))


async def test_a_tied_table_in_shards(case):
    case.backend.tuning = replace(case.backend.tuning, binding_bytes=16384)
    (x, t), table = case.input(7, 44), case.matrix(100, 44)
    ids = case.random.choice([0, 3, 3, 3, 3, 64, 99], (2, 7)).astype(np.int32)
    y = g.Linear(After(g.Gather(table, case.slot(ids, x.cursor)) + x), table)
    await case.check(y, F.linear(case[table][ids] + t, case[table]))


@pytest.mark.parametrize(("size", "heads", "gained"), [(70, 1, True), (6, 5, True), full(256, 1, False)])
async def test_norm(case, size, heads, gained):
    (x, t), gain = case.input(11, size * heads), case.vector(size) if gained else None
    wanted = F.rms_norm(t.unflatten(-1, (heads, size)), [size], case[gain] if gained else None, 1e-2)
    await case.check(g.RMSNorm(x, gain or size, 1e-2), wanted.flatten(-2))


@pytest.mark.parametrize("width", [70, full(256)])
async def test_layer_norm(case, width):
    (x, t), gain, bias = case.input(11, width), case.vector(width), case.vector(width)
    await case.check(
        g.LayerNorm(x + 2.0, gain, bias, 1e-2), F.layer_norm(t + 2, [width], case[gain], case[bias], 1e-2)
    )


@pytest.mark.parametrize("adjacent", [False, full(True)])
async def test_rope(case, adjacent):
    (x, t), table = case.input(7, 3 * 10), case.rope_table(7, 10)
    rotation = torch.complex(*torch.tensor(table.value).double()[:, None].chunk(2, -1))
    pairs, axis = (t.unflatten(-1, (3, 5, 2)), -1) if adjacent else (t.unflatten(-1, (3, 2, 5)), -2)
    rotated = torch.complex(*pairs.unbind(axis)) * rotation
    await case.check(
        g.Rope(x, table, adjacent=adjacent), torch.stack([rotated.real, rotated.imag], axis).flatten(2)
    )


async def test_columns(case):
    x, t = case.input(3, 30)
    y = g.Columns(x, 7, 9) * g.Columns(x, 5, 9, run=3, pitch=10)
    await case.check(y, t[..., 7:16] * t.unflatten(-1, (3, 10))[..., 5:8].flatten(-2))


@pytest.mark.parametrize("shape", [(11, 13, 3), full((2, 8, 4)), full((40, 300, 2))], ids=str)
async def test_short_convolution(case, shape):
    tokens, width, size = shape
    (x, t), taps = case.input(tokens, width), case.vector(width * size)
    state = case.slot(case.normal(2, size - 1, width))  # what an earlier batch left must not count
    wanted = F.conv1d(F.pad(t.mT, (size - 1, 0)), case[taps].view(width, 1, size), groups=width).mT
    await case.check(g.ShortConvolution(x, taps, state), wanted)


@pytest.mark.parametrize(
    "shape", [(13, 2, 4, 6, 5), full((2, 1, 1, 4, 4)), full((70, 2, 2, 128, 128))], ids=str
)
async def test_delta_rule(case, shape):
    tokens, key_heads, heads, key_size, value_size = shape
    keys, values = key_heads * key_size, heads * value_size
    x, t = case.input(tokens, 2 * keys + values + 2 * heads)
    log_rate, bias = case.vector(heads), case.vector(heads)
    q, k, v, a, b = t.split([keys, keys, values, heads, heads], -1)
    q, k = (each.unflatten(-1, (key_heads, -1)).repeat_interleave(heads // key_heads, 2) for each in (q, k))
    log_decay = -case[log_rate].exp() * F.softplus(a - 4 + case[bias])
    wanted, _ = torch_recurrent_gated_delta_rule(
        q, k, v.unflatten(-1, (heads, -1)), log_decay, b.sigmoid(), None, False, use_qk_l2norm_in_kernel=True
    )
    qkv = g.Columns(x, 0, 2 * keys + values)
    a, b = (g.Columns(x, qkv.width + start, heads) for start in (0, heads))
    state = case.slot(case.normal(2, *g.DeltaRule.state_shape(heads, key_size, value_size)))
    await case.check(g.DeltaRule(qkv, a - 4.0, b, log_rate, bias, key_size, state), wanted.flatten(2))


@pytest.mark.parametrize("count", [11, 4])
async def test_permute(case, count):
    (x, t), order = case.input(3, 11), case.random.permutation(11)[:count]
    await case.check(g.Permute(x, g.Constant(order)), t[..., order])


@pytest.mark.parametrize(
    "shape", [(37, 12, 3), full((37, 10, 3)), full((96, 64, 1)), full((2, 2, 1)), full((70, 136, 2))], ids=str
)
async def test_attention(case, shape):
    tokens, size, group = shape
    qkv = [case.input(tokens, heads * size)[0] for heads in (2 * group, 2, 2)]
    heads = [case[x].unflatten(-1, (-1, size)).transpose(1, 2) for x in qkv]
    wanted = F.scaled_dot_product_attention(*heads, is_causal=True, scale=2 * size**-0.5, enable_gqa=True)
    await case.check(g.Attention(*qkv, size, 2 * size**-0.5), wanted.transpose(1, 2).flatten(2))


@pytest.mark.parametrize(("tokens", "window"), [(70, 9), full(37, 2), full(130, 33), full(130, 64)])
async def test_attention_in_a_window(case, tokens, window):
    qkv = [case.input(tokens, heads * 12)[0] for heads in (2, 1, 1)]
    heads = [case[x].unflatten(-1, (-1, 12)).transpose(1, 2) for x in qkv]
    seen = torch.ones(tokens, tokens).tril().triu(1 - window).bool()
    wanted = (
        F.scaled_dot_product_attention(*heads, seen, scale=0.5, enable_gqa=True).transpose(1, 2).flatten(2)
    )
    await case.check(g.Attention(*qkv, 12, 0.5, window=window), wanted)


@pytest.mark.parametrize("whole", [False, True])
async def test_dropout(case, whole):
    """The mask is NumPy's, so each back end must also make the same one."""
    (x, t), feed = case.input(3, 37, batch=200), np.array(Feed(noise=12345), np.float32)
    y = Dropout(x, case.slot(feed), g.Constant(np.array([3])), 0.25, whole)
    mask = y.compute(np.ones(x.shape, np.float32), feed, np.array([3]))
    assert np.unique(mask).tolist() == pytest.approx([0, 4 / 3])
    assert np.mean(mask == 0) == pytest.approx(0.25, abs=0.08 if whole else 0.01)
    assert np.all(mask == mask[:, :1, :1]) == whole
    await case.check(y * x, t * torch.tensor(mask) * t)


@pytest.mark.parametrize(("width", "smoothing"), [(1001, 0.1), full(8, 0.0), full(151_936, 0.0)])
async def test_cross_entropy(case, width, smoothing):
    x, t = case.input(9, width)
    targets = np.where(
        np.arange(18) % 3, t.flatten(0, 1).argmax(-1).numpy(), case.random.integers(0, width, 18)
    )
    targets[[0, 13]] = -1
    losses = F.cross_entropy(
        t.flatten(0, 1) * 5,
        torch.tensor(targets),
        ignore_index=-1,
        reduction="none",
        label_smoothing=smoothing,
    )
    (losses.sum() * 0.25 * 8).backward()
    token_losses, rows = case.slot(np.ones((18, 2), np.float32)), Rows(x * 5.0, 0, 20)
    learning = tuple(
        case.slot(np.array(each, np.float32)) for each in (Feed(token_weight=0.25), State(scale=8))
    )
    node = CrossEntropy(rows, rows, case.slot(targets.astype(np.int32)), token_losses, learning, smoothing)
    (gradient,) = await case.run(case.backend, [node])
    assert_close(gradient[0, :18] * 5, t.grad.flatten(0, 1))
    assert not gradient[0, 18:].any()
    loss, hit = (await case.backend.read(token_losses, 0, 36)).reshape(18, 2).T
    assert_close(loss, losses)
    assert np.array_equal(hit, t.flatten(0, 1).argmax(-1).numpy() == targets)


async def test_an_overflow_of_f16_stays_visible(case):
    x, _ = case.input(1, 8, batch=1)
    case.slots[x][:] = [1 + 2**-12, 65504, -65504, 7e4, -1e9, np.nan, 0, -3]
    half = g.Permute(x, g.Constant(np.arange(8)))
    half.dtype = np.dtype(np.float16)
    (found,) = (await case.run(case.backend, [half * 1.0]))[0]
    assert np.isfinite(found).tolist() == [True] * 3 + [False] * 3 + [True] * 2
    assert found[np.isfinite(found)].tolist() == [1, 65504, -65504, 0, -3]
