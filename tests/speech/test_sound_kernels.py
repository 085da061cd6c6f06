"""The ops along time: their meanings against PyTorch, and their kernels against their meanings."""

import asyncio

import numpy as np
import pytest
import torch
from torch.nn import functional

from jird import graph as g
from jird import host
from jird.compiler import NumPyBackend
from jird.graph import temporal as t
from kernel_cases import CASES, Bench, check, tunings


def strided(b):
    x = b.x(41, 7)
    return [t.Unfold(x, 5, b.cursor((0, 14), (0, 6)), stride=3, dilation=2, padding=3, tokens=14)]


def streamed(b, tokens=9, width=6, kernel=3, dilation=3):
    """The second sequence's steps are shorter than its history, and start before it is full."""
    x, padding = b.x(tokens, width, (100, 2)), (kernel - 1) * dilation
    options = {"dilation": dilation, "padding": padding, "history": b.slot(b.normal(2, padding, width))}
    first = t.Unfold(x, kernel, x.cursor, **options)
    later = t.Unfold(b.linear(first, width), kernel, x.cursor, **options)
    return [first, later]


def streamed_wide(b):
    return streamed(b, 5, 264, 2, 1)


def upsample(b):
    cursor = b.cursor((0, 5 * 17), (0, 2 * 17))
    return [t.Upsample(b.x(5, 4 * 67), b.matrix(2 * 67, 34, g.F16), b.vector(67), cursor)]


def group_norm(b):
    return [t.GroupNorm(b.x(300, 11) + 40, b.vector(11), b.vector(11), 1e-2)]


def half_snake(b):
    return [t.HalfSnake(b.x(7, width) * 4, b.vector(width // 2)) for width in (27, 264)]


def weight_norm(b):
    return [
        t.WeightNorm(b.matrix(70, 77, each), b.vector(70), g.Slot((70,), np.float32))
        for each in (g.F16, g.Q8)
    ]


def scheduled(b):
    logits, biases, schedule = (
        b.slot(b.normal(1, 1, 301)),
        g.Constant(b.normal(3, 301)),
        np.int32([0, 0, 2, 1]),
    )
    return [t.Scheduled(logits, biases, b.slot(schedule), b.cursor(span)) for span in ((1, 1), (3, 1))]


@pytest.fixture(scope="module")
def gpu():
    return asyncio.run(host.open_gpu(True))


@pytest.mark.parametrize(
    "case", [strided, streamed, streamed_wide, upsample, group_norm, half_snake, weight_norm, scheduled]
)
def test_a_kernel_gives_its_meaning(gpu, case, monkeypatch):
    monkeypatch.setitem(CASES, case.__name__, case)
    assert asyncio.run(check(case.__name__, gpu, tunings(gpu.adapter)["software"]))


@pytest.mark.parametrize("seed", range(20))
def test_an_unfold_and_a_linear_are_a_convolution(seed):
    b = Bench(None, seed)
    width, kernel, stride, dilation, padding = (int(b.random.integers(1, 6)) for _ in range(5))
    samples = b.normal(1, int(b.random.integers(21, 50)), width)
    weight = b.matrix(3, width * kernel)
    taps = torch.tensor(b.weights[weight]).reshape(3, width, kernel)
    expected = functional.conv1d(torch.tensor(samples[0].T), taps, None, stride, padding, dilation).T.numpy()

    x, cursor = b.slot(samples, b.cursor((0, samples.shape[1]))), b.cursor((0, len(expected)))
    windows = t.Unfold(
        x, kernel, cursor, stride=stride, dilation=dilation, padding=padding, tokens=len(expected)
    )
    (found,) = asyncio.run(b.run(NumPyBackend(), [g.Linear(windows, weight)]))
    np.testing.assert_allclose(found, expected, atol=1e-5)
