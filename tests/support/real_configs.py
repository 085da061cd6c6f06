"""The configs of real checkpoints, and the catalogue's entries that have one."""

import copy
import json
from pathlib import Path

import torch
import transformers

from shared_files import shared

MODELS = Path(__file__).parents[2] / "web/page/static/models.json"
CATALOGUE = {entry["name"]: entry for entry in json.loads(MODELS.read_text())}
CATALOGUE_CONFIGS = {
    "Qwen2.5 0.5B": "Qwen--Qwen2.5-0.5B-Instruct",
    "Qwen3 0.6B": "Qwen--Qwen3-0.6B",
    "Qwen3.5 0.8B": "Qwen--Qwen3.5-0.8B",
    "Llama 3.2 1B": "meta-llama--Llama-3.2-1B-Instruct",
    "Gemma 4 E2B": "google--gemma-4-E2B-it",
    "Qwen3 4B": "Qwen--Qwen3-4B-AWQ",
}
# Models whose configs are not shared files, by the settings that differ from transformers' defaults.
PUBLISHED = {
    "SmolLM3-3B": {"model_type": "smollm3", "max_position_embeddings": 65536},
    "Mistral-7B-v0.3": {"model_type": "mistral", "vocab_size": 32768, "sliding_window": None},
    "Phi-3-mini-4k": {"model_type": "phi3", "sliding_window": 2047},
    "Phi-4-mini": {
        "model_type": "phi3",
        "vocab_size": 200064,
        "num_attention_heads": 24,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 262144,
        "tie_word_embeddings": True,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [2.0] * 48},
    },
    "LFM2-8B-A1B": {
        "model_type": "lfm2_moe",
        "num_hidden_layers": 24,
        "layer_types": ["full_attention" if i in (2, 6, 10, 14, 18, 21) else "conv" for i in range(24)],
    },
}


def settings_of(name):
    if name in PUBLISHED:
        return transformers.AutoConfig.for_model(**copy.deepcopy(PUBLISHED[name])).to_diff_dict()
    return json.loads((shared("models/configs") / f"{name}.json").read_text())


def unquantised(settings):
    return {key: value for key, value in settings.items() if "quantization" not in key}


def shapes_of(settings):
    """The shapes of the tensors that transformers gives such a model."""
    wrapped = "text_config" in settings
    loader = transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = loader.from_config(transformers.AutoConfig.for_model(**copy.deepcopy(settings)))
    return {name: tuple(value.shape) for name, value in model.state_dict().items()}
