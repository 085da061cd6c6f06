"""Loading is strict, and says what is wrong."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import jird
from checkpoints import save_tiny
from jird import host

K_PROJ = "model.layers.1.self_attn.k_proj.weight"


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny[0], tmp_path / "a model")


def edit_json(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def edit_tensors(folder, changes):
    tensors = load_file(folder / "model.safetensors") | changes
    (folder / "model.safetensors").unlink()
    save_file(
        {name: tensor for name, tensor in tensors.items() if tensor is not None}, folder / "model.safetensors"
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({K_PROJ: None}, f"no tensor {K_PROJ}"),
        ({K_PROJ: torch.zeros(72, 24)}, rf"{K_PROJ} has shape \[72, 24\].*\[24, 72\]"),
        ({K_PROJ: torch.zeros(24, 72, dtype=torch.int8)}, f"{K_PROJ} is stored as I8"),
        ({"model.layers.0.self_attn.q_proj.bias": torch.zeros(72)}, "q_proj.bias"),
    ],
)
async def test_a_wrong_tensor_is_named(folder, changes, message):
    edit_tensors(folder, changes)
    with pytest.raises(jird.JirdError, match=message):
        await jird.load(folder, device="cpu")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"model_type": None}, "model_type"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, "dynamic"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_parameters": {"mrope_section": [2, 2, 2]}}, "mrope_section"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 2}, "sliding_attention"),
        ({"hidden_size": "72"}, "hidden_size"),
        ({"vocab_size": None}, "vocab_size"),
        ({"num_key_value_heads": 4}, "num_key_value_heads"),
        ({"num_hidden_layers": 1000}, "model.layers.2"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number from 1 to 1024"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
    ],
)
async def test_a_wrong_setting_is_named(folder, settings, named):
    edit_json(folder / "config.json", **settings)
    with pytest.raises(jird.JirdError, match=named):
        await jird.load(folder, device="cpu")


async def test_a_head_that_differs_from_a_tied_embedding_is_used(folder):
    torch.manual_seed(0)
    edit_tensors(folder, {"lm_head.weight": torch.randn(263, 72)})
    want = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([[5, 6]])).logits[0].detach()
    assert torch.allclose(
        torch.tensor(await (await jird.load(folder, device="cpu")).logits([5, 6])), want, atol=1e-4
    )


async def test_a_way_of_generating_that_is_not_implemented_is_a_notice(folder):
    edit_json(folder / "generation_config.json", no_repeat_ngram_size=3, num_beams=1)
    (notice,) = (await jird.load(folder, device="cpu")).info.notices
    assert notice.endswith(": no_repeat_ngram_size.")


async def test_a_setting_that_means_nothing_is_a_notice(folder):
    edit_json(folder / "config.json", trained_by="someone")
    assert "trained_by" in (await jird.load(folder, device="cpu")).info.notices[0]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", lambda data: data[:-9], "config.json .* not valid JSON"),
        ("config.json", lambda data: b"[" * 100_000, "config.json .* not valid JSON"),
        ("generation_config.json", lambda data: b'{"top_p": 7}', "generation_config.json: top_p"),
        ("tokenizer.json", None, "no tokenizer.json"),
        ("model.safetensors", None, "no model.safetensors"),
        ("model.safetensors", lambda data: data[:-5], "model.safetensors .* cut short"),
        ("model.safetensors", lambda data: b"", "model.safetensors .* cut short"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "Git LFS pointer"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_a_damaged_file_is_named(folder, file, damage, message, device):
    path = folder / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(jird.JirdError, match=message):
        await jird.load(folder, device=device)


async def test_files_as_an_editor_saves_them(tiny, folder):
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    messages = [{"role": "user", "content": "Hi"}]
    clean, saved = [
        await (await jird.load(f, device="cpu")).chat(messages, max_tokens=8) for f in (tiny[0], folder)
    ]
    assert (saved.token_ids, saved.usage.prompt_tokens) == (clean.token_ids, clean.usage.prompt_tokens)


async def test_shards(tmp_path):
    save_tiny(tmp_path, shard_size="40KB")
    shard = sorted(tmp_path.glob("model-*"))[1]
    shard.unlink()
    with pytest.raises(jird.SourceError, match=shard.name):
        await jird.load(tmp_path, device="cpu")
    edit_json(tmp_path / "model.safetensors.index.json", weight_map={"x": "../model.safetensors"})
    with pytest.raises(jird.CheckpointError, match="not the name of a file beside it"):
        await jird.load(tmp_path, device="cpu")


async def test_a_source_may_name_the_weights_file(folder):
    renamed = (folder / "model.safetensors").rename(folder / "other.safetensors")
    assert (await jird.load(str(renamed), device="cpu")).info.family == "llama"


@pytest.mark.parametrize(
    "arguments",
    [
        {"dtype": "q3"},
        {"device": "cuda"},
        {"context": 0},
        {"context": 1025},
        {"adapter": 3},
        {"on_progress": 1},
    ],
)
async def test_a_bad_argument_is_named(tiny, arguments):
    with pytest.raises(jird.JirdError, match=next(iter(arguments))):
        await jird.load(tiny[0], **arguments)


@pytest.mark.parametrize("source", ["", None, "./no/such/folder", "http://[bad"])
async def test_a_bad_source(source):
    with pytest.raises(jird.JirdError, match=r"Hub id|URL"):
        await jird.load(source)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_a_weight_that_is_not_a_number_gives_no_tokens(folder, device):
    name = "model.layers.0.mlp.up_proj.weight"
    weight = load_file(folder / "model.safetensors")[name].clone()
    weight[3, 5] = torch.nan
    edit_tensors(folder, {name: weight})
    with pytest.raises(jird.DeviceError, match="not finite"):
        await (await jird.load(folder, device=device)).complete("Hi")


async def test_progress_counts_the_bytes_in_use(folder, monkeypatch):
    monkeypatch.setattr("jird.weights.pieces.PIECE_BYTES", 50_000)
    used = sum(tensor.nbytes for tensor in load_file(folder / "model.safetensors").values())
    table = load_file(folder / "model.safetensors")["model.embed_tokens.weight"]
    edit_tensors(folder, {"lm_head.weight": table.clone()})
    seen = []
    await jird.load(folder, on_progress=seen.append)
    first, *weights, last = seen
    assert (first.phase, last.phase, {(p.phase, p.total) for p in weights}) == (
        "files",
        "compile",
        {("weights", used)},
    )
    loaded = [p.loaded for p in weights]
    assert loaded == sorted(set(loaded)) and len(loaded) > 5 and (loaded[0], loaded[-1]) == (0, used)


async def test_without_webgpu(tiny, monkeypatch):
    async def no_gpu():
        return None

    monkeypatch.setattr(host, "open_gpu", no_gpu)
    info = (await jird.load(tiny[0])).info
    assert info.device == "cpu" and "NumPy" in info.notices[0]
    with pytest.raises(jird.DeviceError, match="WebGPU is not available"):
        await jird.load(tiny[0], device="gpu")
    monkeypatch.setattr(host, "memory_limit", lambda on_gpu: 100_000)
    with pytest.raises(jird.DeviceError, match="On the CPU this model needs"):
        await jird.load(tiny[0])


async def test_dtype_and_context_follow_the_memory(tiny, monkeypatch):
    roomy = await jird.estimate(tiny[0])
    assert (roomy.dtype, roomy.context) == ("q8", 1024)
    monkeypatch.setattr(host, "memory_budget", lambda on_gpu: roomy.memory_bytes - 1)
    tight = await jird.estimate(tiny[0])
    assert (tight.dtype, tight.context) == ("q4", 1024)
    monkeypatch.setattr(host, "memory_budget", lambda on_gpu: tight.memory_bytes - 100 * 2 * 2 * 24 * 2)
    assert (await jird.load(tiny[0])).info.context == 1024 - 100
