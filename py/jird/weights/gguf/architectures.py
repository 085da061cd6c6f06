"""Each `general.architecture`: its settings in the terms of config.json, and what its converter changed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jird.graph import Constant
from jird.graph.formats import RowOrder
from jird.weights.config import Config
from jird.weights.tensors import TensorInfo

Settings = dict[str, Any]
MAX_LAYERS = 1024
MAX_VALUES = 1 << 17  # in all the heads of a linear attention layer
SIGMOID = 2  # as an expert_gating_func
SLIDING, FULL = "sliding_attention", "full_attention"
ROPE_FREQS, LONG_FACTORS, SHORT_FACTORS = ROPE_TENSORS = tuple(
    f"rope_{name}.weight" for name in ("freqs", "factors_long", "factors_short")
)


class Described(NamedTuple):
    """What a file says of its model."""

    metadata: Config  # the keys under the architecture's name
    tensors: Mapping[str, TensorInfo]
    divisors: Mapping[str, list[float]]  # the values of its ROPE_TENSORS

    @property
    def layers(self) -> int:
        return self.metadata.count("block_count", most=MAX_LAYERS)

    def per_layer(self, key: str, default: int | None = None) -> list[int]:
        """A number or a flag that may differ from layer to layer."""
        if not isinstance(values := self.metadata.get(key), np.ndarray):
            return [self.metadata.count(key, default)] * self.layers
        if len(values) != self.layers or values.dtype.kind == "f":
            raise self.metadata.wrong(key, f"a whole number for each of {self.layers} layers")
        return [int(value) for value in values]


# By the name of a module or a tensor. N stands for a layer's number.
NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk.N": "model.layers.N",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


@dataclass(frozen=True)
class Architecture:
    model_type: str
    settings: Callable[[Described], Settings]
    names: Mapping[str, str] = field(default_factory=dict)  # where they differ from NAMES
    restore: Callable[[str, TensorInfo, Settings], TensorInfo] = lambda name, tensor, config: tensor
    """Notes how to undo the converter's changes to a tensor, which has its name in transformers by now."""


def _decoder(file: Described, kv_heads: int = 0, inner: int = 0, partial: bool = False) -> Settings:
    """What most families have. The arguments stand in for settings that differ from layer to layer."""
    model = file.metadata
    width, heads = model.count("embedding_length"), model.count("attention.head_count")
    head = model.count("attention.key_length", width // heads)
    model.choice("attention.value_length", head)
    rope = _rope(file)
    if not partial:
        model.choice("rope.dimension_count", head)
    elif (rotated := model.count("rope.dimension_count", head, most=head)) < head:
        rope["partial_rotary_factor"] = math.nextafter(rotated / head, 1)  # the product is rounded down
    return {
        "hidden_size": width,
        "intermediate_size": inner or model.count("feed_forward_length"),
        "num_hidden_layers": file.layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads or model.count("attention.head_count_kv", heads),
        "head_dim": head,
        "max_position_embeddings": model.count("context_length"),
        "rms_norm_eps": model.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": rope,
    }


def _rope(file: Described) -> Settings:
    model = file.metadata
    rope: Settings = {"rope_theta": model.number("rope.freq_base", 10000.0)}
    # The first files had a linear factor under another name.
    factor = model.number("rope.scaling.factor", model.number("rope.scale_linear", 1.0))
    kind = model.choice("rope.scaling.type", "linear", "none", "yarn", "longrope")
    original = model.count("rope.scaling.original_context_length", model.count("context_length"))
    if kind == "longrope" or LONG_FACTORS in file.divisors:
        return rope | {
            "rope_type": "longrope",
            "long_factor": file.divisors.get(LONG_FACTORS),
            "short_factor": file.divisors.get(SHORT_FACTORS),
            "original_max_position_embeddings": original,
            "attention_factor": model.number("rope.scaling.attn_factor", 1.0),
        }
    for key in ("attn_factor", "yarn_ext_factor"):
        model.choice(f"rope.scaling.{key}", 1.0)
    model.choice("rope.scaling.yarn_log_multiplier", 0.0)
    if kind != "none":
        rope |= {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        rope["original_max_position_embeddings"] = original
        for key, name in ("beta_fast",) * 2, ("beta_slow",) * 2, ("attn_factor", "attention_factor"):
            rope |= _optional(model, f"rope.scaling.yarn_{key}", name)
    if ROPE_FREQS in file.divisors:
        rope["rope_freqs"] = file.divisors[ROPE_FREQS]
    return rope


def _optional(model: Config, key: str, name: str) -> Settings:
    """A positive number, under another name. A file may have zero for none."""
    value = model.get(key, 0)
    return {} if isinstance(value, int | float) and value == 0 else {name: model.number(key)}


def _llama(file: Described) -> Settings:
    biases = {"attention_bias": True} if "blk.0.attn_output.bias" in file.tensors else {}
    return _decoder(file) | biases | {"mlp_bias": "blk.0.ffn_up.bias" in file.tensors}


def _restore_llama(name: str, tensor: TensorInfo, config: Settings) -> TensorInfo:
    """llama.cpp applies a Llama's RoPE to neighbouring dimensions, so its converter reorders the rows."""
    if ".q_proj." in name or ".k_proj." in name:
        return replace(tensor, row_order=RowOrder(max(config["head_dim"] // 2, 1), 2))
    return tensor


def _phi3(file: Described) -> Settings:
    window = file.metadata.count("attention.sliding_window", 0, least=0)
    return _decoder(file, partial=True) | {"sliding_window": window or None}


def _gpt2(file: Described) -> Settings:
    model = file.metadata
    return {
        "n_embd": model.count("embedding_length"),
        "n_inner": model.count("feed_forward_length"),
        "n_layer": file.layers,
        "n_head": model.count("attention.head_count"),
        "n_positions": model.count("context_length"),
        "layer_norm_epsilon": model.number("attention.layer_norm_epsilon"),
    }


def _lfm2(file: Described) -> Settings:
    kv_heads = file.per_layer("attention.head_count_kv")
    config = _decoder(file, kv_heads=max(*kv_heads, 1))
    config["norm_eps"] = config.pop("rms_norm_eps")
    return config | {
        "layer_types": [FULL if heads else "conv" for heads in kv_heads],
        "conv_L_cache": file.metadata.count("shortconv.l_cache"),
        "block_auto_adjust_ff_dim": False,
    }


def _experts(file: Described) -> Settings:
    return {
        "num_experts": file.metadata.count("expert_count"),
        "num_experts_per_tok": file.metadata.count("expert_used_count"),
        "moe_intermediate_size": file.metadata.count("expert_feed_forward_length"),
        "norm_topk_prob": True,  # which llama.cpp takes for granted in both families
    }


def _qwen3_moe(file: Described) -> Settings:
    return _decoder(file) | _experts(file)


def _lfm2_moe(file: Described) -> Settings:
    file.metadata.choice("expert_gating_func", SIGMOID)
    config = _lfm2(file) | _experts(file)
    del config["block_auto_adjust_ff_dim"]
    return config | {
        "num_dense_layers": file.metadata.count("leading_dense_block_count", 0, least=0),
        "use_expert_bias": any(name.endswith("exp_probs_b.bias") for name in file.tensors),
        **_optional(file.metadata, "expert_weights_scale", "routed_scaling_factor"),
    }


def _gemma(file: Described, config: Settings) -> Settings:
    """Adds what Gemma 3 and 4 share. RoPE's scaling is for the full layers alone."""
    model, key = file.metadata, "attention.sliding_window_pattern"
    window, pattern = model.count("attention.sliding_window", 0, least=0), file.per_layer(key, 6)
    if not isinstance(model.get(key), np.ndarray):  # then it is the distance between full layers
        pattern = [(i + 1) % period for i, period in enumerate(pattern)]
    sliding_rope = {"rope_theta": model.number("rope.freq_base_swa", 10000.0)}
    return config | {
        "layer_types": [SLIDING if window and slides else FULL for slides in pattern],
        "sliding_window": window or None,
        "rope_parameters": {FULL: config["rope_parameters"], SLIDING: sliding_rope},
        **_optional(model, "final_logit_softcapping", "final_logit_softcapping"),
    }


def _gemma3(file: Described) -> Settings:
    config = _gemma(file, _decoder(file))
    # A file omits the scale of the scores. llama.cpp knows that of the 27B model by its depth.
    scalar = (
        config["hidden_size"] / config["num_attention_heads"] if file.layers == 62 else config["head_dim"]
    )
    return config | {"query_pre_attn_scalar": scalar}


def _restore_gains(name: str, tensor: TensorInfo, config: Settings) -> TensorInfo:
    """Where a norm's gain is 1 + weight, the converter has added the 1."""
    return replace(tensor, conversion="less_one") if name.endswith("norm.weight") else tensor


def _gemma4(file: Described) -> Settings:
    model, table = file.metadata, file.tensors.get("per_layer_token_embd.weight")
    kv_heads, inner = file.per_layer("attention.head_count_kv"), file.per_layer("feed_forward_length")
    config = _gemma(file, _decoder(file, kv_heads[0], inner[0]))
    head = model.count("attention.key_length_swa")
    for key in ("attention.value_length_swa", "rope.dimension_count_swa"):
        model.choice(key, head)
    first_full = [*config["layer_types"], FULL].index(FULL)
    return config | {
        "head_dim": head,
        "global_head_dim": config["head_dim"],
        "attention_k_eq_v": f"blk.{first_full}.attn_v.weight" not in file.tensors,
        "num_global_key_value_heads": kv_heads[-1],
        "num_kv_shared_layers": model.count("attention.shared_kv_layers", 0, least=0),
        "use_double_wide_mlp": inner[-1] != inner[0],
        "hidden_size_per_layer_input": model.count("embedding_length_per_layer_input", 0, least=0),
        "vocab_size_per_layer_input": table and table.shape[0],
    }


def _qwen35(file: Described) -> Settings:
    model = file.metadata
    # Layers that predict further tokens are counted after the model's own.
    layers = file.layers - model.count("nextn_predict_layers", 0, 0, file.layers - 1)
    heads, values = model.count("ssm.time_step_rank"), model.count("ssm.inner_size", most=MAX_VALUES)
    key_heads = model.count("ssm.group_count")
    if values % heads or heads % key_heads:
        raise model.wrong(
            "ssm.time_step_rank", "a divisor of ssm.inner_size and a multiple of ssm.group_count"
        )
    model.unread -= {"rope.dimension_sections", "attention.recurrent_layers", "full_attention_interval"}
    return _decoder(file, partial=True) | {
        "partial_rotary_factor": 1.0,
        "num_hidden_layers": layers,
        "layer_types": [
            "linear_attention" if f"blk.{i}.ssm_a" in file.tensors else FULL for i in range(layers)
        ],
        "linear_conv_kernel_dim": model.count("ssm.conv_kernel", most=MAX_VALUES),
        "linear_key_head_dim": model.count("ssm.state_size", most=MAX_VALUES),
        "linear_value_head_dim": values // heads,
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": heads,
    }


def _restore_qwen35(name: str, tensor: TensorInfo, config: Settings) -> TensorInfo:
    """A file has the first value head of every key head, then the second of each, and so on."""
    _, linear, part = name.partition(".linear_attn.")
    if not linear:
        return _restore_gains(name, tensor, config)
    if part == "A_log":  # the file has -exp(A_log)
        tensor = replace(tensor, conversion="log_of_negative")
    key_heads, size = config["linear_num_key_heads"], config["linear_value_head_dim"]
    each, taps = config["linear_num_value_heads"] // key_heads, config["linear_conv_kernel_dim"]
    if 1 in (each, key_heads) or part == "norm.weight":
        return tensor
    if part == "out_proj.weight":  # columns share their scales, so it is the input that moves
        return replace(
            tensor, inputs=Constant(RowOrder(each, key_heads, size).places(range(each * key_heads * size)))
        )
    keys = 2 * key_heads * config["linear_key_head_dim"]
    unit, first = {
        "in_proj_qkv.weight": (size, keys),
        "conv1d.weight": (size * taps, keys * taps),
        "in_proj_z.weight": (size, 0),
    }.get(part, (1, 0))
    return replace(tensor, row_order=RowOrder(each, key_heads, unit, first))


def _expert_names(mlp: str) -> dict[str, str]:
    experts = {f"ffn_{part}_exps": f"{mlp}.experts.{part}_proj" for part in ("gate", "up", "down")}
    return experts | {"ffn_gate_inp": f"{mlp}.gate"}


_GEMMA_NAMES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_GEMMA4_NAMES = _GEMMA_NAMES | {
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "layer_output_scale.weight": "layer_scalar",
}
_GPT2_NAMES = {  # under `model`, as for MLX, which also transposes the matrices
    "token_embd": "model.wte",
    "position_embd": "model.wpe",
    "output_norm": "model.ln_f",
    "blk.N": "model.h.N",
    "attn_norm": "ln_1",
    "attn_qkv": "attn.c_attn",
    "attn_output": "attn.c_proj",
    "ffn_norm": "ln_2",
    "ffn_up": "mlp.c_fc",
    "ffn_down": "mlp.c_proj",
}
_LFM2_NAMES = {
    "token_embd_norm": "model.embedding_norm",
    "attn_norm": "operator_norm",
    "attn_output": "self_attn.out_proj",
    "attn_q_norm": "self_attn.q_layernorm",
    "attn_k_norm": "self_attn.k_layernorm",
    "ffn_norm": "ffn_norm",
    "ffn_gate": "feed_forward.w1",
    "ffn_up": "feed_forward.w3",
    "ffn_down": "feed_forward.w2",
    **{f"shortconv.{part}": f"conv.{part}" for part in ("conv", "in_proj", "out_proj")},
}
_LFM2_MOE_NAMES = (
    _LFM2_NAMES | _expert_names("feed_forward") | {"exp_probs_b.bias": "feed_forward.expert_bias"}
)
_PHI3_NAMES = {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}
_QWEN35_NAMES = {
    "post_attention_norm": "post_attention_layernorm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
}

ARCHITECTURES = {
    "llama": Architecture("llama", _llama, restore=_restore_llama),  # Mistral's files say this too
    "smollm3": Architecture("smollm3", _llama, restore=_restore_llama),
    "qwen2": Architecture("qwen2", _llama),
    "qwen3": Architecture("qwen3", _llama),
    "qwen3moe": Architecture("qwen3_moe", _qwen3_moe, _expert_names("mlp")),
    "qwen35": Architecture("qwen3_5_text", _qwen35, _QWEN35_NAMES, _restore_qwen35),
    "gemma3": Architecture("gemma3_text", _gemma3, _GEMMA_NAMES, _restore_gains),
    "gemma4": Architecture("gemma4_text", _gemma4, _GEMMA4_NAMES),
    "lfm2": Architecture("lfm2", _lfm2, _LFM2_NAMES),
    "lfm2moe": Architecture("lfm2_moe", _lfm2_moe, _LFM2_MOE_NAMES),
    "phi3": Architecture("phi3", _phi3, _PHI3_NAMES),
    "gpt2": Architecture("gpt2", _gpt2, _GPT2_NAMES),
}
