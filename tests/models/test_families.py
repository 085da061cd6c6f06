"""Tiny random checkpoints of each family against transformers."""

import copy
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

import jird
from checkpoints import LLAMA3_ROPE, LONGROPE, YARN, save_tiny
from gptq_files import edit_config
from jird.compiler import Shard, Tuning
from prose import english

VARIANTS = {
    "llama": {},
    "llama3": {"rope_parameters": LLAMA3_ROPE, "dtype": torch.bfloat16, "shard_size": "40KB"},
    "llama-biased": {
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
        "head_dim": 20,
        "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 700.0},
    },
    "smollm3": {"family": "smollm3", "rope_parameters": YARN},
    "mistral": {"family": "mistral", "sliding_window": 37, "dtype": torch.bfloat16},
    "phi3": {"family": "phi3", "sliding_window": 37, "num_key_value_heads": 3},
    "qwen2": {"family": "qwen2", "dtype": torch.float16},
    "qwen3": {"family": "qwen3", "dtype": torch.bfloat16, "shard_size": "40KB", "rms_norm_eps": 0.01},
    "qwen3-moe": {
        "family": "qwen3_moe",
        "norm_topk_prob": True,
        "dtype": torch.bfloat16,
        "shard_size": "90KB",
    },
    "lfm2-moe": {"family": "lfm2_moe", "routed_scaling_factor": 1.5},
    "qwen3.5": {"family": "qwen3_5", "dtype": torch.bfloat16},
    "qwen3.5-text": {
        "family": "qwen3_5_text",
        "attention_bias": True,
        "linear_conv_kernel_dim": 2,
        "head_dim": 20,
        "num_attention_heads": 5,
        "num_key_value_heads": 5,
        "linear_num_key_heads": 6,
    },
    "lfm2": {"family": "lfm2", "dtype": torch.bfloat16},
    "lfm2-biased": {"family": "lfm2", "conv_bias": True, "block_auto_adjust_ff_dim": False},
    "gemma3": {
        "family": "gemma3",
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        },
    },
    "gemma3-text": {"family": "gemma3_text", "dtype": torch.bfloat16, "final_logit_softcapping": 2.0},
    "gemma4": {"family": "gemma4", "dtype": torch.bfloat16, "shard_size": "90KB"},
    "gemma4-text": {
        "family": "gemma4_text",
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
        "num_kv_shared_layers": 0,
        "tie_word_embeddings": False,
    },
    "gpt2": {"family": "gpt2"},
}
IDS = np.random.default_rng(0).integers(0, 263, 141).tolist()


def slow(value):
    """A software adapter takes many seconds to compile the kernels of each new shape."""
    return pytest.param(value, marks=pytest.mark.full)


@pytest.fixture(scope="module", params=VARIANTS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, save_tiny(folder, **VARIANTS[request.param])


def logits_of(reference, ids=IDS):
    with torch.no_grad():
        return reference(torch.tensor([ids])).logits[0].numpy()


def error(got, want):
    assert got.dtype == np.float32 and got.shape == want.shape
    return np.abs(got - want).max() / np.abs(want).max()


async def agrees(folder, reference, device):
    model = await jird.load(folder, dtype="f32", device=device)
    assert model.info.notices == ()
    want = logits_of(reference)
    assert error(await model.logits(IDS), want) < 2e-5
    assert error(await model._decoder.logits(IDS, chunk=1), want) < 2e-5, "cached decode"
    for text in "Hi", "a longer prompt, " * 35:  # the short chunk, and more than one long chunk
        prompt = model.tokenizer.encode(text)
        greedy = reference.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
        assert (await model.complete(text, max_tokens=12)).token_ids == greedy[0, len(prompt) :].tolist()
    model.close()


@pytest.mark.parametrize("device", ["cpu", slow("gpu")])
async def test_f32(saved, device):
    await agrees(*saved, device)


@pytest.mark.parametrize(
    "saved", [name if name == "llama3" else slow(name) for name in VARIANTS], indirect=True
)
async def test_f32_with_the_kernels_of_a_real_gpu(saved, gpu_kernels):
    await agrees(*saved, "gpu")


@pytest.mark.parametrize(
    "saved",
    [
        "qwen2",
        "qwen3",
        "qwen3.5-text",
        "lfm2",
        "gemma3-text",
        "gemma4",
        "gpt2",
        *map(slow, ["smollm3", "phi3", "qwen3-moe", "lfm2-moe"]),
    ],
    indirect=True,
)
async def test_a_short_reply_with_the_kernels_of_a_real_gpu(saved, short_gpu_kernels):
    """The prompt takes several chunks and outgrows the windows, and the reply takes steps of one token."""
    with closing(await jird.load(saved[0], dtype="f32", device="gpu", context=64)) as model:
        prompt = model.tokenizer.encode(text := "A prompt that is longer than any window.")
        reply = await model.complete(text, max_tokens=4, logprobs=0)
    logits = torch.tensor(logits_of(saved[1], prompt + reply.token_ids[:-1])[len(prompt) - 1 :])
    wanted = logits.log_softmax(-1).max(-1)
    assert reply.token_ids == wanted.indices.tolist()
    assert [each.logprob for each in reply.logprobs] == pytest.approx(wanted.values.tolist(), abs=1e-4)


@pytest.mark.full
async def test_f16(saved, gpu_kernels):
    """transformers gets the rounded matrices too: rounding alone moves a random Qwen3.5's logits by 0.9%."""
    model, rounded = await jird.load(saved[0], dtype="f16"), copy.deepcopy(saved[1])
    for matrix in (each for each in rounded.state_dict().values() if each.ndim == 2):
        matrix.copy_(matrix.half())
    want = logits_of(rounded)
    assert error(await model.logits(IDS), want) < 5e-3
    assert error(await model._decoder.logits(IDS, chunk=1), want) < 5e-3


@pytest.mark.parametrize("dtype", [slow("q8"), "q4"])
@pytest.mark.slow
async def test_quantised_models_are_their_dequantised_weights(tmp_path, dtype, monkeypatch):
    """transformers gets the values that the GPU holds, so only the f16 cache is left to differ."""
    monkeypatch.setattr(Tuning, "of", lambda adapter: Tuning(binding_bytes=13_600))  # 141 keys
    reference = save_tiny(tmp_path, "qwen3", tie_word_embeddings=True)
    original = logits_of(reference)
    model = await jird.load(tmp_path, dtype=dtype)
    backend, parameters = model._decoder.backend, reference.state_dict()
    shards = [each for each in backend.linker.buffers if isinstance(each, Shard) and not each.fused.is_vector]
    assert any(shard.first for shard in shards)
    for shard in shards:
        words = await backend.gpu.read(backend.linker.buffer(shard), 0, shard.nbytes, np.uint32)
        values = shard.fused.format.unpack(words.reshape(shard.rows, -1), shard.fused.width)
        for weight, places in shard.fused.places():
            for row, place in enumerate(places):
                if 0 <= place - shard.first < shard.rows:
                    parameters[weight.name][row] = torch.tensor(values[place - shard.first])
    want = logits_of(reference)

    assert error(await model.logits(IDS), want) < 5e-3
    assert error(await model._decoder.logits(IDS, chunk=1), want) < 5e-3
    assert np.corrcoef(want.ravel(), original.ravel())[0, 1] > {"q8": 0.999, "q4": 0.9}[dtype]
    on_cpu = await jird.load(tmp_path, dtype=dtype, device="cpu")
    assert np.corrcoef(want.ravel(), (await on_cpu.logits(IDS)).ravel())[0, 1] > 0.999


async def test_a_config_in_the_layout_of_transformers_4(tmp_path):
    reference = save_tiny(tmp_path, rope_parameters=LLAMA3_ROPE)
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    del config["head_dim"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = await jird.load(tmp_path, device="cpu")
    assert error(await model.logits(IDS), logits_of(reference)) < 2e-5


@pytest.mark.parametrize("device", ["cpu", slow("gpu")])
async def test_longrope_takes_its_factors_from_the_context(tmp_path, device):
    settings = {"rope_parameters": LONGROPE, "original_max_position_embeddings": 100}
    reference = save_tiny(tmp_path, "phi3", tie_word_embeddings=True, **settings)
    for context, ids in (100, IDS[:100]), (101, IDS[:101]), (len(IDS), IDS), (None, IDS[:100]):
        with closing(await jird.load(tmp_path, "f32", context, device)) as model:
            assert model.info.notices == ()
            assert error(await model.logits(ids), logits_of(reference, ids)) < 2e-5
            assert error(await model._decoder.logits(ids, chunk=1), logits_of(reference, ids)) < 2e-5


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"beta_fast": 8, "beta_slow": 2, "truncate": False, "attention_factor": 0.9},
        {"mscale": 0.7, "mscale_all_dim": 1.0},
    ],
)
async def test_yarn_added_by_hand_extends_the_context(tmp_path, more):
    save_tiny(tmp_path, "qwen3", max_position_embeddings=300)
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256} | more
    edit_config(tmp_path, rope_parameters=None, rope_theta=300.0, rope_scaling=scaling)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).eval()
    model = await jird.load(tmp_path, device="cpu")
    assert model.info.context == 1024
    assert error(await model.logits(IDS * 3), logits_of(reference, IDS * 3)) < 2e-5


@pytest.mark.parametrize(
    "settings",
    [{"sliding_window": None}, {"sliding_window": 9, "layer_types": ["full_attention", "sliding_attention"]}],
)
async def test_mistral_with_layers_that_have_no_window(tmp_path, settings):
    save_tiny(tmp_path, "mistral")
    edit_config(tmp_path, **settings)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).eval()
    model = await jird.load(tmp_path, device="cpu")
    assert error(await model.logits(IDS), logits_of(reference)) < 2e-5


@pytest.mark.parametrize("device", ["cpu", slow("gpu")])
@pytest.mark.parametrize("dtype", ["f16", "q8"])
async def test_transposed_matrices_are_packed_by_their_rows(tmp_path, device, dtype):
    """GPT-2's are, and MLX's copy of it has them the usual way round."""
    reference = save_tiny(tmp_path / "a", "gpt2", torch.float16)
    tensors = {
        name.replace("transformer", "model"): value.T.contiguous()
        if ".c_" in name and value.ndim == 2
        else value
        for name, value in load_file(tmp_path / "a/model.safetensors").items()
    }
    save_file(tensors, shutil.copytree(tmp_path / "a", tmp_path / "b") / "model.safetensors")
    a, b = [await (await jird.load(tmp_path / x, dtype, device=device)).logits(IDS) for x in "ab"]
    assert np.array_equal(a, b)
    assert np.corrcoef(a.ravel(), logits_of(reference).ravel())[0, 1] > 0.999


async def test_gemma_4_as_it_was_first_published(tmp_path):
    """With one width for all full layers, and keys and values for layers that never use them."""
    reference = save_tiny(tmp_path, "gemma4")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["text_config"]["per_layer_config"]
    config["text_config"]["global_head_dim"] = 24
    (tmp_path / "config.json").write_text(json.dumps(config))
    tensors = load_file(tmp_path / "model.safetensors")
    for part in "k_proj", "v_proj", "k_norm":
        name = "model.language_model.layers.{}.self_attn." + part + ".weight"
        tensors[name.format(4)] = tensors[name.format(1)].clone()
    save_file(tensors, tmp_path / "model.safetensors")
    model = await jird.load(tmp_path, device="cpu")
    assert error(await model.logits(IDS), logits_of(reference)) < 2e-5


async def test_a_wrapper_without_a_head_is_tied_if_its_text_model_is(tmp_path):
    reference = save_tiny(tmp_path, "qwen3_5", layer_types=["full_attention"] * 3, tie_word_embeddings=True)
    file = tmp_path / "config.json"
    config = json.loads(file.read_text()) | {"tie_word_embeddings": False}
    file.write_text(json.dumps(config))
    model = await jird.load(tmp_path, device="cpu")
    assert model.info.notices == ()
    assert error(await model.logits(IDS), logits_of(reference)) < 2e-5

    config["text_config"]["tie_word_embeddings"] = False
    file.write_text(json.dumps(config))
    with pytest.raises(jird.CheckpointError, match="no tensor lm_head"):
        await jird.load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("gemma4_text", {"enable_moe_block": True}, "enable_moe_block"),
        ("gemma4_text", {"num_kv_shared_layers": 4}, "num_kv_shared_layers"),
        ("gemma4_text", {"per_layer_config": {"1": {"head_dim": 24}}}, "per_layer_config"),
        ("gemma4_text", {"vocab_size_per_layer_input": 9}, "vocab_size_per_layer_input"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"layer_types": ["full_attention"]}, "layer_types must be a list of 3"),
        ("qwen3_5_text", {"layer_types": ["mamba"] * 3}, "layer_types to 'mamba'"),
        ("qwen3_5_text", {"linear_num_key_heads": 4}, "linear_num_key_heads"),
        ("qwen3_5_text", {"model_type": "qwen3_5_moe_text"}, "qwen3_5_moe_text"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "no_rope_layers must be a list of 3"),
        ("phi3", {"rope_scaling": LONGROPE | {"long_factor": [1.0]}}, "long_factor must be 9 positive"),
        ("lfm2", {"conv_L_cache": 10**6}, "conv_L_cache"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ],
)
async def test_a_setting_of_one_family_is_named(tmp_path, family, settings, named):
    save_tiny(tmp_path, family)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    with pytest.raises(jird.JirdError, match=named):
        await jird.load(tmp_path, device="cpu")


@pytest.mark.full
@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_real_gpt2(device):
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    folder = snapshot_download("openai-community/gpt2", allow_patterns=files)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    model = await jird.load(folder, dtype="f32", device=device)
    assert model.info.notices == ()
    text = english()[:150]
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
    found = error(await model.logits(ids), logits_of(reference, ids))
    print(f"GPT-2 on the {device}: relative error {found:.2g}")
    assert found < 2e-5
    greedy = reference.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False)
    assert (await model.complete(text, max_tokens=12)).token_ids == greedy[0, len(ids) :].tolist()


@pytest.mark.parametrize("family", ["lfm2", "gemma3_text", "gpt2"])
async def test_a_stored_head_is_used_where_a_family_is_tied_by_default(tmp_path, family):
    reference = save_tiny(tmp_path, family, tie_word_embeddings=False)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["tie_word_embeddings"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = await jird.load(tmp_path, device="cpu")
    assert error(await model.logits(IDS), logits_of(reference)) < 2e-5
