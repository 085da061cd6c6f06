"""SmolVLM's vision encoder. An image is cut into square tiles, and a last tile shows all of it."""

import math
from collections.abc import Callable

from jird.graph import Array
from jird.host.pixels import LANCZOS, resize
from jird.layers import Linear
from jird.layers.patches import Normalize, Tiles
from jird.models.siglip import Siglip
from jird.weights import Config, Weights

MAX_SIDE, MAX_TILES = 4096, 6  # The tokenizer names six rows and six columns.
BORDER = "<fake_token_around_image>"
VISION_DEFAULTS = {"hidden_size": 1152, "intermediate_size": 3072, "num_attention_heads": 16}
VISION_DEFAULTS |= {"num_hidden_layers": 12, "image_size": 224, "patch_size": 32}


def vision_config(config: Config) -> Config:
    vision = config.section("vision_config")
    vision.assume(**VISION_DEFAULTS)
    return vision


class Preprocessor:
    spatial, bidirectional, padding = False, False, ""
    filter = LANCZOS

    def __init__(self, config: Config, processor: Config) -> None:
        vision = vision_config(config)
        self.side = vision.count("patch_size") * config.count("scale_factor", 2)
        self.tile = vision.count("image_size", most=MAX_SIDE)
        processor.section("max_image_size").choice("longest_edge", self.tile)
        most = min(MAX_TILES * self.tile, MAX_SIDE)
        self.longest = processor.section("size").count("longest_edge", 4 * self.tile, most=most)
        self.splits = processor.flag("do_image_splitting", True)
        self.colours = Normalize(processor, normalised=True, filter=self.filter)
        self.placeholder = self.filler = config.count("image_token_id", 128257)

    def fit(self, height: int, width: int, low_detail: bool) -> tuple[int, int]:
        """Even a small image is enlarged, and even for one tile, as it was in training."""
        short = _shorter_side(height, width, self.longest)
        short = max(short + short % 2, 1)
        return (short, self.longest) if width >= height else (self.longest, short)

    def split(self, pixels: Array, low_detail: bool, encode: Callable[[str], list[int]]) -> Tiles:
        tile, (height, width, _) = self.tile, pixels.shape
        tiles, markers, breaks = [], [], ""
        if self.splits and not low_detail and max(height, width) > tile:
            long = math.ceil(max(height, width) / tile)
            short = max(math.ceil(_shorter_side(height, width, long * tile) / tile), 1)
            rows, columns = (short, long) if width >= height else (long, short)
            pixels = resize(pixels, rows * tile, columns * tile, self.filter)
            for row in range(rows):
                for column in range(columns):
                    tiles.append(pixels[row * tile :, column * tile :][:tile, :tile])
                    newline = "\n" if row and not column else ""
                    markers.append(f"{newline}{BORDER}<row_{row + 1}_col_{column + 1}>")
            breaks = "\n\n"
        markers += [f"{breaks}{BORDER}<global-img>", BORDER]
        return Tiles([*tiles, resize(pixels, tile, tile, self.filter)], list(map(encode, markers)))


def _shorter_side(height: int, width: int, longer: int) -> int:
    """Of the image at another scale. It rounds as transformers does."""
    ratio = width / height
    return int(longer / ratio if width >= height else longer * ratio)


class VisionModel(Siglip):
    def __init__(self, config: Config, weights: Weights, processor: Preprocessor) -> None:
        super().__init__(
            vision_config(config), weights / "model.vision_model", config.count("scale_factor", 2)
        )
        x, width = self.patches.concatenate(self.hidden), config.section("text_config").count("hidden_size")
        self.output = Linear(weights / "model.connector.modality_projection.proj", x.width, width)(x)
