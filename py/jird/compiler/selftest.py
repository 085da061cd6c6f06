"""A known-answer test of a device: real kernels, in a chain as long as a model's, against NumPy."""

import numpy as np

from jird import graph as g
from jird.compiler.backend import GpuBackend, NumPyBackend
from jird.compiler.synthetic import Synthetic
from jird.compiler.tuning import Tuning
from jird.errors import DeviceError
from jird.graph import Tensor
from jird.host import Gpu

LAYERS = 30  # of six dispatches each
WIDTH, HEAD, CONTEXT = 128, 64, 72
TOLERANCE = 1e-3  # a healthy device is a hundred times closer


async def fault(gpu: Gpu, tuning: Tuning) -> str | None:
    """What goes wrong on this device with this tuning, if anything does."""
    values = Synthetic()
    outputs = _chain(values)
    backend = GpuBackend(gpu, tuning)
    try:
        results = await values.run(backend, outputs)
    except DeviceError as error:
        return str(error)
    finally:
        backend.release()
    expected = await values.run(NumPyBackend(), outputs)
    for name, got, want in zip(("decode", "prefill"), results, expected, strict=True):
        if not (off := np.abs(got - want).max() / np.abs(want).max()) < TOLERANCE:
            return f"The {name} kernels are off by {off:.2g}."
    return None


def _chain(values: Synthetic) -> list[Tensor]:
    """One token through many layers, and many tokens through one. The layers share their weights."""
    gain, table = values.vector(WIDTH), values.rope_table(CONTEXT, HEAD)
    q, gate, up = (values.matrix(WIDTH, WIDTH, g.Q4) for _ in range(3))
    k, v = (values.matrix(HEAD, WIDTH, g.Q4) for _ in range(2))
    back = values.matrix(WIDTH, WIDTH, g.Q8)
    keys, vals = (values.cache(values.normal(1, CONTEXT, HEAD), "f32") for _ in range(2))

    def layer(x: Tensor, cached: bool) -> Tensor:
        h = g.RMSNorm(x, gain, 1e-6)
        query, key, value = g.Rope(g.Linear(h, q), table), g.Rope(g.Linear(h, k), table), g.Linear(h, v)
        seen: list[Tensor] = [g.Store(keys, key), g.Store(vals, value)] if cached else [key, value]
        x = x + g.Linear(g.Attention(query, seen[0], seen[1], HEAD, HEAD**-0.5), back)
        h = g.RMSNorm(x, gain, 1e-6)
        return x + g.Linear(g.silu(g.Linear(h, gate)) * g.Linear(h, up), back)

    token: Tensor = values.slot(values.normal(1, 1, WIDTH) * 3, values.cursor((CONTEXT - 1, 1)))
    for _ in range(LAYERS):
        token = layer(token, cached=True)
    count = 19  # enough for the tiled matmul, where that is in use
    return [
        token,
        layer(values.slot(values.normal(1, count, WIDTH), values.cursor((0, count))), cached=False),
    ]
