"""The sizes that the app's catalogue states, against hollow checkpoints of the real configs."""

import asyncio
import json
import math
import os
import random
from contextlib import closing

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import jird
from jird import host
from jird.loader import plan_model
from jird.loading.plan import LoadOptions
from jird.weights.reads import join_reads, request_limit
from jird.weights.sources import open_source
from real_configs import CATALOGUE, CATALOGUE_CONFIGS, settings_of, shapes_of, unquantised

FILES = ["*config.json", "chat_template.*", "model.safetensors", "special_tokens_map.json", "tokenizer.json"]
# Entries with no config at hand: vocabulary, width, MLP width, layers, heads, KV heads and head width.
SHAPES = {"Qwen3 1.7B": (151936, 2048, 6144, 28, 16, 8, 128)}
CHECKED = [name for name, entry in CATALOGUE.items() if entry["checked"]]


def save_hollow(folder, settings):
    """As MLX saves it, with 4-bit matrices and tensors in no order. The weights are a hole in the file."""
    header, size, tensors, shapes = {}, 0, [], shapes_of(settings)
    del shapes["lm_head.weight"]  # All of these tie it.
    for name, whole in shapes.items():
        parts = {name: ("BF16", 2, whole)}
        if len(whole) == 2 and ("language_model" in name or "text_config" not in settings):
            (rows, width), stem = whole, name.removesuffix("weight")
            parts = {name: ("U32", 4, (rows, width // 8))}
            parts |= {stem + part: ("BF16", 2, (rows, width // 64)) for part in ("scales", "biases")}
        tensors += parts.items()
    random.Random(0).shuffle(tensors)
    for name, (dtype, each, shape) in tensors:
        offsets = [size, size := size + each * math.prod(shape)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text, path = json.dumps(header).encode(), folder / "model.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + size)
    settings["quantization"] = {"bits": 4, "group_size": 64}
    (folder / "config.json").write_text(json.dumps(settings))


def planned_sizes(folder):
    """As an entry states them: for a context of 4,096, in whole megabytes."""
    gpu, cpu = (
        asyncio.run(plan_model(open_source(folder), LoadOptions("auto", "auto", 4096, "auto"), on_gpu))[1]
        for on_gpu in (True, False)
    )
    return {
        "dtype": gpu.sizing.dtype,
        "downloadBytes": round(sum(piece.nbytes for piece in gpu.pieces), -6),
        "memoryBytes": round(gpu.sizing.nbytes, -6),
        "withoutGpu": {
            "storageBytes": round(sum(piece.packed_bytes for piece in cpu.pieces), -6),
            "memoryBytes": round(cpu.sizing.nbytes, -6),
        },
    }


@pytest.mark.parametrize("name", CATALOGUE_CONFIGS)
def test_an_entry_states_what_a_load_takes(tmp_path, monkeypatch, name):
    monkeypatch.setattr(host, "memory_limit", lambda on_gpu: None)
    monkeypatch.setattr(
        "jird.loading.sizing._with_tables", lambda chosen, *_: chosen
    )  # only if there is room
    save_hollow(tmp_path, unquantised(settings_of(CATALOGUE_CONFIGS[name])))
    sizes = planned_sizes(tmp_path)
    assert {key: CATALOGUE[name][key] for key in sizes} == sizes


@pytest.mark.full
@pytest.mark.parametrize("name", CHECKED)
def test_a_checked_entry_states_what_a_load_takes(name):
    sizes = planned_sizes(snapshot_download(CATALOGUE[name]["source"], allow_patterns=FILES))
    assert {key: CATALOGUE[name][key] for key in sizes} == sizes


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in CHECKED if "VLM" not in name])  # tests/vision has that one
def test_an_entry_that_is_marked_as_checked_answers_as_transformers_does(name):
    folder = snapshot_download(CATALOGUE[name]["source"], allow_patterns=FILES)
    messages = [{"role": "user", "content": "What is the capital of France?"}]

    async def answer():
        with closing(await jird.load(folder, context=128, device="gpu")) as model:
            return await model.chat(messages, max_tokens=7, temperature=0)

    reply = asyncio.run(answer())
    prompt = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    oracle = AutoModelForCausalLM.from_pretrained(folder).float()
    expected = oracle.generate(**prompt, max_new_tokens=7, do_sample=False)[0, -7:].tolist()
    assert list(reply.token_ids) == expected
    assert "Paris" in reply.text


def test_gemma_4_is_fetched_in_under_600_requests(tmp_path):
    save_hollow(tmp_path, unquantised(settings_of(CATALOGUE_CONFIGS["Gemma 4 E2B"])))
    _, plan, _ = asyncio.run(plan_model(open_source(tmp_path), LoadOptions(), on_gpu=True))
    requests = join_reads(plan.pieces, request_limit(plan.pieces))
    assert sum(len(piece.reads) for piece in plan.pieces) > 5000
    assert len(requests) < 580  # which leaves room for the small files


@pytest.mark.parametrize("name", SHAPES)
def test_an_entry_states_what_follows_from_its_shape(name):
    vocabulary, width, inner, layers, heads, kv_heads, head = SHAPES[name]
    weights = vocabulary * width + layers * width * (3 * inner + 2 * head * (heads + kv_heads))
    packed = weights * 4.5 / 8  # MLX's 4 bits, with a scale and an offset for each 64
    kv_cache = 4096 * layers * 2 * kv_heads * head * 2
    entry = CATALOGUE[name]
    assert [entry["downloadBytes"], entry["memoryBytes"]] == [round(packed, -6), round(packed + kv_cache, -6)]
    in_f32 = round(4 * weights + 2 * kv_cache, -6)
    assert entry["withoutGpu"] == {"storageBytes": round(packed, -6), "memoryBytes": in_f32}


def test_the_sizes_of_every_entry_are_tested():
    assert CATALOGUE.keys() == CATALOGUE_CONFIGS.keys() | SHAPES.keys() | set(CHECKED)
