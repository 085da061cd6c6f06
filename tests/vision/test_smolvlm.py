"""SmolVLM against transformers: its tiles, a tiny random model, and the real one on real photos."""

from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

import jird
from jird.host.images import decode
from jird.models.idefics3_vision import Preprocessor
from jird.weights import Config
from vision_files import PHOTOS, RealSmolVlm, VisionCheckpoint, asking, part, picture, saved, turned

FULL = pytest.mark.full
WIDE, TALL = turned(picture(90, 150), 6), saved(picture(20, 45, seed=1, mode="RGBA"))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return VisionCheckpoint(tmp_path_factory.mktemp("idefics3"), "idefics3")


async def test_tiles_have_the_very_pixels_of_transformers():
    random = np.random.default_rng(0)
    for height, width in [(1, 1), (1, 300), (70, 70), (300, 2), *random.integers(3, 200, (16, 2))]:
        longest, low = int(random.choice([13, 24, 50, 72])), bool(random.random() < 0.25)
        settings = {"size": {"longest_edge": longest}, "max_image_size": {"longest_edge": 24}}
        ours = Preprocessor(Config({"vision_config": {"image_size": 24}}), Config(settings))
        image = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
        theirs = Idefics3ImageProcessorPil(**settings, do_image_splitting=not low)(image)["pixel_values"][0]
        pixels = await decode(saved(image), lambda *size: ours.fit(*size, low), ours.filter)  # noqa: B023
        tiles = ours.colours(np.array(ours.split(pixels, low, list).pixels))
        np.testing.assert_allclose(tiles, np.moveaxis(theirs, 1, -1), atol=1e-6)


async def test_split_and_whole_images_from_the_file_to_the_logits(tiny, device):
    with closing(await jird.load(tiny.folder, dtype="f32", device=device)) as model:
        assert model.info.vision and model.info.notices == ()
        for messages, settings in [
            ([asking("Compare", part(WIDE), "with", part(TALL))], {}),
            ([asking(part(WIDE, detail="low"), "What is it?")], {"do_image_splitting": False}),
        ]:
            prompt, want = await model._generator.prompt(messages), tiny.logits(messages, **settings)
            assert list(prompt.ids) == tiny.inputs(messages, **settings)["input_ids"][0].tolist()
            got = await model._decoder.logits(prompt)
            np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max(), rtol=0)
            reply = await model.chat(messages, max_tokens=6, temperature=0)
            assert reply.token_ids == tiny.reply(messages, 6, **settings)


async def test_every_tile_counts_against_the_context(tiny):
    messages = [asking(part(WIDE))]
    tokens = tiny.inputs(messages)["input_ids"].shape[1]
    with closing(await jird.load(tiny.folder, device="cpu", context=tokens)) as model:
        with pytest.raises(jird.ContextError, match=f"has {tokens} tokens.*low"):
            await model.chat(messages)
        assert model._image_processor.encoder is None


@FULL
@pytest.mark.parametrize(
    ("photo", "detail", "seen"),
    [("flower", "low", "flower"), ("china", "low", "pagoda"), ("china", "high", "pagoda")],
)
async def test_the_real_model_answers_about_photos_as_transformers_does(photo, detail, seen):
    real = RealSmolVlm()
    messages = [asking(part((PHOTOS / f"{photo}.jpg").read_bytes(), detail=detail), "What is in this photo?")]
    with closing(await jird.load(real.folder, device="cpu")) as model:
        reply = await model.chat(messages, max_tokens=24, temperature=0)
        assert model.info.notices == ()
    print(reply.text)
    assert reply.token_ids == real.reply(messages, 24, do_image_splitting=detail == "high")
    assert seen in reply.text
