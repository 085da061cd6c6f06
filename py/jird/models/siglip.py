"""SigLIP's vision encoder: a plain transformer over the patches of a square of one size."""

import numpy as np

from jird import graph
from jird.graph import Array, Gather, Tensor
from jird.layers import MLP, Attention, AttentionConfig, LayerNorm, Linear, Step, activation
from jird.layers.patches import Feed, Patches
from jird.models.base import depth
from jird.weights import Config, Weights


class Block:
    def __init__(self, vision: Config, weights: Weights, attn: AttentionConfig) -> None:
        width, inner, eps = (
            attn.width,
            vision.count("intermediate_size"),
            vision.number("layer_norm_eps", 1e-6),
        )
        self.layer_norm1 = LayerNorm(weights / "layer_norm1", width, eps)
        self.self_attn = Attention(
            weights.renamed(o_proj="out_proj") / "self_attn", attn, qkv_bias=True, o_bias=True
        )
        self.layer_norm2 = LayerNorm(weights / "layer_norm2", width, eps)
        self.mlp = MLP(
            Linear(weights / "mlp.fc1", width, inner, bias=True),
            activation(vision, "hidden_act", "gelu_pytorch_tanh"),
            Linear(weights / "mlp.fc2", inner, width, bias=True),
        )

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        x = x + self.self_attn(self.layer_norm1(x), step)
        return x + self.mlp(self.layer_norm2(x))


class Siglip:
    """`hidden` has a row for each patch. A family makes one token of each `merge` x `merge` of them."""

    def __init__(self, vision: Config, weights: Weights, merge: int) -> None:
        width, heads, size = (
            vision.count(key) for key in ("hidden_size", "num_attention_heads", "patch_size")
        )
        self.span = vision.count("image_size") // size  # patches, each way
        if width % heads:
            raise vision.wrong("num_attention_heads", f"a divisor of hidden_size, {width}")
        if not self.span or self.span % merge:
            raise vision.wrong("image_size", f"a multiple of {merge} patches")
        self.max_context = (self.span // merge) ** 2
        self.patches = patches = Patches(vision, size, merge, self.max_context, width // heads)
        self.pixels, self.positions = patches.slot(3 * size**2), patches.ids()

        embed = weights / "embeddings.patch_embedding"
        self.channels_last = embed.shape("weight")[1:] != (3, size, size)  # as MLX has it
        shape = (width, size, size, 3) if self.channels_last else (width, 3, size, size)
        kernel = embed.matrix("weight", width, self.pixels.width, shape=shape)
        table = weights.matrix("embeddings.position_embedding.weight", self.span**2, width)
        x = graph.Linear(self.pixels, kernel, embed.vector("bias", width)) + Gather(table, self.positions)
        attn, step = (
            AttentionConfig(width, heads, heads, width // heads, causal=False),
            Step(self.span**2, None),
        )
        for i in depth(vision):
            x = Block(vision, weights / "encoder.layers" / i, attn)(x, step)
        self.hidden = LayerNorm(weights / "post_layernorm", width, vision.number("layer_norm_eps", 1e-6))(x)

    def feed(self, image: Array) -> Feed:
        side = self.span * self.patches.size  # what is left of a patch at the edges is dropped
        patches, positions = self.patches.patchify(image[:side, :side])
        return self.patches.lengths(len(patches)) | {
            self.pixels: patches if self.channels_last else np.moveaxis(patches, -1, 1),
            self.positions: positions @ [self.span, 1],
        }
