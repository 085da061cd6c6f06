"""Image prompts against transformers, from the file to the logits and the reply."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import jird
from checkpoints import save_tiny
from jird import host
from jird.runtime.decoder import Decoder
from jird.vision.encoder import VisionEncoder
from memory_store import MemoryStore
from servers import Server
from vision_files import VisionCheckpoint, asking, part, picture, saved, turned

full = pytest.mark.full
PHOTO, ICON = turned(picture(150, 90), 6), saved(picture(20, 45, seed=1, mode="RGBA"))
ONE = [asking(part(PHOTO), "What is it?")]
TWO = [asking("Compare", part(PHOTO), "with", part(ICON))]
GREEDY = {"max_tokens": 6, "temperature": 0}


@pytest.fixture
def prompts(monkeypatch):
    """The prompts that reach a decoder."""
    seen, generate = [], Decoder.generate
    monkeypatch.setattr(
        Decoder, "generate", lambda self, decoding: seen.append(decoding.prompt) or generate(self, decoding)
    )
    return seen


@pytest.fixture
def encoded(monkeypatch):
    """The size of each image that goes through a tower."""
    seen, encode = [], VisionEncoder.encode
    monkeypatch.setattr(
        VisionEncoder, "encode", lambda self, image: seen.append(image.shape[:2]) or encode(self, image)
    )
    return seen


async def assert_matches(model, checkpoint, messages, prompts, **settings):
    reply, want = await model.chat(messages, **GREEDY), checkpoint.logits(messages, **settings)
    got = await model._decoder.logits(prompts[-1])
    np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max(), rtol=0)
    assert reply.token_ids == checkpoint.reply(messages, 6, **settings)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=full)])
async def test_two_images_from_the_file_to_the_logits(checkpoint, prompts, device):
    model = await jird.load(checkpoint.folder, dtype="f32", device=device)
    assert model.info.vision and model.info.notices == ()
    await assert_matches(model, checkpoint, TWO, prompts)


@full
async def test_with_the_kernels_of_a_real_gpu(checkpoint, prompts, gpu_kernels):
    await assert_matches(
        await jird.load(checkpoint.folder, dtype="f32", device="gpu"), checkpoint, TWO, prompts
    )


async def test_the_encoder_alone_with_the_kernels_of_a_real_gpu(checkpoint, prompts, gpu_kernels):
    """The language model runs on NumPy, so only the encoder's kernels are compiled."""
    with closing(await jird.load(checkpoint.folder, dtype="f32", device="cpu")) as model:
        model._image_processor.on_gpu = True
        await assert_matches(model, checkpoint, ONE, prompts)
        assert model._image_processor.encoder.backend.on_gpu


async def test_the_encoder_is_in_the_estimate_and_must_fit_beside_the_model(checkpoint, monkeypatch):
    with closing(await jird.load(checkpoint.folder, device="cpu")) as model:
        both = (await jird.estimate(checkpoint.folder, device="cpu")).memory_bytes
        assert both > model.info.memory_bytes
        monkeypatch.setattr(host, "memory_limit", lambda on_gpu: both - 1)
        with pytest.raises(jird.DeviceError, match=r"vision encoder needs .* is left beside the model"):
            await model.chat(ONE, **GREEDY)
        assert (await model.chat([asking("Hello")], **GREEDY)).token_ids
        monkeypatch.setattr(host, "memory_limit", lambda on_gpu: both)
        assert (await model.chat(ONE, **GREEDY)).token_ids == checkpoint.reply(ONE, 6)


async def test_a_conversation_encodes_and_prefills_each_image_once(checkpoint, encoded):
    model = await jird.load(checkpoint.folder, device="cpu")
    first = await model.chat(ONE, **GREEDY)
    messages = [*ONE, {"role": "assistant", "content": "A cat."}, asking("And", part(ICON), part(ICON))]
    second = await model.chat(messages, **GREEDY)
    assert second.token_ids == checkpoint.reply(messages, 6)
    assert len(encoded) == 2
    assert second.usage.cached_tokens > first.usage.prompt_tokens - 30 > 30

    # Another image of the same size has the same ids, and text alone has its own positions again.
    other = [asking(part(turned(picture(150, 90, seed=2), 6)), "What is it?")]
    assert (await model.chat(other, **GREEDY)).token_ids == checkpoint.reply(other, 6) != first.token_ids
    text, fresh = [asking("What is it? " * 9)], await jird.load(checkpoint.folder, device="cpu")
    assert (await model.chat(text, **GREEDY)).token_ids == (await fresh.chat(text, **GREEDY)).token_ids


async def test_low_detail_is_a_smaller_budget(qwen, prompts):
    messages, size = (
        [asking(part(saved(picture(900, 500)), detail="low"))],
        {"shortest_edge": 64**2, "longest_edge": 512**2},
    )
    await assert_matches(await jird.load(qwen.folder, device="cpu"), qwen, messages, prompts, size=size)


@full
async def test_a_48_megapixel_photo_is_scaled_to_the_budget(qwen, prompts, encoded):
    messages, size = (
        [asking(part(turned(picture(8000, 6000), 8)))],
        {"shortest_edge": 64**2, "longest_edge": 1024**2},
    )
    await assert_matches(await jird.load(qwen.folder, device="cpu"), qwen, messages, prompts, size=size)
    assert encoded == [(1152, 864)]


async def test_the_tower_is_fetched_for_the_first_image_and_kept(checkpoint, monkeypatch):
    store = MemoryStore()
    monkeypatch.setattr(host, "open_stores", lambda: asyncio.sleep(0, [store]))
    file = (checkpoint.folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    tower = [
        entry["data_offsets"] for name, entry in json.loads(file[8:start]).items() if "patch_embed" in name
    ]
    first, last = max(tower, key=lambda span: span[1] - span[0])

    def tower_asked():
        return any(a < start + (first + last) // 2 < b for a, b in server.weights_asked())

    with Server(checkpoint.folder) as server:
        model = await jird.load(server.url, device="cpu")
        await model.chat([asking("Hello")], **GREEDY)
        with pytest.raises(jird.RequestError, match="damaged"):
            await model.chat([asking(part(PHOTO[:300]))])
        assert not tower_asked()
        reports = []
        replies = await asyncio.gather(*(model.chat(ONE, on_progress=reports.append, **GREEDY) for _ in "12"))
        assert tower_asked()
        *weights, compiling = (each for each in reports if each.phase != "prefill")
        assert [each.loaded for each in weights].count(0) == 1 and compiling.phase == "compile"
        assert weights[-1].loaded == weights[-1].total > last - first
        again = await (await jird.load(server.url, device="cpu")).chat(ONE, **GREEDY)
        assert server.requests == []
    assert again.token_ids == replies[0].token_ids == replies[1].token_ids == checkpoint.reply(ONE, 6)
    assert sorted(each.dtype for each in await jird.cached_models()) == ["f32", "f32 vision"]


async def test_closing_a_model_closes_its_tower(qwen):
    model = await jird.load(qwen.folder, device="cpu")
    await model.chat(ONE, **GREEDY)
    model.close()
    assert model._image_processor.encoder.backend.memory == {}
    with pytest.raises(jird.RequestError, match="closed"):
        await model.chat(ONE)


async def test_the_layout_of_mlx_vlm(checkpoint, tmp_path):
    """mlx-vlm has the tower at the top, and a convolution's channels last."""
    folder = shutil.copytree(checkpoint.folder, tmp_path / "mlx")
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "vis" in name:
            name = name.removeprefix("model.").replace("visual", "vision_tower")
        tensors[name] = (tensor.movedim(1, -1) if tensor.ndim == 5 else tensor).clone().contiguous()
    save_file(tensors, folder / "model.safetensors")
    assert (await (await jird.load(folder, device="cpu")).chat(ONE, **GREEDY)).token_ids == checkpoint.reply(
        ONE, 6
    )

    save_file(
        {name: tensor for name, tensor in tensors.items() if "vis" not in name}, folder / "model.safetensors"
    )
    assert not (await jird.load(folder, device="cpu")).info.vision


async def test_gemma_without_clipping(tmp_path, prompts):
    plain = VisionCheckpoint(tmp_path, "gemma4", use_clipped_linears=False, num_key_value_heads=2)
    await assert_matches(await jird.load(tmp_path, device="cpu"), plain, ONE, prompts)


async def test_text_that_spells_the_placeholder_is_no_image(qwen, prompts):
    model = await jird.load(qwen.folder, device="cpu")
    await model.chat(
        [asking("<|image_pad|>", part(ICON)), {"role": "user", "content": "<|image_pad|>"}], **GREEDY
    )
    assert len(prompts[-1].inserts) == 1
    assert model.tokenizer.decode(prompts[-1].ids).count("<\u200b|image_pad|>") == 2


async def test_images_that_do_not_fit_are_refused_before_the_tower_is_loaded(gemma):
    model = await jird.load(gemma.folder, device="cpu", context=100)
    with pytest.raises(jird.ContextError, match=r"context of 100.*low"):
        await model.chat(TWO)
    assert model._image_processor.encoder is None


async def test_a_model_without_vision_says_so(tmp_path):
    save_tiny(tmp_path)
    model = await jird.load(tmp_path, device="cpu")
    with pytest.raises(jird.UnsupportedError, match=r"image_url.*only text"):
        await model.chat(ONE)


async def test_a_gemma_whose_images_attend_both_ways_takes_only_text(gemma, tmp_path):
    file = shutil.copytree(gemma.folder, tmp_path / "copy") / "config.json"
    config = json.loads(file.read_text())
    config["text_config"]["use_bidirectional_attention"] = "vision"
    file.write_text(json.dumps(config))
    model = await jird.load(file.parent, device="cpu")
    assert not model.info.vision
    with pytest.raises(jird.UnsupportedError, match="only text"):
        await model.chat(ONE)


async def test_an_image_in_the_form_of_transformers_is_shown_the_right_one(qwen):
    with pytest.raises(jird.UnsupportedError, match=r"type 'image'.*images such as.*image_url"):
        await (await jird.load(qwen.folder, device="cpu")).chat([asking({"type": "image", "image": PHOTO})])


def test_the_command(qwen, tmp_path):
    (file := tmp_path / "my photo.jpg").write_bytes(PHOTO)
    command = [
        sys.executable,
        "-m",
        "jird",
        "chat",
        qwen.folder,
        "--device=cpu",
        "--max-tokens=6",
        "--temperature=0",
    ]
    want = asyncio.run(asyncio.run(jird.load(qwen.folder, device="cpu")).chat(ONE, **GREEDY))
    for arguments, typed in [
        (["--image", file, "-p", "What is it?"], ""),
        ([], f"/image {file}\nWhat is it?"),
    ]:
        done = subprocess.run([*command, *arguments], input=typed.encode(), capture_output=True, check=True)
        assert (done.stderr + done.stdout).decode().strip() == (want.thinking + want.text).strip() != ""
