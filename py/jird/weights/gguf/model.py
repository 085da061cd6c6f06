"""The model in a GGUF file, in the terms of config.json and the tensor names of transformers."""

import re
from collections.abc import Mapping
from dataclasses import replace

from jird.errors import CheckpointError, UnsupportedError
from jird.weights.config import Config
from jird.weights.gguf.architectures import ARCHITECTURES, NAMES, ROPE_TENSORS, Described, Settings
from jird.weights.tensors import TensorInfo

_IN_LAYER = re.compile(r"blk\.(\d{1,4})\.(.+)")
_FAMILIES = "Llama, Mistral, SmolLM, Phi-3, Qwen, Gemma 3 and 4, LFM2 and GPT-2"


def read_config(
    metadata: Config, tensors: Mapping[str, TensorInfo], divisors: Mapping[str, list[float]]
) -> Settings:
    if not isinstance(name := metadata.get("general.architecture"), str):
        raise metadata.wrong("general.architecture", "the name of a family")
    if name == "clip":
        raise UnsupportedError(
            f"{metadata.file} is a vision encoder (mmproj), which Jird does not read from GGUF. "
            "Give the model's own file for text, or its safetensors repository for images too."
        )
    metadata.choice("general.type", "model")
    if (architecture := ARCHITECTURES.get(name)) is None:
        raise UnsupportedError(
            f"{metadata.file} is a {name!r:.100} model, which Jird does not read from GGUF. "
            f"It reads {_FAMILIES}."
        )
    if "token_embd.weight" not in tensors:
        raise CheckpointError(f"{metadata.file} has no tensor token_embd.weight, so it is not a whole model.")

    model = metadata.under(f"{name}.")
    config = {
        "model_type": architecture.model_type,
        "vocab_size": model.count("vocab_size", tensors["token_embd.weight"].shape[0]),
        "tie_word_embeddings": "output.weight" not in tensors,
        **architecture.settings(Described(model, tensors, divisors)),
    }
    for key, usual in ("expert_count", 0), ("attention.causal", True):
        if key in model.unread:
            model.choice(key, usual)
    # What is left ends up in the notice about unknown settings.
    return config | {model.prefix + key: True for key in sorted(model.unread)}


def rename(tensors: Mapping[str, TensorInfo], config: Settings) -> dict[str, TensorInfo]:
    """The tensors under transformers' names. An unknown name stays, and is later refused as unexpected."""
    architecture = next(each for each in ARCHITECTURES.values() if each.model_type == config["model_type"])
    names = {**NAMES, **architecture.names}

    def translate(name: str) -> str | None:
        module, dot, kind = name.rpartition(".")
        return names.get(name) or (names[module] + dot + kind if module in names else None)

    renamed = {}
    for name, tensor in tensors.items():
        if not (layer := _IN_LAYER.fullmatch(name)):
            new = translate(name) or name
            tensor = replace(tensor, optional=name in ROPE_TENSORS)
        else:
            part = translate(layer[2])
            new = f"{names['blk.N'].replace('N', layer[1])}.{part}" if part else name
            # Such a layer predicts further tokens, which only speculative decoding needs.
            tensor = replace(tensor, optional=f"blk.{layer[1]}.nextn.eh_proj.weight" in tensors)
        renamed[new] = architecture.restore(new, tensor, config)
    return renamed
