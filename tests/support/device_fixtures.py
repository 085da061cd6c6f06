"""Devices, back ends and a tiny model, and the running of `async def` tests."""

import asyncio
import inspect
from dataclasses import replace

import pytest

from checkpoints import save_tiny
from jird import host
from jird.compiler import GpuBackend, NumPyBackend, Tuning
from kernel_cases import fast_tunings, tunings


def pytest_pyfunc_call(pyfuncitem):
    """Runs `async def` tests."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    asyncio.run(pyfuncitem.obj(**arguments))
    return True


def opened(portable):
    gpu = asyncio.run(host.open_gpu(portable))
    assert gpu, "these tests need a WebGPU adapter"
    return gpu


@pytest.fixture(scope="session")
def gpu():
    """A device with default limits and no optional feature."""
    return opened(portable=True)


@pytest.fixture(scope="session")
def best_gpu():
    """A device with all that Jird can use of the adapter."""
    return opened(portable=False)


@pytest.fixture
def gpu_kernels(monkeypatch, gpu):
    """Models get the kernel variants of a real GPU, even on a software adapter."""
    tuning = tunings(gpu.adapter)["gpu"]
    monkeypatch.setattr(Tuning, "of", lambda adapter: tuning)


@pytest.fixture
def short_gpu_kernels(monkeypatch, gpu):
    """Like `gpu_kernels`, with one short prefill chunk, so that a model has fewer kernels to compile."""
    tuning = replace(tunings(gpu.adapter)["gpu"], chunk=16)
    monkeypatch.setattr(Tuning, "of", lambda adapter: tuning)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """(folder, the transformers model) of a tiny Llama."""
    folder = tmp_path_factory.mktemp("tiny")
    return folder, save_tiny(folder)


@pytest.fixture(scope="session")
def pipelines():
    """Shared between the tests, since compiling takes most of their time."""
    return {}


@pytest.fixture
def open_backend(gpu, best_gpu, pipelines):
    """For "numpy", for the kernels that a "gpu" or a "software" adapter gets, or for the "f16" tiles."""
    opened = []

    def open_backend(kind):
        if kind == "numpy":
            return NumPyBackend()
        if kind == "f16":
            opened.append(GpuBackend(best_gpu, fast_tunings(best_gpu.adapter)[0]))
        else:
            opened.append(GpuBackend(gpu, tunings(gpu.adapter)[kind]))
            opened[-1].linker.pipelines = pipelines
        return opened[-1]

    yield open_backend
    for backend in opened:
        backend.release()
