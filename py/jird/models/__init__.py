"""One file for each family, and the registry that maps a config to its family and task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from jird.errors import JirdError, UnsupportedError
from jird.models.base import LanguageModel
from jird.models.heads import head_name, is_task_head, read_labels
from jird.results import Task
from jird.weights import Checkpoint, Config, TensorInfo, Weights
from jird.weights.sentence_modules import lists_pooling

__all__ = [
    "CUSTOM",
    "REGISTRY",
    "Family",
    "LanguageModel",
    "ModelSpec",
    "find_family",
    "find_spec",
    "unknown_settings",
]


class Family(Protocol):
    """The class of a language model's network."""

    tied: bool

    def __call__(self, config: Config, weights: Weights) -> LanguageModel: ...


@dataclass(frozen=True)
class ModelSpec:
    """A family's task and files. Each file is imported only when a checkpoint needs it."""

    file: str
    class_name: str
    task: Task = "generate"
    # A language model that has this is also published as an embedder. It is how that one pools, should a
    # converter have dropped the file that says so.
    pooling: str | None = None
    vision_file: str | None = None  # with the two classes that vision/encoder.py describes

    def network_class(self) -> Any:
        return getattr(import_module(f"{__name__}.{self.file}"), self.class_name)

    def vision_module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.vision_file}")

    def takes_images(self, config: Config, tensors: Mapping[str, TensorInfo]) -> bool:
        """A converter may drop the vision weights and leave their settings."""
        return (
            self.vision_file is not None
            and any(name.startswith(_VISION_PREFIXES) for name in tensors)
            and not config.section("text_config").get("use_bidirectional_attention")
        )


# By the `model_type` in config.json
REGISTRY = {
    "llama": ModelSpec("llama", "Llama"),
    "smollm3": ModelSpec("smollm3", "SmolLm3"),
    "mistral": ModelSpec("mistral", "Mistral"),
    "phi3": ModelSpec("phi3", "Phi3"),
    "qwen2": ModelSpec("qwen2", "Qwen2"),
    "qwen3": ModelSpec("qwen3", "Qwen3", pooling="lasttoken"),
    "qwen3_moe": ModelSpec("qwen3_moe", "Qwen3Moe"),
    "qwen3_5": ModelSpec("qwen3_5", "Qwen35", vision_file="qwen3_5_vision"),
    "qwen3_5_text": ModelSpec("qwen3_5", "Qwen35"),
    "lfm2": ModelSpec("lfm2", "Lfm2"),
    "lfm2_moe": ModelSpec("lfm2_moe", "Lfm2Moe"),
    "gemma3": ModelSpec("gemma3", "Gemma3", vision_file="gemma3_vision"),
    "gemma3_text": ModelSpec("gemma3", "Gemma3", pooling="mean"),
    "gemma4": ModelSpec("gemma4", "Gemma4", vision_file="gemma4_vision"),
    "gemma4_text": ModelSpec("gemma4", "Gemma4"),
    "idefics3": ModelSpec("idefics3", "Idefics3", vision_file="idefics3_vision"),
    "gpt2": ModelSpec("gpt2", "Gpt2"),
    "nanogpt_v1": ModelSpec("nanogpt", "NanoGptV1"),
    "nanogpt_v2": ModelSpec("nanogpt", "NanoGptV2"),
    "bert": ModelSpec("bert", "Bert", "embed"),
    "distilbert": ModelSpec("distilbert", "DistilBert", "embed"),
    "roberta": ModelSpec("roberta", "Roberta", "embed"),
    "xlm-roberta": ModelSpec("roberta", "Roberta", "embed"),
    "mpnet": ModelSpec("mpnet", "MpNet", "embed"),
    "modernbert": ModelSpec("modernbert", "ModernBert", "embed"),
    "whisper": ModelSpec("whisper", "Whisper", "transcribe"),
    "moonshine": ModelSpec("moonshine", "Moonshine", "transcribe"),
}
CUSTOM = "jird_nn"  # the model_type of a model that its user wrote
_KANI = ModelSpec("kani", "Kani", "speak")  # its model_type is lfm2

_VISION_PREFIXES = ("model.visual.", "model.vision_model.", "model.vision_tower.", "vision_tower.")
# Settings that have no bearing on the logits, or that the checkpoint's reader has seen to.
_INERT = {
    *("_name_or_path", "_attn_implementation_autoset", "architectures", "auto_map", "transformers_version"),
    *("dtype", "torch_dtype", "use_cache", "transformers.js_config", "is_llama_config"),
    *("attention_dropout", "initializer_range", "pretraining_tp"),
    *("cache_implementation", "tokenizer_class"),
    *("vision_config", "audio_config", "vision_soft_tokens_per_image", "mm_tokens_per_image"),
    *("quantization", "quantization_config"),
}


async def find_spec(checkpoint: Checkpoint) -> ModelSpec:
    config = Config(checkpoint.config)
    if "audio_tokens_start" in config.values or config.get("architectures") == ["KaniTTS2ForCausalLM"]:
        config.choice("model_type", "lfm2")
        return _KANI
    spec = _look_up(config)
    if is_task_head(config) and not (_may_embed(spec) and await lists_pooling(checkpoint.folder)):
        return replace(spec, task=_head_task(config, spec))
    if not spec.pooling or checkpoint.gguf:
        return spec
    embeds = config.get("use_bidirectional_attention") is True or await lists_pooling(checkpoint.folder)
    return replace(spec, task="embed") if embeds else spec


def find_family(config: Config) -> Family:
    """The network's class, for a caller that takes only language models."""
    if (spec := _look_up(config)).task != "generate":
        raise UnsupportedError(
            f"This {config.get('model_type')} model does not write text, and only a language model will do "
            "here. Choose one such as Qwen/Qwen3-0.6B."
        )
    family: Family = spec.network_class()
    return family


def _look_up(config: Config) -> ModelSpec:
    if config.get("model_type") == CUSTOM:
        raise UnsupportedError(
            "This model was written with jird.nn, and its files hold no code. Load it from Python, and give "
            "its class: jird.load(name, arch=TheClass). It cannot be the base of another run."
        )
    if isinstance(name := config.get("model_type"), str) and name in REGISTRY:
        return REGISTRY[name]
    raise _refusal(config)


def _may_embed(spec: ModelSpec) -> bool:
    return spec.task == "embed" or bool(spec.pooling)


def _head_task(config: Config, spec: ModelSpec) -> Task:
    match spec.task, head_name(config):
        case "embed", "SequenceClassification":
            return "rerank" if len(read_labels(config)) == 1 else "classify"
        case "embed", "TokenClassification":
            return "tag"
    raise _refusal(config)


def _refusal(config: Config) -> JirdError:
    from jird.models.refusals import unsupported_model

    return unsupported_model(config)


def unknown_settings(config: Config) -> list[str]:
    """After a family has read its config: the keys that mean nothing there, to transformers either."""
    return sorted(key for key in config.unread - _INERT if not key.endswith(("_token_id", "_token_index")))
