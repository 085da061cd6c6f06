"""Full-size checkpoints with random weights, and the logits that PyTorch gets from them."""

import shutil
from pathlib import Path

import numpy as np
import torch
import transformers

QWEN3 = {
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
    # To try the benchmark out without a GPU
    "toy": QWEN3 | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1},
}


def make(shape: str, folder: Path, tokenizer: Path) -> None:
    """Each 32 weights take 16 evenly spaced values, both extremes among them.

    Their step is 17 times a power of two, as 255 is 17 times 15. So neither q4 nor q8 loses anything,
    and every dtype can be held to the same logits and the same tolerance.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**SHAPES[shape]))
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.copy_(torch.empty_like(parameter).uniform_(0.5, 1.5).bfloat16())
                continue
            codes = torch.randint(0, 16, (parameter.numel() // 32, 32))
            codes[:, 0] = codes[:, 0] % 2 * 15
            codes[:, 1] = 15 - codes[:, 0]
            parameter.copy_((codes.view_as(parameter) - 7.5) * 17 / 4096)
        ids = torch.randint(0, 150_000, (1, 600))
        logits = model(ids).logits[0, :, ::97]
    model.bfloat16().save_pretrained(folder)
    shutil.copytree(tokenizer, folder, dirs_exist_ok=True)
    np.savez(folder / "reference.npz", ids=ids[0].cpu(), logits=logits.cpu())
    del model
    torch.cuda.empty_cache()
