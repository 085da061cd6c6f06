"""Each kernel against its NumPy meaning."""

from dataclasses import replace

import pytest

from jird import graph as g

VARIANTS = [
    {"unorm": False, "busy_threads": 1, "stacks": 4, "registers": (8, 8, 4)},
    {"subgroup": 1, "busy_threads": 1, "threads": 128, "team": 128, "registers": (8, 4, 2)},
    {"team": 4, "registers": (4, 8, 1)},
]
from kernel_cases import CASES, FORMATS, check, self_attention, tunings


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("variant", ["gpu", "software"])
async def test_on_a_portable_device(gpu, name, variant):
    assert await check(name, gpu, tunings(gpu.adapter)[variant])


@pytest.mark.parametrize("name", CASES)
async def test_with_optional_features(best_gpu, name):
    assert await check(name, best_gpu, tunings(best_gpu.adapter)["gpu"], seed=1)


@pytest.mark.parametrize("seed", range(12))
async def test_a_layer_of_random_shape(gpu, seed, monkeypatch):
    def layer(b):
        def pick(*choices):
            return choices[b.random.integers(len(choices))]

        tokens, format = pick(1, 1, 3, 17, 66), pick(*FORMATS)
        size, group, width = (int(b.random.integers(1, top)) for top in (40, 9, 200))
        (x,) = self_attention(b, tokens, b.random.integers(0, 99, 2).tolist(), 2 * size, group, "f32")
        x = b.linear(x, width, format, pick(True, False))
        h = b.norm(x)
        return [x + b.linear(g.silu(b.linear(h, size, format)) * b.linear(h, size, format), width, format)]

    monkeypatch.setitem(CASES, "layer", layer)
    assert await check("layer", gpu, tunings(gpu.adapter)["gpu"], seed)


@pytest.mark.parametrize("change", VARIANTS, ids=str)
@pytest.mark.parametrize("name", ["linear-q4-1", "aligned_linear-q8-1-2212", "gated_mlp-70-37"])
async def test_variants(best_gpu, name, change):
    assert await check(name, best_gpu, replace(tunings(best_gpu.adapter)["gpu"], **change))
