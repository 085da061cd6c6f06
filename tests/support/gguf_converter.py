"""What llama.cpp's converter makes of each family's settings and tensors. llama.cpp itself checks this."""

import gguf
import numpy as np

from checkpoints import BUFFERS

ARCHITECTURES = {
    "mistral": "llama",
    "qwen3_moe": "qwen3moe",
    "lfm2_moe": "lfm2moe",
    "qwen3_5_text": "qwen35",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
}


def architecture(config):
    return ARCHITECTURES.get(config.model_type, config.model_type)


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def add_settings(writer, model):
    config = model.config
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    SETTINGS.get(writer.arch, _decoder)(writer, model)


def _sizes(writer, head, kv_heads, inner, eps):
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_head_count_kv(kv_heads)
    writer.add_feed_forward_length(inner)
    writer.add_layer_norm_rms_eps(eps)


def _decoder(writer, model, rope=None):
    config = model.config
    _sizes(
        writer, head_size(config), config.num_key_value_heads, config.intermediate_size, config.rms_norm_eps
    )
    _rope(writer, model, rope or config.rope_parameters)


def _rope(writer, model, rope):
    def add_divisors(name, values):
        writer.add_tensor(f"rope_{name}.weight", np.array(values, np.float32))

    head = head_size(model.config)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head * rope.get("partial_rotary_factor", 1)))
    kind = rope["rope_type"]
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if kind == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, head, 2) / head)
        add_divisors("freqs", plain / model.model.rotary_emb.inv_freq.numpy())
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        add_divisors("factors_long", rope["long_factor"])
        add_divisors("factors_short", rope["short_factor"])


def _phi3(writer, model):
    _decoder(writer, model)
    writer.add_sliding_window(model.config.sliding_window or 0)


def _gpt2(writer, model):
    writer.add_feed_forward_length(model.config.n_inner)
    writer.add_layer_norm_eps(model.config.layer_norm_epsilon)


def _lfm2(writer, model):
    config = model.config
    kv_heads = [0 if kind == "conv" else config.num_key_value_heads for kind in config.layer_types]
    inner = model.model.layers[0].feed_forward.w1.out_features
    _sizes(writer, head_size(config), kv_heads, inner, config.norm_eps)
    _rope(writer, model, config.rope_parameters)
    writer.add_shortconv_l_cache(config.conv_L_cache)


def _experts(writer, config):
    writer.add_expert_count(config.num_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def _qwen3_moe(writer, model):
    _decoder(writer, model)
    _experts(writer, model.config)


def _lfm2_moe(writer, model):
    _lfm2(writer, model)
    _experts(writer, model.config)
    writer.add_leading_dense_block_count(model.config.num_dense_layers)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)


def _gemma(writer, config):
    writer.add_sliding_window(config.sliding_window)
    writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if config.final_logit_softcapping:
        writer.add_final_logit_softcapping(config.final_logit_softcapping)


def _gemma3(writer, model):
    _decoder(writer, model, model.config.rope_parameters["full_attention"])
    _gemma(writer, model.config)


def _gemma4(writer, model):
    config, layers = model.config, model.model.layers
    head, full_head = (layers[i].self_attn.head_dim for i in (0, -1))
    kv_heads = [config.num_attention_heads // layer.self_attn.num_key_value_groups for layer in layers]
    _sizes(
        writer, full_head, kv_heads, [layer.mlp.up_proj.out_features for layer in layers], config.rms_norm_eps
    )
    _gemma(writer, config)
    writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    writer.add_key_length_swa(head)
    writer.add_value_length_swa(head)
    writer.add_rope_dimension_count(full_head)
    writer.add_rope_dimension_count_swa(head)
    rope = config.rope_parameters["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    rotates = np.arange(full_head // 2) < int(full_head * rope["partial_rotary_factor"] / 2)
    writer.add_tensor("rope_freqs.weight", np.where(rotates, 1, 1e30).astype(np.float32))


def _qwen35(writer, model):
    config = model.config
    _decoder(writer, model)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_full_attention_interval(config.layer_types.index("full_attention") + 1)
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


SETTINGS = {
    "phi3": _phi3,
    "gpt2": _gpt2,
    "lfm2": _lfm2,
    "lfm2moe": _lfm2_moe,
    "qwen3moe": _qwen3_moe,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "qwen35": _qwen35,
}


def named(model):
    """Each tensor, with its names in transformers and in GGUF."""
    family = next(arch for arch, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture(model.config))
    names = gguf.get_tensor_name_map(family, model.config.num_hidden_layers)
    tensors = {name: value.data for name, value in model.named_parameters()}
    tensors |= {name: value for name, value in model.named_buffers() if name.endswith(BUFFERS)}
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        halves = tensors.pop(name).chunk(2, dim=1)
        tensors |= {
            name.replace("gate_up", part): half for part, half in zip(["gate", "up"], halves, strict=True)
        }

    def theirs(name):
        name = name.replace("dt_bias", "dt_proj.bias").replace("layer_scalar", "layer_scalar.weight")
        name = name.replace("feed_forward.experts", "mlp.experts").replace("expert_bias", "expert_bias.bias")
        return names.get_name(name + ".weight" * (".experts." in name), (".weight", ".bias"))

    return [(name, theirs(name), value) for name, value in tensors.items()]


def convert(config, name, values):
    """A tensor as the file has it. A matrix only has its elements moved."""
    family = architecture(config)
    if values.ndim == 3 and "conv" in name:
        values = values[:, 0]
    if family in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
        return _swapped(values, 2, head_size(config) // 2, 1)
    if family == "gpt2" and ".c_" in name:
        return np.ascontiguousarray(values.T)
    if "linear_attn" in name:
        return _linear_attention(config, name, values)
    return values + 1 if family in ("gemma3", "qwen35") and name.endswith("norm.weight") else values


def _swapped(values, outer, inner, unit):
    return values.reshape(-1, outer, inner, unit, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _linear_attention(config, name, values):
    keys, heads = config.linear_num_key_heads, config.linear_num_value_heads
    if name.endswith("norm.weight"):
        return values
    if "out_proj" in name:
        return np.ascontiguousarray(_swapped(values.T, keys, heads // keys, config.linear_value_head_dim).T)
    values = -np.exp(values) if name.endswith("A_log") else values
    first = 2 * keys * config.linear_key_head_dim if "qkv" in name or "conv1d" in name else 0
    moved = _swapped(values[first:], keys, heads // keys, (len(values) - first) // heads)
    return np.concatenate([values[:first], moved])
