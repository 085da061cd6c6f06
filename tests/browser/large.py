"""Checkpoints of a real size, written without ever holding one."""

import json
import os

import torch
import transformers

QWEN3_0_6B = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
}


def save_large(folder, shape, hollow=False):
    """Qwen3 in bf16, with its 151,936 tokens. Hollow weights are a hole in the file, and take no room."""
    config = transformers.Qwen3Config(head_dim=128, tie_word_embeddings=True, **shape)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.Qwen3ForCausalLM(config)
    header, size = {}, 0
    for name, tensor in model.named_parameters():
        offsets = [size, size := size + 2 * tensor.numel()]
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    text = json.dumps(header).encode()
    noise = (0.02 * torch.randn(1_000_003)).bfloat16().view(torch.uint8).numpy().tobytes()
    path = folder / "model.safetensors"
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _ in range(0, 0 if hollow else size, len(noise)):
            file.write(noise)
    os.truncate(path, 8 + len(text) + size)
    return size
