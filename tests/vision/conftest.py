import pytest

from vision_files import VisionCheckpoint


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    return VisionCheckpoint(tmp_path_factory.mktemp("qwen3_5"), "qwen3_5")


@pytest.fixture(scope="session")
def gemma(tmp_path_factory):
    return VisionCheckpoint(tmp_path_factory.mktemp("gemma4"), "gemma4", standardize=True)


@pytest.fixture(params=["qwen", "gemma"])
def checkpoint(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", *(pytest.param(each, marks=pytest.mark.full) for each in ("gpu", "kernels"))])
def device(request):
    if request.param == "kernels":
        request.getfixturevalue("gpu_kernels")
    return request.param.replace("kernels", "gpu")
