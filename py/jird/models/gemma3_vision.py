"""Gemma 3's vision encoder. Every image is scaled to one square, and blocks of its patches are averaged."""

import math
from collections.abc import Callable

from jird import graph
from jird.graph import Array
from jird.graph.pooling import Pool
from jird.host.pixels import BILINEAR
from jird.layers import RMSNorm
from jird.layers.patches import Normalize, Tiles
from jird.models.siglip import Siglip
from jird.weights import Config, Weights

MAX_SIDE = 4096
VISION_DEFAULTS = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
VISION_DEFAULTS |= {"num_hidden_layers": 12, "image_size": 224, "patch_size": 16}


def vision_config(config: Config) -> Config:
    vision = config.section("vision_config")
    vision.assume(**VISION_DEFAULTS)
    return vision


class Preprocessor:
    spatial, bidirectional, padding = False, True, "\n\n"
    filter = BILINEAR

    def __init__(self, config: Config, processor: Config) -> None:
        self.size = vision_config(config).count("image_size", most=MAX_SIDE)
        self.span = math.isqrt(tokens := config.count("mm_tokens_per_image", 256))  # tokens, each way
        if self.span**2 != tokens or self.size % self.span:
            raise config.wrong("mm_tokens_per_image", "the square of a divisor of image_size")
        self.side = self.size // self.span
        processor.choice("do_pan_and_scan", False)
        self.colours = Normalize(processor, normalised=True, filter=self.filter)
        self.placeholder = config.count("boi_token_index", 255999)
        self.filler = config.count("image_token_index", 262144, most=_vocabulary(config) - 1)
        self.closing = config.count("eoi_token_index", 256000)

    def fit(self, height: int, width: int, low_detail: bool) -> tuple[int, int]:
        return self.size, self.size

    def split(self, pixels: Array, low_detail: bool, encode: Callable[[str], list[int]]) -> Tiles:
        return Tiles([pixels], [[self.placeholder], [self.closing]])


def _vocabulary(config: Config) -> int:
    return config.section("text_config").count("vocab_size", 262208)


class VisionModel(Siglip):
    def __init__(self, config: Config, weights: Weights, processor: Preprocessor) -> None:
        vision = vision_config(config)
        towers = (f"{root}vision_tower{inner}" for root in ("", "model.") for inner in (".vision_model", ""))
        merge = max(processor.side // vision.count("patch_size"), 1)
        super().__init__(vision, weights.locate("post_layernorm.weight", *towers), merge)
        name, patches = "mm_input_projection_weight", self.patches
        projector = weights.locate(name, "multi_modal_projector", "model.multi_modal_projector")
        x = Pool(self.hidden, patches.block, "add", patches.block_cursor) / patches.block
        norm = RMSNorm(
            projector / "mm_soft_emb_norm", x.width, vision.number("layer_norm_eps", 1e-6), offset=1.0
        )
        width = config.section("text_config").count("hidden_size")
        self.output = graph.Linear(norm(x), projector.transposed(name, width, x.width))
