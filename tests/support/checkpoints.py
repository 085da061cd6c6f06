"""Tiny random checkpoints, written by transformers as it writes real ones."""

import copy

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from jird.graph import F32
from jird.weights.adapter import LoraAdapter

TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 300.0, "factor": 4.0, "original_max_position_embeddings": 256}
LONGROPE = {  # for three quarters of a head of 24, as in Phi-4-mini
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + pair / 10 for pair in range(9)],
    "long_factor": [1 + pair for pair in range(9)],
}
# No width is a multiple of a group or a tile, and the vocabulary is larger than the tokenizer's.
SHAPES = {
    "llama": {
        "hidden_size": 72,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
    },
    "smollm3": {
        "hidden_size": 60,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "num_hidden_layers": 3,
        "no_rope_layer_interval": 2,
        "pad_token_id": None,
    },
    "mistral": {"hidden_size": 50, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 18},
    "phi3": {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 1, "pad_token_id": None},
    "qwen2": {"hidden_size": 70, "num_attention_heads": 7, "num_key_value_heads": 1},
    "qwen3": {"hidden_size": 50, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24},
    "qwen3_moe": {
        "hidden_size": 54,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "num_hidden_layers": 3,
        "mlp_only_layers": [1],
        "num_experts": 11,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 37,
    },
    "lfm2_moe": {
        "hidden_size": 66,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "num_hidden_layers": 3,
        "layer_types": ["conv", "full_attention", "conv"],
        "num_dense_layers": 1,
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 35,
    },
    "qwen3_5_text": {
        "hidden_size": 54,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "head_dim": 24,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 10,
        "linear_value_head_dim": 7,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    },
    "lfm2": {
        "hidden_size": 66,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "block_multiple_of": 5,
        "num_hidden_layers": 3,
        "full_attn_idxs": [1],
    },
    "gemma3_text": {
        "hidden_size": 54,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "head_dim": 24,
        "num_hidden_layers": 3,
        "sliding_window_pattern": 2,
        "sliding_window": 37,
        "query_pre_attn_scalar": 19,
    },
    "gemma4_text": {
        "hidden_size": 54,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 12,
        "global_head_dim": 24,
        "sliding_window": 21,
        "final_logit_softcapping": 3.0,
        "num_hidden_layers": 5,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "layer_types": [f"{kind}_attention" for kind in ("sliding", "full", "sliding", "sliding", "full")],
        "vocab_size_per_layer_input": 263,
        "hidden_size_per_layer_input": 10,
    },
    "gpt2": {"hidden_size": 66, "num_attention_heads": 3, "n_inner": 101},
}
BUFFERS = "layer_scalar", "expert_bias"  # weights that are not parameters
# The multimodal wrappers around those, each with the smallest of towers.
TOWER = {"hidden_size": 32, "intermediate_size": 32}
WRAPPERS = {
    "qwen3_5": {
        "vision_config": TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 54},
        "tie_word_embeddings": True,
    },
    "gemma3": {
        "vision_config": TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "vision_config": TOWER
        | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
        | {"position_embedding_size": 64},
    },
}


def save_tokenizer(folder):
    """One token for each byte, then <|im_start|> (256) and <|im_end|> (257)."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=TEMPLATE
    ).save_pretrained(folder)


def save_tiny(folder, family="llama", dtype=torch.float32, shard_size="1GB", **settings):
    """Returns the transformers model in f32, with exactly the values that were saved."""
    common = {
        "vocab_size": 263,
        "intermediate_size": 101,
        "num_hidden_layers": 2,
        "max_position_embeddings": 1024,
        "bos_token_id": None,
        "eos_token_id": 257,
    }
    loader = transformers.AutoModelForCausalLM
    if family in WRAPPERS:
        loader = transformers.AutoModelForImageTextToText
        text = common | SHAPES[f"{family}_text"] | settings
        config = transformers.AutoConfig.for_model(family, text_config=text, **WRAPPERS[family])
    else:
        if family == "gpt2":
            del common["intermediate_size"]
        config = transformers.AutoConfig.for_model(family, **common | SHAPES[family] | settings)
    torch.manual_seed(0)
    model = loader.from_config(config)
    buffers = [(name, value) for name, value in model.named_buffers() if name.endswith(BUFFERS)]
    with torch.no_grad():
        for name, parameter in [*model.named_parameters(), *buffers]:
            if any(part in name for part in ("norm", "ln_", "layer_scalar")):
                parameter.uniform_(0.5, 1.5)
                # Keep attention as soft as a trained model's, or even PyTorch's f32 is not good to 2e-5.
                if family.startswith("gemma3"):
                    parameter -= 1
                elif family.startswith("gemma4") and "q_norm" in name:
                    parameter /= len(parameter) ** 0.5
            else:
                parameter.normal_(0, 0.3 if name.endswith(("bias", "A_log")) else 0.15)
    model.generation_config.do_sample = False  # or the app would use the family's published settings
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    save_tokenizer(folder)
    # The default kernel for experts refuses odd widths.
    return loader.from_pretrained(folder, dtype=torch.float32, experts_implementation="eager").eval()


def save_lora(folder, base, seed=0):
    """An adapter of every projection. Returns its folder, its bytes on a device, and the merged model."""
    merged, random, factors = copy.deepcopy(base), np.random.default_rng(seed), {}
    for name, module in merged.named_modules():
        if name.endswith("_proj"):
            a, b = (
                random.normal(0, 0.1, shape).astype(np.float32)
                for shape in ((4, module.in_features), (module.out_features, 4))
            )
            factors[name] = a, b
            module.weight.detach().numpy()[:] += 2 * b @ a
    adapter = LoraAdapter(factors, rank=4, alpha=8)
    folder.mkdir(exist_ok=True)
    for name, data in adapter.files().items():
        (folder / name).write_bytes(data)
    nbytes = sum(4 * len(each) * F32.row_words(each.shape[1]) for each in adapter.arrays.values())
    return folder, nbytes, merged
