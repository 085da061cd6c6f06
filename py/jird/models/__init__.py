"""One file for each family, found by the `model_type` in config.json."""

from typing import Protocol

from jird.errors import UnsupportedError
from jird.models.base import LanguageModel
from jird.models.gemma3 import Gemma3
from jird.models.gemma4 import Gemma4
from jird.models.gpt2 import Gpt2
from jird.models.lfm2 import Lfm2
from jird.models.llama import Llama
from jird.models.nanogpt import NanoGptV1, NanoGptV2
from jird.models.qwen2 import Qwen2
from jird.models.qwen3 import Qwen3
from jird.models.qwen3_5 import Qwen35
from jird.weights import Config, Weights

__all__ = ["FAMILIES", "Family", "LanguageModel", "find_family", "unknown_settings"]


class Family(Protocol):
    tied: bool

    def __call__(self, config: Config, weights: Weights) -> LanguageModel: ...


FAMILIES: dict[str, Family] = {
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_5": Qwen35,
    "qwen3_5_text": Qwen35,
    "lfm2": Lfm2,
    "gemma3": Gemma3,
    "gemma3_text": Gemma3,
    "gemma4": Gemma4,
    "gemma4_text": Gemma4,
    "gpt2": Gpt2,
    "nanogpt_v1": NanoGptV1,
    "nanogpt_v2": NanoGptV2,
}

# Settings that have no bearing on the logits, or that the checkpoint's reader has seen to.
_INERT = {
    *("_name_or_path", "_attn_implementation_autoset", "architectures", "auto_map", "transformers_version"),
    *("dtype", "torch_dtype", "use_cache", "transformers.js_config", "is_llama_config"),
    *("attention_dropout", "initializer_range", "pretraining_tp"),
    *("cache_implementation", "tokenizer_class"),
    *("vision_config", "audio_config", "vision_soft_tokens_per_image", "mm_tokens_per_image"),
    *("quantization", "quantization_config"),
}


def find_family(config: Config) -> Family:
    if config.get("model_type") is None:
        raise config.wrong("model_type", "the name of a family")
    try:
        return FAMILIES[config.choice("model_type", *FAMILIES)]
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{error} Beside these language models, 'bert' embeds, and 'whisper' and 'moonshine' transcribe."
        ) from None


def unknown_settings(config: Config) -> list[str]:
    """After a family has read its config: the keys that mean nothing there, to transformers either."""
    return sorted(key for key in config.unread - _INERT if not key.endswith(("_token_id", "_token_index")))
