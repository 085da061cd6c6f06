"""Each kernel against its NumPy meaning. Compiling is slow without a GPU, so --full has the repeats."""

import re
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np
import pytest

from jird import graph as g
from jird.compiler import NumPyBackend, kernel
from kernel_cases import (
    CASES,
    FORMATS,
    MATMULS,
    SAMPLE,
    Bench,
    check,
    fast_tunings,
    kernels,
    self_attention,
    sources,
    tunings,
)


def mostly_full(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.full) for name in names]


@pytest.mark.parametrize("name", CASES)
async def test_on_a_portable_device(gpu, name):
    assert await check(name, gpu, tunings(gpu.adapter)["gpu"])


@pytest.mark.parametrize("name", mostly_full(CASES, SAMPLE))
async def test_as_on_a_software_adapter(gpu, name):
    assert await check(name, gpu, tunings(gpu.adapter)["software"], seed=1)


@pytest.mark.parametrize("name", mostly_full(CASES, SAMPLE))
async def test_with_optional_features(best_gpu, name):
    assert best_gpu.adapter.subgroup > 1 and best_gpu.adapter.workgroup_bytes == 32 << 10
    assert await check(name, best_gpu, tunings(best_gpu.adapter)["tuned"], seed=2)


@pytest.mark.parametrize("size", mostly_full([128, 256, 512], [128]))
async def test_a_whole_context_is_within_the_rounds_that_llvmpipe_allows(gpu, size, monkeypatch):
    monkeypatch.setitem(CASES, "long", lambda b: self_attention(b, 1, (4095, 0), size, 2, "f16"))
    assert await check("long", gpu, tunings(gpu.adapter)["software"])


@pytest.mark.parametrize("seed", mostly_full(range(16), range(3)))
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


@pytest.mark.parametrize("name", mostly_full(MATMULS, ["linear-q4-75", "gated_mlp-70-37"]))
async def test_the_small_tile(gpu, name):
    assert "matmul" in await check(name, gpu, tunings(gpu.adapter)["small tile"])


@pytest.mark.parametrize("name", mostly_full(MATMULS, ["gated_mlp-70-37", "linear_out_of_range-100000.0"]))
@pytest.mark.parametrize("index", [0, pytest.param(1, marks=pytest.mark.full)])
async def test_the_f16_tiles(best_gpu, name, index):
    assert "matmul" in await check(name, best_gpu, fast_tunings(best_gpu.adapter)[index])


@pytest.mark.parametrize("position", [0, 63, 64, 127, 128, 191, 192, 500])
async def test_attention_launches_only_the_splits_that_have_keys(open_backend, position):
    backend = open_backend("gpu")
    backend.tuning = replace(backend.tuning, unsplit=0, splits=3)
    b = Bench(backend.tuning)
    outputs = self_attention(b, 1, (600, 0), 12, 2, "f32")
    b.slots[outputs[0].cursor][0, 0] = position
    program = await b.compile(backend, outputs)
    await b.fill(backend)
    (got,) = await b.results(backend, program, outputs, keys=position + 1)
    np.testing.assert_allclose(got, (await b.run(NumPyBackend(), outputs))[0], atol=2e-5)
    (grid,) = [each.grid for each, _ in program.launches(position + 1) if each.kernel.label == "attend"]
    assert grid[1] == min(position // 64 + 1, 3)


def test_a_kernels_key_is_its_own_and_holds_no_address(gpu):
    """The key names a shader in the cache, so it must mean the same at the next visit."""
    every = kernels(gpu.adapter, CASES)
    assert len({each.key for each in every}) == len(every) > 300
    assert [each for each in every if " at 0x" in str(each) or "..." in str(each)] == []


def test_no_struct_has_a_vec3():
    """Safari has miscompiled them."""
    files = list((Path(__file__).parents[2] / "wgsl").rglob("*.wgsl"))
    structs = [each for file in files for each in re.findall(r"(?s)struct \w+ \{.*?\}", file.read_text())]
    assert len(structs) > 5 and [each for each in structs if re.search(r"vec3|mat\dx3", each)] == []


def test_rendering_a_kernel_compiles_no_template_that_was_compiled_ahead(gpu, monkeypatch):
    kernel.compile_templates()
    monkeypatch.setattr(jinja2.Environment, "compile", None)
    assert len(sources(gpu.adapter, SAMPLE)) > 20
