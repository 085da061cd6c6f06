"""One file for each family, found by the `model_type` in config.json."""

from collections.abc import Callable
from typing import Protocol

from jird.graph import Tensor
from jird.layers import Step
from jird.models.llama import Llama
from jird.models.qwen2 import Qwen2
from jird.models.qwen3 import Qwen3
from jird.weights import Config, Weights


class LanguageModel(Protocol):
    vocabulary: int
    longest_context: int

    def __call__(self, ids: Tensor, step: Step) -> Tensor:
        """Token ids [batch, tokens] to the last layer's output."""

    def head(self, x: Tensor) -> Tensor:
        """The last layer's output to logits."""


Family = Callable[[Config, Weights], LanguageModel]
FAMILIES: dict[str, Family] = {"llama": Llama, "qwen2": Qwen2, "qwen3": Qwen3}

# Settings that have no bearing on the logits, or that the checkpoint's reader has seen to.
_INERT = {
    *("_name_or_path", "_attn_implementation_autoset", "architectures", "auto_map", "transformers_version"),
    *("dtype", "torch_dtype", "use_cache", "transformers.js_config", "is_llama_config"),
    *("attention_dropout", "initializer_range", "pretraining_tp"),
    *("bos_token_id", "eos_token_id", "pad_token_id"),
    *("quantization", "quantization_config"),
}


def find_family(config: Config) -> Family:
    if config.get("model_type") is None:
        raise config.wrong("model_type", "the name of a family")
    return FAMILIES[config.choice("model_type", *FAMILIES)]


def unknown_settings(config: Config) -> list[str]:
    """After a family has read its config: the keys that mean nothing there, to transformers either."""
    return sorted(config.unread - _INERT)
