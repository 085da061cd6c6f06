"""Choosing how to drive a device."""

import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest

import jird
from jird import graph as g
from jird import host
from jird.compiler import GpuBackend, Tuning, autotune, measure, selftest
from jird.compiler.linker import Linker
from jird.compiler.synthetic import Synthetic
from jird.compiler.tuning import SubgroupTile
from jird.host.native.gpu import NativeGpu
from jird.runtime import device
from jird.weights.gguf.blocks import QUANTISED

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def hardware(monkeypatch):
    """The adapter passes for a real GPU that has not been seen before. Gives the entries of the cache."""
    entries, open_gpu = {}, host.open_gpu

    async def open_as_hardware(portable=False):
        gpu = await open_gpu(portable)
        gpu.adapter = replace(gpu.adapter, software=False)
        return gpu

    async def cache_put(name, data):
        entries[name] = data

    async def tune(gpu, tuning, fast, quiet):
        return replace(tuning, unorm=False)

    monkeypatch.setattr(host, "open_gpu", open_as_hardware)
    monkeypatch.setattr(host, "cache_put", cache_put)
    monkeypatch.setattr(host, "cache_get", lambda name: asyncio.sleep(0, entries.get(name)))
    monkeypatch.setattr(autotune, "tune", tune)
    monkeypatch.setattr(device, "_known", {})
    return entries


async def calibrated(outputs=(), portable=False):
    """The tuning that a model with these graphs gets."""
    backend = GpuBackend(await host.open_gpu(portable))
    try:
        await device.calibrate(backend, outputs)
    finally:
        backend.close()
    return backend.tuning


def attention(size, encoding="f16"):
    s = Synthetic()
    q = s.slot(s.normal(1, 1, size), s.cursor((0, 1)))
    keys, values = (g.CacheWrite(g.Cache(1, 8, size, encoding), q) for _ in range(2))
    return [g.Attention(q, keys, values, size, 1.0)]


@pytest.fixture
def tried(monkeypatch):
    """Every self-test passes at once. Gives the names of the trials that were run."""
    names = []
    monkeypatch.setattr(selftest, "fault", lambda gpu, tuning, trials: asyncio.sleep(0, names.extend(trials)))
    return names


def lose_dispatches(monkeypatch, after):
    """The device silently drops what does not fit in so many dispatches of a submit."""
    program = NativeGpu.program

    def shortened(gpu, commands):
        replay = program(gpu, commands[:after])
        return lambda times: replay(min(times, max(after // len(commands), 1)))

    monkeypatch.setattr(NativeGpu, "program", shortened)


def edit_kernels(monkeypatch, old, new):
    pipeline = NativeGpu.pipeline
    monkeypatch.setattr(
        NativeGpu,
        "pipeline",
        lambda gpu, label, text, writable: pipeline(gpu, label, text.replace(old, new), writable),
    )


async def test_a_sound_device_is_tested_once(hardware, monkeypatch):
    tuning = await calibrated()
    assert (tuning.submit, tuning.unorm) == (0, False) and tuning.subgroup > 1

    tested = []
    monkeypatch.setattr(
        selftest, "fault", lambda gpu, tuning, trials: asyncio.sleep(0, tested.append(tuning))
    )
    device._known.clear()  # as in a new tab
    assert await calibrated() == tuning and not tested
    device._known.clear()
    hardware[device.CACHE_NAME] = hardware[device.CACHE_NAME][:-9]
    assert await calibrated() == tuning and tested == [tuning]


@pytest.mark.parametrize(("after", "submit"), [(1000, 16), (7, 1)])
async def test_a_device_that_fails_long_submits_gets_shorter_ones(hardware, monkeypatch, after, submit):
    lose_dispatches(monkeypatch, after)
    tuning = await calibrated()
    assert tuning.submit == submit and tuning.subgroup > 1


@pytest.mark.parametrize("submit", [4, pytest.param(1, marks=pytest.mark.full)])
async def test_models_are_right_in_short_submits(tiny, monkeypatch, submit):
    want = await (await jird.load(tiny[0], dtype="f32", device="cpu")).chat(HELLO, max_tokens=12)
    lose_dispatches(monkeypatch, submit)
    usual = Tuning.of
    monkeypatch.setattr(Tuning, "of", lambda adapter: replace(usual(adapter), submit=submit))
    got = await (await jird.load(tiny[0], dtype="f32", device="gpu")).chat(HELLO, max_tokens=12)
    assert got.token_ids == want.token_ids


@pytest.mark.parametrize("broken", ["+= -subgroupShuffleXor", "+= notAFunction"])
async def test_a_feature_that_fails_is_turned_off(hardware, monkeypatch, broken):
    edit_kernels(monkeypatch, "+= subgroupShuffleXor", broken)
    tuning = await calibrated()
    assert (tuning.submit, tuning.subgroup) == (0, 1)


async def test_a_device_that_is_always_wrong_is_refused(hardware, monkeypatch, tiny):
    edit_kernels(monkeypatch, "return a * b;", "return a * b * 1.02;")
    monkeypatch.setattr(device, "SUBMITS", (0,))
    with pytest.raises(jird.DeviceError, match=r"self-test.*off by.*cpu"):
        await jird.load(tiny[0])
    assert hardware == {}


async def test_a_device_that_is_lost_once_during_the_test_is_not_slowed_for_it(hardware, monkeypatch):
    losses = iter([True, False])

    async def fault(gpu, tuning, trials):
        gpu.lost = next(losses)
        return "The GPU was lost." if gpu.lost else None

    monkeypatch.setattr(selftest, "fault", fault)
    tuning = await calibrated()
    assert (tuning.submit, tuning.unorm) == (0, False)


async def test_a_later_model_adds_only_its_own_trials(hardware, tried):
    await calibrated(attention(64))
    assert tried == ["A small language model"]
    for _ in range(2):
        device._known.clear()
        await calibrated(attention(128))
    assert tried[1:] == ["Attention with heads of 128 and f16 cache"]


async def test_each_adapter_keeps_its_own_tuning(hardware, tried):
    tunings = [await calibrated(portable=portable) for portable in (False, True)]
    device._known.clear()
    assert [await calibrated(portable=portable) for portable in (False, True)] == tunings
    assert tunings[0] != tunings[1] and len(tried) == 2


async def test_the_speed_that_the_first_release_stored_is_not_trusted(hardware, tried, monkeypatch):
    """With zero timestamps it stored a speed that turns off the guard against long dispatches."""
    asked, get = [], host.cache_get
    monkeypatch.setattr(host, "cache_get", lambda name: asked.append(name) or get(name))
    await calibrated()
    assert asked and "device-1" not in asked


async def test_a_fault_that_only_large_heads_meet_is_found(hardware, monkeypatch):
    monkeypatch.setattr(device, "SUBMITS", (0,))
    trials = selftest.trials
    monkeypatch.setattr(selftest, "trials", lambda outputs: dict([*trials(outputs).items()][1:]))
    edit_kernels(monkeypatch, f"* {128**-0.5 / 2};", "* 0.1;")  # the scale of the scores
    with pytest.raises(jird.DeviceError, match=r"self-test: Attention with heads of 128.* off by"):
        await calibrated(attention(128))


def special_trials():
    s = Synthetic()
    x = s.slot(s.normal(1, 1, 256), s.cursor((0, 1)))
    mlx = g.Format("codes", 4, 64, affine="bf16")
    state = g.Slot((1, *g.DeltaRule.state_shape(1, 64, 128)), "f4")
    one = s.slot(s.normal(1, 1, 1), x.cursor)
    outputs = [
        *attention(256),
        g.Attention(x, x, x, 32, 1.0, causal=False),
        g.Linear(x, g.Weight("mlx", (8, 256), mlx)),
        g.Linear(g.Permute(x, g.Constant(s.random.permutation(256))), g.Weight("half", (8, 256), g.BF16)),
        g.ShortConvolution(x, s.vector(4 * 256), g.Slot((1, 3, 256), "f4")),
        g.DeltaRule(x, one, one, s.vector(1), s.vector(1), 64, state),
    ]
    return dict([*selftest.trials(outputs).items()][1:])


@pytest.mark.parametrize("name", special_trials())
async def test_a_sound_device_passes_each_special_trial(gpu, name):
    assert len(trials := special_trials()) == 7
    tuning = Tuning.of(replace(gpu.adapter, software=False))
    assert await selftest.fault(gpu, tuning, {name: trials[name]}) is None


def trials_of_real_models():
    formats = [g.F32, g.F16, *(each.format for each in QUANTISED.values())]
    formats += [
        g.Format("codes", bits, 64, affine=kind) for bits in (4, 8) for kind in ("f16", "bf16", "f32")
    ]
    formats += [g.Format("codes", 4, group, affine="zero") for group in (16, 128, 4864)]
    formats += [g.Format("codes", 8, 16, affine="f32"), g.Format("codes", 8, 128, affine="zero")]
    outputs = [g.Weight("matrix", (8, 4864), format) for format in formats]
    for size, encoding in (96, "f16"), (512, "f16"), (64, "f32"), (64, "q8"), (128, "q8"), (256, "q8"):
        outputs += attention(size, encoding)
    for size in 64, 72, 256:
        x = g.Slot((1, 1, size), "f4", g.Cursor())
        outputs.append(g.Attention(x, x, x, size, 1.0))
    return dict([*selftest.trials(outputs).items()][1:])


@pytest.mark.full
@pytest.mark.parametrize("name", trials_of_real_models())
async def test_a_sound_device_is_well_within_the_tolerance_of_every_trial(best_gpu, name, monkeypatch):
    """A software adapter skips the self-test, so nothing else would show a trial that refuses every GPU."""
    monkeypatch.setattr(selftest, "TOLERANCE", selftest.TOLERANCE / 4)
    tuning = replace(Tuning.of(replace(best_gpu.adapter, software=False)), unorm=False)
    assert await selftest.fault(best_gpu, tuning, {name: trials_of_real_models()[name]}) is None


async def test_zero_timestamps_give_way_to_the_wall_clock(monkeypatch):
    gpu = await host.open_gpu()
    assert gpu.timestamps
    monkeypatch.setattr(gpu, "_resolve_timestamps", lambda buffer: None)  # the buffer keeps its zeros
    passes, seconds = [], gpu.seconds
    monkeypatch.setattr(gpu, "seconds", lambda replay, times: passes.append(times) or seconds(replay, times))
    probe = measure.projection(g.Weight("probe", (256, 256), g.Q4), Tuning.of(gpu.adapter))
    speed = await measure.speed(gpu, await Linker(gpu).link(probe))
    gpu.close()
    assert not gpu.timestamps and speed.seconds > 1e-6
    assert all(later <= measure.GROWTH * earlier for earlier, later in pairwise(passes))


async def test_repeats_stop_growing_at_the_time_cap(gpu, monkeypatch):
    """The timer says that every pass took a nanosecond, while the wall clock gains a tenth of a second."""
    passes = []
    monkeypatch.setattr(gpu, "seconds", lambda replay, times: passes.append(times) or asyncio.sleep(0, 1e-9))
    monkeypatch.setattr(measure, "perf_counter", lambda: len(passes) / 10)
    linker = Linker(gpu)
    await measure.speed(gpu, await linker.link(measure.projection(g.Weight("w", (4, 32), g.Q4), Tuning())))
    linker.release()
    assert passes == [1, 1, 8, 64]


async def test_cancelled_reads_make_no_more_buffers(monkeypatch):
    gpu = await host.open_gpu()
    buffer, made, create = gpu.buffer(64), [], gpu._create_buffer
    monkeypatch.setattr(gpu, "_create_buffer", lambda *what: made.append(what) or create(*what))
    for turns in range(40):
        read = gpu.read_bytes(buffer, 64)
        for _ in range(turns % 4):
            await asyncio.sleep(0)
        read.cancel()
        await gpu.read_bytes(buffer, 64)
    gpu.close()
    assert len(made) <= 3


async def test_a_fast_tile_that_fails_is_dropped_and_the_rest_of_the_tuning_is_kept(hardware, monkeypatch):
    tile = SubgroupTile(host.MatrixUnit(True, 16, 16, 16, 32), 64, 64, 32, 2, 2)

    async def tune(gpu, tuning, fast, quiet):
        return replace(tuning, unorm=False, fast_matmul=tile, fast_sparse_matmul=autotune.HALF_TILES[0])

    async def fault(gpu, tuning, trials):
        return "wrong" if broken and tuning.fast_matmul else None

    monkeypatch.setattr(autotune, "tune", tune)
    monkeypatch.setattr(selftest, "fault", fault)
    for broken in False, True:
        hardware.clear()
        device._known.clear()
        tuning = await calibrated()
        assert (tuning.fast_matmul, tuning.unorm) == (None if broken else tile, False)
        device._known.clear()
        assert repr(await calibrated()) == repr(tuning)  # as it was stored


def test_the_tuner_has_a_tile_under_16_kib():
    assert min(tile.workgroup_bytes for tile in autotune.TILES) == 8 << 10


@pytest.mark.full
async def test_tuning_measures_the_device(best_gpu):
    usual = Tuning.of(replace(best_gpu.adapter, software=False))
    before = best_gpu.allocated
    tuned = await autotune.tune(best_gpu, usual, autotune.fast_tiles(best_gpu.adapter))
    assert tuned.dispatch_flops != usual.dispatch_flops
    assert best_gpu.allocated - before < 1000
    assert await selftest.fault(best_gpu, tuned, selftest.trials([])) is None
