"""The towers of the real configs, compiled at full size without their weights."""

import json
import math

import pytest

from jird.compiler import Tuning
from jird.models import REGISTRY
from jird.weights import DTYPES, Config, TensorInfo, Weights
from kernel_cases import lowered
from real_configs import CATALOGUE, CATALOGUE_CONFIGS, settings_of, shapes_of
from vision_files import smolvlm

SMOLVLM = pytest.param("SmolVLM 256M", marks=pytest.mark.full)


@pytest.mark.parametrize("name", ["Qwen3.5 0.8B", "Gemma 4 E2B", SMOLVLM])
def test_a_tower_takes_all_its_tensors_fits_default_limits_and_is_as_large_as_stated(name):
    if name in CATALOGUE_CONFIGS:
        settings = settings_of(CATALOGUE_CONFIGS[name])
    else:
        settings = json.loads((smolvlm() / "config.json").read_text())
    own = {key: shape for key, shape in shapes_of(settings).items() if "vis" in key or "connector" in key}
    weights = Weights({key: TensorInfo("", "BF16", shape, 0, 0) for key, shape in own.items()}, DTYPES["q8"])
    config, family = Config(settings), REGISTRY[settings["model_type"]].vision_module()
    program = lowered(
        [family.VisionModel(config, weights, family.Preprocessor(config, Config({}))).output], Tuning()
    )
    weights.require_all_taken(ignored=())
    for each in program:
        assert len(each.memories) <= 8 and max(each.grid) <= 65535
        assert max(memory.nbytes for memory in each.memories) <= 128 << 20
    download = 2 * sum(map(math.prod, own.values()))
    total = sum(memory.nbytes for memory in {memory for each in program for memory in each.memories})
    sizes = f"fetches {download / 1e6:.0f} MB more, and takes {total / 1e6:.0f} MB of memory"
    print(f"{name}: the first image {sizes}")
    assert sizes in CATALOGUE[name]["note"]
