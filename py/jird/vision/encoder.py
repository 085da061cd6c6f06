"""The runner of a vision encoder, and what a family's vision file must provide."""

from collections.abc import Callable, Sequence
from typing import Protocol

from jird.graph import Array, Tensor
from jird.host.pixels import Filter
from jird.layers.patches import Feed, Patches, Tiles
from jird.runtime.runner import ModelRunner


class Preprocessor(Protocol):
    side: int  # the pixels, each way, that a token stands for
    placeholder: int  # the token that a chat template writes for an image
    filler: int  # the id of each of the image's own tokens
    spatial: bool  # whether those tokens have positions in two dimensions
    bidirectional: bool  # whether each of them attends to all the others
    padding: str  # on either side of the placeholder
    filter: Filter

    @property
    def colours(self) -> Callable[[Array], Array]: ...

    def fit(self, height: int, width: int, low_detail: bool) -> tuple[int, int]:
        """The size to scale an image to."""

    def split(self, pixels: Array, low_detail: bool, encode: Callable[[str], list[int]]) -> Tiles:
        """The scaled image as tiles, with the tokens around them. `encode` tokenises a text."""


class VisionModel(Protocol):
    patches: Patches
    output: Tensor  # a row for each block of patches
    max_context: int

    def feed(self, image: Array) -> Feed:
        """The values of the network's inputs for an image."""


class VisionEncoder(ModelRunner):
    """Runs a vision model. One program takes any image size: workgroups past the last patch exit at once."""

    output_name = "The vision encoder's embeddings"

    def __init__(self, network: VisionModel) -> None:
        super().__init__()
        self.network = network

    def required_graphs(self) -> list[Sequence[Tensor]]:
        return [[self.network.output]]

    async def encode(self, image: Array) -> Array:
        """The embeddings [tokens, width] of an image."""
        return await self.execute(lambda: self._encode(self.network.feed(image)))

    async def _encode(self, inputs: Feed) -> Array:
        output, tokens = self.network.output, int(inputs[self.network.patches.block_cursor][1])
        await self.run([output], inputs)
        return (await self.result(output, tokens * output.width)).reshape(tokens, -1)
