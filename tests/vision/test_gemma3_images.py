"""Gemma 3's images against transformers. Their tokens attend to each other both ways."""

from contextlib import closing

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import jird
from vision_files import VisionCheckpoint, asking, part, picture, saved

FIRST = [asking(part(saved(picture(90, 150))), "Compare it with", part(saved(picture(20, 45, seed=1))))]
FULL = pytest.mark.full


@pytest.fixture
def tiny(tmp_path):
    return VisionCheckpoint(tmp_path, "gemma3")


async def agrees(model, tiny, messages):
    prompt, want = await model._generator.prompt(messages), tiny.logits(messages)
    assert list(prompt.ids) == tiny.inputs(messages)["input_ids"][0].tolist()
    reply = await model.chat(messages, max_tokens=6, temperature=0)
    assert reply.token_ids == tiny.reply(messages, 6)
    np.testing.assert_allclose(
        await model._decoder.logits(prompt), want, atol=1e-4 * np.abs(want).max(), rtol=0
    )
    return reply


async def test_from_the_file_to_the_logits(tiny, device):
    with closing(await jird.load(tiny.folder, dtype="f32", device=device)) as model:
        assert model.info.vision and model.info.notices == ()
        await agrees(model, tiny, FIRST)
        later = [*FIRST, {"role": "assistant", "content": "Both."}, asking("And", FIRST[0]["content"][0])]
        assert (await agrees(model, tiny, later)).usage.cached_tokens > 50
        with pytest.raises(jird.RequestError, match="both ways"):
            await model.inspect(FIRST)


async def test_a_patch_embedding_with_the_channels_last(tiny):
    tensors = load_file(file := tiny.folder / "model.safetensors")
    (name,) = (name for name in tensors if name.endswith("patch_embedding.weight"))
    save_file(tensors | {name: tensors[name].permute(0, 2, 3, 1).contiguous()}, file)
    await agrees(await jird.load(tiny.folder, device="cpu"), tiny, FIRST)
