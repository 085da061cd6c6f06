import pytest

from engine.conftest import gpu, gpu_kernels, pytest_pyfunc_call  # noqa: F401


@pytest.fixture
def device(request):
    """For a parameter that is "cpu", "gpu", or "gpu_kernels" for those of a real GPU."""
    if request.param == "gpu_kernels":
        request.getfixturevalue("gpu_kernels")
    return request.param[:3]
