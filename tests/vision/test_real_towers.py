"""The towers of the real configs, compiled at full size without their weights."""

import copy

import pytest
import torch
import transformers

from engine.test_compiler import settings_of
from jird.compiler import Tuning, lower
from jird.tasks.vision.tower import vision_family
from jird.weights import DTYPES, Config, Stored, Weights


@pytest.mark.parametrize("name", ["Qwen--Qwen3.5-0.8B", "google--gemma-4-E2B-it"])
def test_a_tower_takes_all_its_tensors_and_fits_default_limits(name):
    settings = settings_of(name)
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
        model = transformers.AutoModelForImageTextToText.from_config(config)
    own = {key: value for key, value in model.state_dict().items() if "vis" in key}
    weights = Weights(
        {key: Stored("", "BF16", tuple(value.shape), 0, 0) for key, value in own.items()}, DTYPES["q8"]
    )
    family = vision_family(config := Config(settings))
    program = lower([family.Tower(config, weights, family.Processor(config, Config({}))).output], Tuning())
    weights.require_all_taken(spare=())
    for each in program:
        assert len(each.memories) <= 8 and max(each.grid) <= 65535
        assert max(memory.nbytes for memory in each.memories) <= 128 << 20
    download = 2 * sum(value.numel() for value in own.values())
    total = sum(memory.nbytes for memory in {memory for each in program for memory in each.memories})
    print(f"{name}: {download / 1e6:.0f} MB to fetch, {total / 1e6:.0f} MB on the GPU")
