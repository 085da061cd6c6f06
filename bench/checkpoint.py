"""Full-size checkpoints with random weights, and the logits that PyTorch gets from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers

QWEN3 = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    "tie_word_embeddings": True,
    "bos_token_id": 151643,
    "eos_token_id": 151645,
}
SHAPES = {
    "qwen3-0.6b": QWEN3 | {"hidden_size": 1024, "intermediate_size": 3072},
    "qwen3-1.7b": QWEN3 | {"hidden_size": 2048, "intermediate_size": 6144},
    # A token reads as many weights as in qwen3-0.6b.
    "qwen3-moe": QWEN3
    | {"model_type": "qwen3_moe", "hidden_size": 1024, "moe_intermediate_size": 384, "norm_topk_prob": True}
    | {"num_experts": 32, "num_experts_per_tok": 8},
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "tie_word_embeddings": True,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
    "lfm2-350m": {
        "model_type": "lfm2",
        "hidden_size": 1024,
        "intermediate_size": 6656,
        "num_hidden_layers": 16,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "full_attn_idxs": [2, 5, 8, 10, 12, 14],
    },
    "gemma3-1b": {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "sliding_window": 512,
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_hidden_layers": 26,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
    },
    "gemma4-e2b": {
        "model_type": "gemma4_text",
        "final_logit_softcapping": 30.0,
        "use_double_wide_mlp": True,
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "num_hidden_layers": 35,
        "num_key_value_heads": 1,
        "num_kv_shared_layers": 20,
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
    },
    # To try the benchmark out without a GPU
    "toy": QWEN3 | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1},
}


def make(shape: str, folder: Path, tokenizer: Path) -> None:
    """Each 32 weights take 16 evenly spaced values, both extremes among them.

    Their step is 17 times a power of two, as 255 is 17 times 15. So neither q4 nor q8 loses anything,
    and every dtype can be held to the same logits and the same tolerance.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.AutoConfig.for_model(**SHAPES[shape])
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.copy_(_vector(config.model_type, name, parameter).bfloat16())
                continue
            codes = torch.randint(0, 16, (parameter.numel() // 32, 32))
            codes[:, 0] = codes[:, 0] % 2 * 15
            codes[:, 1] = 15 - codes[:, 0]
            parameter.copy_((codes.view_as(parameter) - 7.5) * 17 / 4096)
        ids = torch.randint(0, config.vocab_size, (1, 1100 if shape.startswith("gemma") else 600))
        logits = model(ids).logits[0, :, ::97]
    model.bfloat16().save_pretrained(folder)
    shutil.copytree(tokenizer, folder, dirs_exist_ok=True)
    _trim(folder / "tokenizer.json", config.vocab_size)
    np.savez(folder / "reference.npz", ids=ids[0].cpu(), logits=logits.cpu())
    del model
    torch.cuda.empty_cache()


def _vector(family: str, name: str, initial: torch.Tensor) -> torch.Tensor:
    """Gains lie about 1, whether or not the family adds that. A recurrent head forgets slowly or fast."""
    if name.endswith("A_log"):
        return torch.empty_like(initial).uniform_(-6, 0)
    values = initial + torch.empty_like(initial).uniform_(-0.5, 0.5)
    # Gemma 4 leaves it to these to scale its scores.
    return values / len(values) ** 0.5 if family == "gemma4_text" and "q_norm" in name else values


def _trim(file: Path, size: int) -> None:
    """One tokenizer serves every shape, less the tokens for which the model has no row."""
    settings = json.loads(file.read_bytes())
    model = settings["model"]
    model["vocab"] = {token: index for token, index in model["vocab"].items() if index < size}
    model["merges"] = [pair for pair in model["merges"] if {*pair, "".join(pair)} <= model["vocab"].keys()]
    settings["added_tokens"] = [token for token in settings["added_tokens"] if token["id"] < size]
    file.write_text(json.dumps(settings))
