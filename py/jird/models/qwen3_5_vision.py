"""Qwen3.5's vision encoder. An image keeps about its own size, and each 2 x 2 patches become a token."""

import math
from collections.abc import Callable

import numpy as np

from jird import graph
from jird.errors import RequestError
from jird.graph import Array, Gather, Tensor, gelu
from jird.host.pixels import BICUBIC
from jird.layers import MLP, Activation, LayerNorm, Linear, activation, split
from jird.layers.patches import Feed, Normalize, Patches, Tiles
from jird.models.base import depth
from jird.weights import Config, Weights

EPS = 1e-6
MAX_TOKENS, LOW_DETAIL = 1024, 256  # The processor's own limit is 16,384, which no tab has the memory for.
MAX_ASPECT_RATIO = 200


class Preprocessor:
    spatial, bidirectional, padding = True, False, ""
    filter = BICUBIC

    def __init__(self, config: Config, processor: Config) -> None:
        vision, size = config.section("vision_config"), processor.section("size")
        self.side = vision.count("patch_size", 16) * vision.count("spatial_merge_size", 2)
        self.min_pixels = processor.count("min_pixels", size.count("shortest_edge", 256**2))
        self.max_pixels = processor.count("max_pixels", size.count("longest_edge", 4096**2))
        self.colours = Normalize(processor, normalised=True, filter=self.filter)
        self.placeholder = self.filler = config.count("image_token_id", 248056)

    def fit(self, height: int, width: int, low_detail: bool) -> tuple[int, int]:
        if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
            raise RequestError(
                f"It is over {MAX_ASPECT_RATIO} times as long as it is wide. Cut it into parts."
            )
        budget, side = (LOW_DETAIL if low_detail else MAX_TOKENS) * self.side**2, self.side
        least, most = min(self.min_pixels, budget // 2), min(self.max_pixels, budget)
        rows, columns = round(height / side), round(width / side)
        if rows * columns * side**2 > most:
            excess = math.sqrt(height * width / most)
            rows, columns = (max(math.floor(each / excess / side), 1) for each in (height, width))
        elif rows * columns * side**2 < least:
            lack = math.sqrt(least / (height * width))
            rows, columns = (math.ceil(each * lack / side) for each in (height, width))
        return rows * side, columns * side

    def split(self, pixels: Array, low_detail: bool, encode: Callable[[str], list[int]]) -> Tiles:
        return Tiles([pixels], [[], []])  # the template has written the markers


def _mlp(weights: Weights, inputs: int, inner: int, function: Activation, outputs: int) -> MLP:
    up = Linear(weights / "linear_fc1", inputs, inner, bias=True)
    return MLP(up, function, Linear(weights / "linear_fc2", inner, outputs, bias=True))


class Block:
    def __init__(self, vision: Config, weights: Weights) -> None:
        width, inner = vision.count("hidden_size"), vision.count("intermediate_size")
        self.head_size = width // vision.count("num_heads")
        self.norm1, self.norm2 = (LayerNorm(weights / name, width, EPS) for name in ("norm1", "norm2"))
        self.qkv = Linear(weights / "attn.qkv", width, 3 * width, bias=True)
        self.proj = Linear(weights / "attn.proj", width, width, bias=True)
        self.mlp = _mlp(
            weights / "mlp", width, inner, activation(vision, "hidden_act", "gelu_pytorch_tanh"), width
        )

    def __call__(self, x: Tensor, patches: Patches) -> Tensor:
        (q, k, v), size = split(self.qkv(self.norm1(x)), 3), self.head_size
        x = x + self.proj(
            graph.Attention(patches.apply_rope(q), patches.apply_rope(k), v, size, size**-0.5, causal=False)
        )
        return x + self.mlp(self.norm2(x))


class VisionModel:
    max_context = MAX_TOKENS

    def __init__(self, config: Config, weights: Weights, processor: Preprocessor) -> None:
        vision, mlx = config.section("vision_config"), "vision_tower.pos_embed.weight" in weights
        weights /= "vision_tower" if mlx else "model.visual"
        width, heads = vision.count("hidden_size"), vision.count("num_heads")
        size, merge = vision.count("patch_size", 16), vision.count("spatial_merge_size", 2)
        if width % heads:
            raise vision.wrong("num_heads", f"a divisor of hidden_size, {width}")
        if vision.get("deepstack_visual_indexes"):
            raise vision.wrong("deepstack_visual_indexes", "empty")
        self.theta = vision.section("rope_parameters").number("rope_theta", 10000.0)
        self.patches = patches = Patches(vision, size, merge, MAX_TOKENS, width // heads)

        # A still image is each of the frames that a patch of video has. MLX keeps the channels last.
        self.frames, self.channels_last = vision.count("temporal_patch_size", 2), mlx
        shape = (self.frames, size, size, 3) if mlx else (3, self.frames, size, size)
        self.pixels, embed = patches.slot(math.prod(shape)), weights / "patch_embed.proj"
        kernel = embed.matrix("weight", width, self.pixels.width, shape=(width, *shape))
        x: Tensor = graph.Linear(self.pixels, kernel, embed.vector("bias", width))

        # A square of learned positions is stretched over the image: each patch blends its four nearest.
        num_positions = vision.count("num_position_embeddings", 2304)
        table, self.span = weights.matrix("pos_embed.weight", num_positions, width), math.isqrt(num_positions)
        self.corners = {
            (down, right): (patches.ids(), patches.slot(1)) for down in (0, 1) for right in (0, 1)
        }
        for ids, weight in self.corners.values():
            x = x + Gather(table, ids) * weight

        for i in depth(vision, "depth"):
            x = Block(vision, weights / "blocks" / i)(x, patches)

        x = patches.concatenate(LayerNorm(weights / "merger.norm", width, EPS)(x))
        self.output = _mlp(weights / "merger", x.width, x.width, gelu, vision.count("out_hidden_size"))(x)

    def feed(self, image: Array) -> Feed:
        patches, positions = self.patches.patchify(image)
        frames = np.broadcast_to(patches[:, None], (len(patches), self.frames, *patches.shape[1:]))
        feed = self.patches.feed(positions, self.theta)
        feed[self.pixels] = frames if self.channels_last else np.moveaxis(frames, -1, 1)
        coordinates = positions * (self.span - 1) / np.maximum(positions.max(axis=0), 1)
        for corner, (ids, weight) in self.corners.items():
            nearest = np.floor(coordinates) + corner
            feed[ids] = np.minimum(nearest, self.span - 1) @ [self.span, 1]
            feed[weight] = np.prod(1 - abs(coordinates - nearest), axis=-1)
        return feed
