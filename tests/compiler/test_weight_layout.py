"""One layout of a model's weights serves all its graphs, and no program reads a missing weight."""

import numpy as np
import pytest

from jird import graph as g
from jird.compiler import FusedWeight, Layout, LayoutError, NumPyBackend
from jird.compiler.synthetic import Synthetic

KINDS = ["numpy", "software"]


def layer(s):
    """(x, the matrices, a graph in which three matrices are stacked and two are interleaved)."""
    x = s.slot(s.normal(1, 3, 40), s.cursor((0, 3)))
    q, k, v, gate, up = weights = [s.matrix(40, 40, g.Q8) for _ in range(5)]
    h = g.Linear(x, q) * g.Linear(x, k) + g.Linear(x, v)
    return x, weights, [g.silu(g.Linear(h, gate)) * g.Linear(h, up)]


def test_siblings_are_fused_unless_another_op_reads_one():
    _, (q, k, v, gate, up), outputs = layer(Synthetic())
    layout = Layout.of(outputs)
    assert (layout[k][:2], layout[up][:2]) == (((q, k, v), False), ((gate, up), True))
    embedding = g.Gather(gate, g.Slot((1, 1), np.int32))
    assert Layout.of([*outputs, embedding])[gate].weights == (gate,)


@pytest.mark.parametrize("kind", ["gpu", "software"])
async def test_a_second_graph_finds_the_weights_where_the_first_put_them(open_backend, kind):
    s, backend = Synthetic(), open_backend(kind)
    x, (_, k, _, gate, up), first = layer(s)
    await s.run(backend, first)
    weights = set(backend.linker.buffers)
    second = [g.Linear(x, k), g.Linear(x, up) + g.relu(g.Linear(x * 2, gate))]
    got = await s.results(backend, await backend.compile(second), second)
    for found, wanted in zip(got, await s.run(NumPyBackend(), second), strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5)
    assert not any(hasattr(memory, "fused") for memory in set(backend.linker.buffers) - weights)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_weight_that_was_never_filled_is_refused(open_backend, kind):
    s, backend = Synthetic(), open_backend(kind)
    _, weights, outputs = layer(s)
    weights[1].name = "k_proj"
    del s.words[weights[1]]
    with pytest.raises(LayoutError, match=r"never filled.*k_proj"):
        await s.run(backend, outputs)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_cannot_move_to_another_layout(open_backend, kind):
    backend, (_, weights, outputs) = open_backend(kind), layer(Synthetic())
    backend.allocate(Layout.of(outputs))
    with pytest.raises(LayoutError, match="another layout"):
        backend.allocate(Layout([FusedWeight((weights[0],))]))
