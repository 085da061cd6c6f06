"""Tiny random checkpoints, written by transformers as it writes real ones."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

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
# No width is a multiple of a group or a tile, and the vocabulary is larger than the tokenizer's.
SHAPES = {
    "llama": {
        "hidden_size": 72,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
    },
    "qwen2": {"hidden_size": 70, "num_attention_heads": 7, "num_key_value_heads": 1},
    "qwen3": {"hidden_size": 50, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24},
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
    config = transformers.AutoConfig.for_model(family, **common | SHAPES[family] | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.uniform_(0.5, 1.5)
            else:
                parameter.normal_(0, 0.3 if name.endswith("bias") else 0.15)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    save_tokenizer(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
