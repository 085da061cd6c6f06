"""A model that is trained from scratch: its config, its tokenizer's files and its initial weights."""

import json
import math
import zlib
from typing import Any

import numpy as np

from jird.graph import F32, Array
from jird.models import LanguageModel, find_family
from jird.weights import Config, TensorInfo, Weights

END, TURN, END_OF_TURN = SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTINUATION_TEMPLATE = (
    "{{ messages[-1].content }}"  # a model that has seen no chat continues what it is told
)
CLASSES = {"llama": "LlamaForCausalLM", "qwen3": "Qwen3ForCausalLM"}
TEMPERATURE = 0.7


def config(arch: str, layers: int, width: int, heads: int, context: int, vocabulary: int) -> dict[str, Any]:
    values = {
        "model_type": arch.replace("-", "_"),
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
        "bos_token_id": SPECIAL.index(END),
        "eos_token_id": SPECIAL.index(END),
        "dtype": "float32",
    }
    if arch not in CLASSES:
        return values
    return values | {
        "architectures": [CLASSES[arch]],
        "intermediate_size": -(-width // 12) * 32,  # a gated MLP of 8/3 the width weighs as a plain one of 4
        "num_key_value_heads": heads,
        "head_dim": width // heads,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
    }


def text_files(tokenizer: str, chats: bool) -> dict[str, bytes]:
    """The tokenizer's files, from the text of a tokenizer.json whose first tokens are SPECIAL."""
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END, "pad_token": END}
    files = {"tokenizer.json": tokenizer, "tokenizer_config.json": json.dumps(settings, indent=2)}
    return {name: text.encode() for name, text in files.items()} | reply_files(chats)


def reply_files(chats: bool) -> dict[str, bytes]:
    """The chat template and the generation config, which depend on whether the data has chats."""
    stops = [SPECIAL.index(END), SPECIAL.index(END_OF_TURN)]
    generation = {"eos_token_id": stops, "pad_token_id": stops[0], "slide": True}
    if not chats:  # greedy decoding of a small model loops
        generation |= {"do_sample": True, "temperature": TEMPERATURE}
    return {
        "generation_config.json": json.dumps(generation, indent=2).encode(),
        "chat_template.jinja": (CHAT_TEMPLATE if chats else CONTINUATION_TEMPLATE).encode(),
    }


def tensors(values: dict[str, Any]) -> dict[str, TensorInfo]:
    """The tensors that a checkpoint with this config has."""
    family, width, inner = values["model_type"], values["hidden_size"], values["intermediate_size"]
    block: dict[str, tuple[int, ...]] = {f"self_attn.{part}_proj": (width, width) for part in "qkvo"}
    block |= {"mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (values["vocab_size"], width)}
    if family != "nanogpt_v2":
        block |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        shapes["norm"] = (width,)
    if family in CLASSES:
        block["mlp.gate_proj"] = (inner, width)
    if family == "qwen3":
        block |= {f"self_attn.{part}_norm": (values["head_dim"],) for part in "qk"}
    for layer in range(values["num_hidden_layers"]):
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in block.items()}
    return {f"model.{name}.weight": TensorInfo("", "F32", shape, 0, 0) for name, shape in shapes.items()}


def network(values: dict[str, Any]) -> LanguageModel:
    return find_family(Config(values))(Config(values), Weights(tensors(values), F32))


def initial(name: str, shape: tuple[int, ...], layers: int, seed: int, std: float) -> Array:
    """Gains are 1. Matrices are normal, and narrower where they add to the residual stream, as in GPT-2."""
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    adds = name.endswith(("o_proj.weight", "down_proj.weight"))
    return noise(name, shape, seed, std / math.sqrt(2 * layers) if adds else std)


def noise(name: str, shape: tuple[int, ...], seed: int, std: float) -> Array:
    # RandomState gives the same numbers in every release of NumPy, which a Generator does not promise.
    return np.random.RandomState([seed, zlib.crc32(name.encode())]).normal(0, std, shape).astype(np.float32)
