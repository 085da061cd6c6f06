"""Gemma 4's vision encoder. Every image is scaled to one area, and each 3 x 3 patches become a token."""

import math
from collections.abc import Callable

import numpy as np

from jird import graph
from jird.errors import RequestError
from jird.graph import Array, Constant, Gather, Permute, Tensor, maximum, minimum
from jird.graph.pooling import Pool
from jird.host.pixels import BICUBIC
from jird.layers import Linear, RMSNorm, activation
from jird.layers.patches import Feed, Normalize, Patches, Tiles
from jird.models.base import depth
from jird.weights import Config, Weights

LOW_DETAIL = 70  # tokens


class Preprocessor:
    spatial, bidirectional, padding = False, False, ""
    filter = BICUBIC

    def __init__(self, config: Config, processor: Config) -> None:
        vision, text = config.section("vision_config"), config.section("text_config")
        self.patch, self.merge = vision.count("patch_size", 16), vision.count("pooling_kernel_size", 3)
        self.side, self.num_positions = (
            self.patch * self.merge,
            vision.count("position_embedding_size", 10240),
        )
        self.tokens = int(processor.choice("max_soft_tokens", 280, 70, 140, 560, 1120))
        self.colours = Normalize(processor, normalised=False, filter=self.filter)
        self.placeholder = config.count("image_token_id", 258880)
        self.filler = text.get("pad_token_id", 0)  # whose per-layer embeddings an image's tokens have
        if type(self.filler) is not int or not 0 <= self.filler < text.count("vocab_size"):
            raise text.wrong("pad_token_id", "a token id")
        self.opening = config.count("boi_token_id", 255999)
        self.closing = config.count("eoi_token_id", 258882)

    def fit(self, height: int, width: int, low_detail: bool) -> tuple[int, int]:
        tokens = LOW_DETAIL if low_detail else self.tokens
        factor = math.sqrt(tokens * self.side**2 / (height * width))
        rows, columns = (math.floor(factor * each / self.side) for each in (height, width))
        if not rows * columns:  # a thin strip
            rows, columns = (1, tokens) if columns else (tokens, 1)
        if max(rows, columns) * self.merge > self.num_positions:
            raise RequestError("It is longer than this model has positions for. Cut it into parts.")
        return rows * self.side, columns * self.side

    def split(self, pixels: Array, low_detail: bool, encode: Callable[[str], list[int]]) -> Tiles:
        return Tiles([pixels], [[self.opening], [self.closing]])


class ClippedLinear:
    """A linear layer whose input and output are clipped to the ranges that they had in training."""

    def __init__(self, vision: Config, weights: Weights, inputs: int, outputs: int) -> None:
        self.linear = Linear(weights / "linear", inputs, outputs)
        self.ranges = {
            side: [weights.vector(f"{side}_{end}", 1, shape=()) for end in ("min", "max")]
            for side in (("input", "output") if vision.flag("use_clipped_linears") else ())
        }

    def __call__(self, x: Tensor) -> Tensor:
        return self._clip(self.linear(self._clip(x, "input")), "output")

    def _clip(self, x: Tensor, side: str) -> Tensor:
        return minimum(maximum(x, ends[0]), ends[1]) if (ends := self.ranges.get(side)) else x


class Block:
    def __init__(self, vision: Config, weights: Weights) -> None:
        width, inner = vision.count("hidden_size"), vision.count("intermediate_size")
        self.size, self.eps = vision.count("head_dim", 64), vision.number("rms_norm_eps", 1e-6)
        queries, keys = (vision.count(f"num_{kind}_heads") * self.size for kind in ("attention", "key_value"))
        if queries % keys:
            raise vision.wrong("num_key_value_heads", "a divisor of num_attention_heads")
        attention, mlp = weights / "self_attn", weights / "mlp"
        self.q_proj = ClippedLinear(vision, attention / "q_proj", width, queries)
        self.k_proj = ClippedLinear(vision, attention / "k_proj", width, keys)
        self.v_proj = ClippedLinear(vision, attention / "v_proj", width, keys)
        self.o_proj = ClippedLinear(vision, attention / "o_proj", queries, width)
        self.q_norm = RMSNorm(attention / "q_norm", self.size, self.eps)
        self.k_norm = RMSNorm(attention / "k_norm", self.size, self.eps)
        self.gate_proj = ClippedLinear(vision, mlp / "gate_proj", width, inner)
        self.up_proj = ClippedLinear(vision, mlp / "up_proj", width, inner)
        self.down_proj = ClippedLinear(vision, mlp / "down_proj", inner, width)
        self.activation = activation(vision, "hidden_activation", "gelu_pytorch_tanh")
        self.input_layernorm, self.post_attention, self.pre_feedforward, self.post_feedforward = (
            RMSNorm(weights / f"{name}_layernorm", width, self.eps)
            for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")
        )

    def __call__(self, x: Tensor, patches: Patches) -> Tensor:
        h = self.input_layernorm(x)
        q, k = self.q_norm(self.q_proj(h)), self.k_norm(self.k_proj(h))
        q, k = (patches.apply_rope(Permute(each, self._paired(each.width))) for each in (q, k))
        v = graph.RMSNorm(self.v_proj(h), self.size, self.eps)
        x = x + self.post_attention(self.o_proj(graph.Attention(q, k, v, self.size, 1.0, causal=False)))
        h = self.pre_feedforward(x)
        return x + self.post_feedforward(self.down_proj(self.activation(self.gate_proj(h)) * self.up_proj(h)))

    def _paired(self, width: int) -> Constant:
        """Each half of a head has a RoPE of its own. With the middle quarters swapped, they are one."""
        return Constant(np.arange(width).reshape(-1, 2, 2, self.size // 4).swapaxes(1, 2).reshape(-1))


class VisionModel:
    def __init__(self, config: Config, weights: Weights, processor: Preprocessor) -> None:
        vision, self.max_context = config.section("vision_config"), processor.tokens
        model = weights.locate("vision_tower.patch_embedder.position_embedding_table", "model", "")
        tower, width, self.num_positions = (
            model / "vision_tower",
            vision.count("hidden_size"),
            processor.num_positions,
        )
        self.theta = vision.section("rope_parameters").number("rope_theta", 100.0)
        self.patches = patches = Patches(
            vision, processor.patch, processor.merge, processor.tokens, vision.count("head_dim", 64)
        )

        embedder, num_positions = tower / "patch_embedder", self.num_positions
        self.pixels, self.columns, self.rows = patches.slot(3 * patches.size**2), patches.ids(), patches.ids()
        table = embedder.matrix(
            "position_embedding_table", 2 * num_positions, width, shape=(2, num_positions, width)
        )
        x = Linear(embedder / "input_proj", self.pixels.width, width)(self.pixels)
        x = x + Gather(table, self.columns) + Gather(table, self.rows)
        for i in depth(vision):
            x = Block(vision, tower / "encoder.layers" / i)(x, patches)

        x = Pool(x, patches.block, "add", patches.block_cursor) * (math.sqrt(width) / patches.block)
        if vision.flag("standardize"):
            x = (x - tower.vector("std_bias", width)) * tower.vector("std_scale", width)
        x = graph.RMSNorm(x, width, vision.number("rms_norm_eps", 1e-6))
        text_width = config.section("text_config").count("hidden_size")
        self.output = Linear(model / "embed_vision.embedding_projection", width, text_width)(x)

    def feed(self, image: Array) -> Feed:
        patches, positions = self.patches.patchify(image)
        return self.patches.feed(positions[:, ::-1], self.theta) | {
            self.pixels: 2 * patches - 1,
            self.columns: positions[:, 1],
            self.rows: self.num_positions + positions[:, 0],
        }
