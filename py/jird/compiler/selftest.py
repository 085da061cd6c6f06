"""A known-answer test of a device: a small model, driven as a real one is, against NumPy."""

from dataclasses import replace

import numpy as np

from jird import graph as g
from jird.compiler.backend import GpuBackend, NumPyBackend
from jird.compiler.synthetic import Synthetic
from jird.compiler.tuning import Tuning
from jird.errors import DeviceError
from jird.graph import Tensor
from jird.host import Gpu

LAYERS, STEPS = 4, 48  # 1,296 dispatches in one pass, which is what eight steps of a real model take
WIDTH, WIDE, HEAD, VOCABULARY = 128, 2112, 64, 32  # WIDE needs the largest team
START, CONTEXT = 70, 128
TOLERANCE = 2e-3


async def fault(gpu: Gpu, tuning: Tuning) -> str | None:
    """What goes wrong on this device with this tuning, if anything does."""
    model = _Model()
    # Where submits are short and awaited, a long chain would show nothing more, and take long.
    trials = [
        ("Decoding", model.decode(), replace(tuning, splits=1), 2 if tuning.submit else STEPS),
        ("Attention over a split context", model.split(), tuning, 1),
        ("Prefill", model.prefill(), tuning, 1),
    ]
    backend = GpuBackend(gpu, tuning)
    try:
        for name, outputs, variant, times in trials:
            backend.tuning = variant
            results = await model.run(backend, outputs, times)
            for got, want in zip(results, await model.run(NumPyBackend(), outputs, times), strict=True):
                if not (off := np.abs(got - want).max() / np.abs(want).max()) < TOLERANCE:
                    return f"{name} is off by {off:.2g}."
    except DeviceError as error:
        return str(error)
    finally:
        backend.release()
    return None


class _Model(Synthetic):
    """Its layers share their weights."""

    def __init__(self) -> None:
        super().__init__()
        self.gain, self.rope = self.vector(WIDTH), self.rope_table(CONTEXT, HEAD)
        self.q, self.gate, self.up = (self.matrix(WIDTH, WIDTH, g.Q4) for _ in range(3))
        self.k, self.v = (self.matrix(HEAD, WIDTH, g.Q4) for _ in range(2))
        self.back = self.matrix(WIDTH, WIDTH, g.Q8)

    def layer(self, x: Tensor) -> Tensor:
        h = g.RMSNorm(x, self.gain, 1e-6)
        q, k = (g.Rope(g.Linear(h, weight), self.rope) for weight in (self.q, self.k))
        keys, values = (
            g.Store(self.cache(self.normal(1, CONTEXT, HEAD), "f16"), new) for new in (k, g.Linear(h, self.v))
        )
        x = x + g.Linear(g.Attention(q, keys, values, HEAD, HEAD**-0.5), self.back)
        h = g.RMSNorm(x, self.gain, 1e-6)
        return x + g.Linear(g.silu(g.Linear(h, self.gate)) * g.Linear(h, self.up), self.back)

    def decode(self) -> list[Tensor]:
        """Each step leaves its logits in a trace. One token is far ahead, so that rounding cannot choose."""
        cursor = self.cursor((START, 1))
        token = self.slot(np.zeros((1, 1), np.int32), cursor)
        x: Tensor = g.Gather(self.matrix(VOCABULARY, WIDTH, g.Q8), token)
        for _ in range(LAYERS):
            x = self.layer(x)
        logits = g.Linear(g.Linear(x, self.matrix(WIDE, WIDTH, g.Q8)), self.matrix(VOCABULARY, WIDE, g.Q8))
        trace = g.Store(self.cache(np.zeros((1, CONTEXT, VOCABULARY)), "f32"), logits)
        lead = self.slot(100 * np.eye(VOCABULARY, dtype=np.float32)[None, None, 7], cursor)
        settings = self.slot(g.Sampling().pack())
        counts, drawn = (self.slot(np.zeros(size, np.int32)) for size in (VOCABULARY, CONTEXT))
        return [trace, g.Sample(logits + lead, settings, counts, cursor, token, drawn)]

    def split(self) -> list[Tensor]:
        return [self.layer(self.slot(self.normal(1, 1, WIDTH), self.cursor((START, 1))))]

    def prefill(self) -> list[Tensor]:
        return [self.layer(self.slot(self.normal(1, 19, WIDTH), self.cursor((START, 19))))]
