"""Finds the fastest way to drive a GPU that gives right answers, and keeps it for each adapter."""

import hashlib
import json
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from jird import host
from jird.compiler import Backend, GpuBackend, Tuning, autotune, selftest
from jird.compiler.kernel import fingerprint
from jird.compiler.tuning import AnyTile, SubgroupTile, Tile
from jird.errors import DeviceError
from jird.graph import Tensor

CACHE_NAME = "device-2"
MAX_ADAPTERS = 8  # in the cache, where each release of Jird or of the browser counts as another
SUBMITS = (0, 16, 1)  # one pass, small awaited groups, one dispatch at a time


@dataclass(frozen=True)
class Calibration:
    tuning: Tuning
    passed: tuple[str, ...]  # the trials of the self-test that it has passed


@dataclass(frozen=True)
class Verdict:
    tuning: Tuning | None  # None if nothing gave right answers
    faults: list[str]  # what went wrong with each way that was tried before it
    seconds: float  # that the last self-test took


_known: dict[str, Calibration] = {}  # for where there is no storage


async def open_device() -> GpuBackend | None:
    """None without WebGPU. Weights may be uploaded at once, but programs must wait for `calibrate`."""
    gpu = await host.open_gpu()
    return GpuBackend(gpu) if gpu else None


async def calibrate(backend: Backend, outputs: Sequence[Tensor]) -> None:
    """Gives the back end a tuning that is tested for all that these graphs use."""
    # A software adapter has none of the faults that the self-test looks for, and would take long over it.
    if (gpu := backend.gpu) is None or gpu.adapter.software:
        return
    trials, known = selftest.trials(outputs), await _load(gpu.adapter)
    if known and trials.keys() <= set(known.passed):
        backend.tuning = known.tuning
        return
    verdict = await examine(gpu, trials, known)
    if verdict.tuning is None:
        raise DeviceError(
            f"This GPU ({gpu.adapter.name}) fails Jird's self-test: {verdict.faults[-1]} "
            'Update the browser or the driver, or use device="cpu".'
        )
    backend.tuning = verdict.tuning


async def examine(
    gpu: host.Gpu, trials: Mapping[str, selftest.Trial], known: Calibration | None = None
) -> Verdict:
    """Tunes if need be, and steps down from the fastest way of working until the trials pass.

    A failure can spoil a device for good, so all this happens on other devices of the same adapter.
    """
    tuned = usual = Tuning.of(gpu.adapter)
    faults: list[str] = []
    test_gpu = await _another_device()
    try:
        if known:
            tuned = known.tuning
        elif not gpu.adapter.software:
            for fast in dict.fromkeys([tuple(autotune.fast_tiles(gpu.adapter)), ()]):
                try:
                    tuned = await autotune.tune(test_gpu, usual, fast, _quiet(gpu))
                    break
                except DeviceError:  # Unless a fast tile is the cause, the self-test will name it.
                    test_gpu = await _another_device(test_gpu)
        unrounded = replace(tuned, fast_matmul=None, fast_sparse_matmul=None)
        plain = replace(usual, subgroup=1, dispatch_flops=tuned.dispatch_flops)
        ways = tuned, unrounded, plain
        submits = SUBMITS[SUBMITS.index(tuned.submit) :]
        for tuning in dict.fromkeys(replace(each, submit=n) for n in submits for each in ways):
            passed = known.passed if known and tuning == known.tuning else ()
            untried = {name: trial for name, trial in trials.items() if name not in passed}
            start = time.perf_counter()
            fault = await selftest.fault(test_gpu, tuning, untried)
            if test_gpu.lost:  # a tab can lose its device just by going to the background
                test_gpu = await _another_device(test_gpu)
                fault = await selftest.fault(test_gpu, tuning, untried)
            seconds = time.perf_counter() - start
            if fault is None:
                await _save(gpu.adapter, Calibration(tuning, (*passed, *untried)))
                return Verdict(tuning, faults, seconds)
            faults.append(fault)
            test_gpu = await _another_device(test_gpu)
    finally:
        test_gpu.close()
    return Verdict(None, faults, seconds)


@asynccontextmanager
async def _quiet(gpu: host.Gpu) -> AsyncIterator[None]:
    """An upload goes on fetching, but gives the GPU nothing to do."""
    async with gpu.exclusive:
        await gpu.idle()
        yield


async def _another_device(old: host.Gpu | None = None) -> host.Gpu:
    if (gpu := await host.open_gpu()) is None:
        raise DeviceError("The GPU went away while it was being tested. Try again.")
    if old:
        old.close()
    return gpu


async def _stored() -> dict[str, Calibration]:
    """A damaged entry only means that the tests run again."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        entries = json.loads(await host.cache_get(CACHE_NAME) or b"")
        return {
            key: Calibration(_tuning(each["tuning"]), tuple(each["passed"])) for key, each in entries.items()
        }
    return {}


def _tuning(fields: dict[str, Any]) -> Tuning:
    tiles: dict[str, Any] = {name: _tile(*each) for name, each in fields.items() if isinstance(each, list)}
    return Tuning(**fields | tiles)


def _tile(first: Any, *rest: Any) -> AnyTile:
    return SubgroupTile(host.MatrixUnit(*first), *rest) if isinstance(first, list) else Tile(first, *rest)


async def _load(adapter: host.AdapterInfo) -> Calibration | None:
    key = _key(adapter)
    if key not in _known and (stored := (await _stored()).get(key)):
        _known[key] = stored
    return _known.get(key)


async def _save(adapter: host.AdapterInfo, calibration: Calibration) -> None:
    key = _key(adapter)
    _known[key] = calibration
    others = [(other, each) for other, each in (await _stored()).items() if other != key]
    entries = {key: asdict(each) for key, each in [*others, (key, calibration)][-MAX_ADAPTERS:]}
    await host.cache_put(CACHE_NAME, json.dumps(entries).encode())


def _key(adapter: host.AdapterInfo) -> str:
    return hashlib.sha256(repr((adapter, Tuning(), fingerprint())).encode()).hexdigest()
