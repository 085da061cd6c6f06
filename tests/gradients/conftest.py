import pytest

from engine.conftest import gpu, pytest_pyfunc_call  # noqa: F401
from jird.compiler import GpuBackend, NumPyBackend
from kernel_cases import tunings


@pytest.fixture(scope="session")
def pipelines():
    """Shared between the tests, since compiling takes most of their time."""
    return {}


@pytest.fixture
def open_backend(gpu, pipelines):  # noqa: F811
    """For "numpy", or for the kernels that a "gpu" or a "software" adapter gets."""
    opened = []

    def open_backend(kind):
        if kind == "numpy":
            return NumPyBackend()
        opened.append(GpuBackend(gpu, tunings(gpu.adapter)[kind]))
        opened[-1].pipelines = pipelines
        return opened[-1]

    yield open_backend
    for backend in opened:
        backend.release()
