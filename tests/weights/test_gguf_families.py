"""A tiny GGUF file of each family, against transformers. llama.cpp vouches for the files themselves."""

import numpy as np
import pytest

import jird
import oracles
from checkpoints import LLAMA3_ROPE, YARN
from gguf_files import LINEAR_ROPE, tiny_gguf
from repacking import IDS, check_logits, error

# llama.cpp needs heads of whole blocks, and takes some patterns of layers for granted.
SIZES = {"hidden_size": 128, "num_attention_heads": 4}
COMMON = SIZES | {"num_key_value_heads": 2, "head_dim": 32, "intermediate_size": 96}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + pair / 10 for pair in range(12)],
    "long_factor": [1.0 + pair for pair in range(12)],
}
QWEN35 = COMMON | {"family": "qwen3_5_text", "linear_key_head_dim": 16, "linear_value_head_dim": 16}
GEMMA3_ROPES = {
    "full_attention": LINEAR_ROPE,
    "sliding_attention": {"rope_type": "default", "rope_theta": 90.0},
}
GEMMA4 = COMMON | {"family": "gemma4_text", "global_head_dim": 64, "hidden_size_per_layer_input": 32}
LOCAL_AND_GLOBAL = ["sliding_attention", "full_attention"]
EXPERTS = COMMON | {"moe_intermediate_size": 64}
FAMILIES = {
    "qwen3.5": QWEN35,
    "gemma3": COMMON
    | {"family": "gemma3_text", "query_pre_attn_scalar": 32, "rope_parameters": GEMMA3_ROPES}
    | {"num_hidden_layers": 7, "sliding_window_pattern": 6, "sliding_window": 13},
    "gemma4": GEMMA4 | {"sliding_window": 13, "layer_types": ["sliding_attention", *LOCAL_AND_GLOBAL * 2]},
    "lfm2": COMMON | {"family": "lfm2", "block_multiple_of": 32},
    "lfm2-moe": EXPERTS | {"family": "lfm2_moe"},
    "qwen3-moe": EXPERTS | {"family": "qwen3_moe", "mlp_only_layers": [], "norm_topk_prob": True},
    "phi3": COMMON
    | {"family": "phi3", "rope_parameters": LONGROPE, "original_max_position_embeddings": 1024},
    "smollm3": COMMON | {"family": "smollm3", "num_hidden_layers": 5, "no_rope_layer_interval": 4},
    "gpt2": SIZES | {"family": "gpt2", "n_inner": 96},
    "yarn": COMMON | {"family": "qwen3", "rope_parameters": YARN},
}
MORE = {
    "llama3": COMMON | {"rope_parameters": LLAMA3_ROPE},
    "mistral": COMMON | {"family": "mistral", "sliding_window": None},
    "qwen2": COMMON | {"family": "qwen2"},
    "qwen3.5 with a key for each head": QWEN35 | {"linear_num_value_heads": 2},
    "gemma4 with values from keys": GEMMA4
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0},
    "phi3 with a long context": FAMILIES["phi3"] | {"original_max_position_embeddings": 8},
}
FULL = [pytest.param(name, marks=pytest.mark.full) for name in MORE]


def tiny(folder, name, kind="Q8_0", edit=None):
    return tiny_gguf(folder / "tiny.gguf", {"": kind}, edit, wide=False, **(FAMILIES | MORE)[name])


@pytest.mark.parametrize("name", [*FAMILIES, *FULL[:-1]])
async def test_logits_on_numpy(tmp_path, name):
    await check_logits(tiny(tmp_path, name), "cpu", "q8")


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen3.5", "gemma3", "gemma4", "qwen3-moe"])
async def test_the_packing_kernels_undo_the_converters_changes(tmp_path, name):
    await check_logits(tiny(tmp_path, name), "gpu", "q8")


@pytest.mark.full
@pytest.mark.parametrize("name", FAMILIES | MORE)
async def test_llama_cpp_gives_the_same_logits(tmp_path, name):
    path, text = tiny(tmp_path, name, "F32").source, "Far enough for slow waves to turn. " * 4
    model = await jird.load(path, dtype="f32", device="cpu", context=256)
    got = (await model.logits(model.tokenizer.encode(text)))[-1]
    saving = ["--save-logits", "--logits-output-dir", tmp_path]
    oracles.llama_cpp("llama-debug", "-m", path, "-p", text, "-c", "256", "-t", "1", *saving)
    assert error(got, np.fromfile(tmp_path / "llamacpp-tiny.bin", np.float32)) < 5e-3  # its KV cache is f16


async def test_layers_that_predict_further_tokens_are_left_out(tmp_path):
    def add_layer(writer):
        writer.add_block_count(4)
        writer.add_nextn_predict_layers(1)
        for name in ("nextn.eh_proj", "attn_q"):
            writer.add_tensor(f"blk.3.{name}.weight", np.ones((2, 2), np.float32))

    want = tiny(tmp_path, "qwen3.5").logits()
    model = await jird.load(tiny(tmp_path, "qwen3.5", edit=add_layer), device="cpu")
    assert error(await model.logits(IDS), want) < 2e-5
