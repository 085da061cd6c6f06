"""From an `image_url` part to pixels of the size that the model's processor would choose."""

import base64
import struct
import zlib
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

import jird
from jird.host.images import decode
from jird.host.pixels import BICUBIC, LANCZOS, Resampler
from jird.models import gemma4_vision, qwen3_5_vision
from jird.vision import images
from jird.weights import Config
from servers import Server
from vision_files import asking, part, picture, saved, turned

seeded = settings(derandomize=True, deadline=None, database=None)
UPRIGHT = picture(40, 24)
PNG = saved(UPRIGHT)
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TURNS |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}


async def pixels(data):
    return await decode(data, lambda *size: size, BICUBIC)


async def read(image):
    _, (taken,) = images.take_images([asking({"type": "image_url", "image_url": image})])
    return await taken.read()


@seeded
@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([BICUBIC, LANCZOS]))
def test_the_browsers_resampling_is_pillows(before, after, filter):
    noise = np.random.default_rng(before).integers(0, 256, (before, 5, 3), np.uint8)
    want = Image.fromarray(noise).resize((5, after), filter.code)
    np.testing.assert_array_equal(Resampler(before, after, filter)(noise), want)


@seeded
@given(st.integers(1, 9000), st.integers(1, 9000), st.booleans())
def test_sizes_are_those_of_the_processors(height, width, low):
    config = Config({"text_config": {"vocab_size": 9}})
    want = get_aspect_ratio_preserving_size(height, width, 16, 9 * (70 if low else 280), 3)
    assert gemma4_vision.Preprocessor(config, Config({})).fit(height, width, low) == want
    assume(max(height, width) <= 200 * min(height, width))
    want = smart_resize(height, width, 32, 256**2, (512 if low else 1024) ** 2)
    assert qwen3_5_vision.Preprocessor(config, Config({})).fit(height, width, low) == want
    assert want[0] * want[1] <= qwen3_5_vision.MAX_TOKENS * 32**2


@pytest.mark.parametrize("orientation", TURNS)
async def test_a_turned_photo_is_set_upright(orientation):
    stored = UPRIGHT.transpose(Image.Transpose[TURNS[orientation]])
    np.testing.assert_array_equal(await pixels(turned(stored, orientation, "PNG")), UPRIGHT)


async def test_what_is_transparent_is_white():
    half = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    half.putpixel((1, 0), (255, 0, 0, 128))
    assert (await pixels(saved(half))).tolist() == [[[255, 255, 255], [255, 127, 127]]]
    black = Image.new("P", (1, 1), 0)
    for data in (
        saved(black, "GIF", transparency=0),
        saved(black.convert("L"), transparency=0),
        saved(Image.new("LA", (1, 1))),
    ):
        assert (await pixels(data)).tolist() == [[[255] * 3]]


async def test_other_ways_to_save_the_same_picture():
    grey = UPRIGHT.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    np.testing.assert_array_equal(await pixels(saved(deep)), grey.convert("RGB"))
    animated = saved(UPRIGHT, "WEBP", lossless=True, save_all=True, append_images=[picture(40, 24, 1)])
    for data in (animated, saved(UPRIGHT, "BMP"), saved(UPRIGHT.convert("CMYK"), "TIFF")):
        np.testing.assert_array_equal(await pixels(data), UPRIGHT)


def claiming(width, height):
    """A PNG whose header has this size."""
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "damaged"),
        (b"<svg/>", "JPEG or PNG"),
        (PNG[:-60], "damaged"),
        (claiming(9000, 9000), "80 megapixels"),
        (claiming(60_000, 60_000), "80 megapixels"),
    ],
    ids=["empty", "svg", "cut", "large", "huge"],
)
async def test_a_file_that_cannot_be_decoded(data, cause):
    with pytest.raises(jird.RequestError, match=cause):
        await pixels(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "TIFF"])
async def test_a_damaged_file_gives_pixels_or_a_clear_error(format):
    random, whole = np.random.default_rng(0), np.frombuffer(turned(UPRIGHT, 6, format), np.uint8)
    for _ in range(100):
        data = whole.copy()
        data[random.integers(0, 160, 2)] = random.integers(0, 256, 2)
        try:
            assert (await decode(data.tobytes(), lambda *size: (3, 4), BICUBIC)).shape == (3, 4, 3)
        except jird.RequestError as error:
            assert "It " in str(error)


async def test_every_source_gives_the_same_bytes(tmp_path):
    (file := tmp_path / "café 1.png").write_bytes(PNG)
    payloads = [
        base64.encodebytes(PNG).decode(),
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
        quote(base64.b64encode(PNG)),
    ]
    with Server(tmp_path) as server:
        urls = [f"data:image/png;base64,{each}" for each in payloads]
        urls += [f"data:image/png,{quote(PNG)}", server.url + file.name, server.url + quote(file.name)]
        for source in (PNG, file, *urls):
            assert await read(source) == await read({"url": source, "detail": "high"}) == PNG
        with pytest.raises(jird.RequestError, match="HTTP 404"):
            await read(server.url + "gone.png")
        with pytest.raises(jird.RequestError, match="No such file"):
            await read(tmp_path / "gone.png")


async def test_a_string_never_reads_a_file(tmp_path):
    (file := tmp_path / "a.png").write_bytes(PNG)
    for url in (str(file), file.as_uri()):
        with pytest.raises(jird.RequestError, match=r"must start with data:.*pathlib\.Path"):
            await read(url)


async def test_limits_and_malformed_parts(tmp_path, monkeypatch):
    (file := tmp_path / "a.png").write_bytes(PNG)
    monkeypatch.setattr(images, "LARGEST_FILE", len(PNG) - 1)
    with Server(tmp_path) as server:
        for source in (PNG, file, part(PNG)["image_url"], server.url + "a.png"):
            with pytest.raises(jird.RequestError, match="larger than"):
                await read(source)
    wrong = {
        "must be a part": {"uri": "x"},
        "detail": {"url": PNG, "detail": "max"},
        "cut short": "data:;base64,A",
    }
    for cause, image in wrong.items():
        with pytest.raises(jird.RequestError, match=cause):
            await read(image)
    with pytest.raises(jird.ContextError, match="more than 32 images"):
        images.take_images([asking(*[part(PNG)] * 33)])
