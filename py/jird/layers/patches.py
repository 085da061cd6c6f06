"""An image as the tokens of a vision encoder: square patches, in blocks that each become one row."""

from typing import NamedTuple

import numpy as np

from jird.errors import UnsupportedError
from jird.graph import Array, Constant, Cursor, Permute, Rope, Slot, Tensor
from jird.graph.temporal import Unfold
from jird.host.pixels import Filter
from jird.layers.attention import MAX_HEAD_DIM
from jird.weights import Config

MAX_PATCHES = 16384
Feed = dict[Slot | Constant, Array]


class Tiles(NamedTuple):
    """The parts of an image, which are all of one size. Each goes through the encoder alone."""

    pixels: list[Array]
    markers: list[list[int]]  # the tokens before each tile's own, and after the last


class Normalize:
    """Rescales and normalises 8-bit pixel values as the image processor's settings say."""

    def __init__(self, processor: Config, normalised: bool, filter: Filter) -> None:
        processor.choice("do_resize", True)
        processor.choice("resample", filter.code)
        factor = processor.number("rescale_factor", 1 / 255) if processor.flag("do_rescale", True) else 1
        self.scale, self.shift = np.full(3, factor), np.zeros(3)
        if processor.flag("do_normalize", normalised):
            mean, std = (self._channels(processor, key) for key in ("image_mean", "image_std"))
            if not std.all():
                raise processor.wrong("image_std", "more than 0")
            self.scale, self.shift = factor / std, -mean / std

    @staticmethod
    def _channels(processor: Config, key: str) -> Array:
        value = processor.get(key, 0.5)
        values = value if isinstance(value, list) else [value] * 3
        if len(values) != 3 or not all(type(each) in (int, float) and 0 <= each <= 255 for each in values):
            raise processor.wrong(key, "three numbers from 0 to 255")
        return np.array(values)

    def __call__(self, pixels: Array) -> Array:
        return np.asarray(pixels * self.scale.astype(np.float32) + self.shift.astype(np.float32))


class Patches:
    """An image's patches, listed block by block, so that the patches which merge are neighbours."""

    def __init__(self, vision: Config, size: int, merge: int, max_blocks: int, head_size: int) -> None:
        self.size, self.merge, self.block, self.max_patches = size, merge, merge**2, max_blocks * merge**2
        self.cursor, self.block_cursor = Cursor(), Cursor()
        if head_size % 4:
            raise vision.wrong("hidden_size", "such that each head's width is a multiple of 4")
        if self.max_patches > MAX_PATCHES or head_size > MAX_HEAD_DIM:
            raise UnsupportedError(
                f"This vision encoder takes {self.max_patches:,} patches with heads of {head_size:,}. "
                f"Jird's limits are {MAX_PATCHES:,} and {MAX_HEAD_DIM}."
            )
        self.table = Constant(np.zeros((self.max_patches, head_size), np.float32))
        self.exponents = np.arange(0, head_size, 4, dtype=np.float32) / head_size

    def slot(self, width: int) -> Slot:
        return Slot((1, self.max_patches, width), np.float32, self.cursor)

    def ids(self) -> Slot:
        return Slot((1, self.max_patches), np.int32, self.cursor)

    def apply_rope(self, x: Tensor) -> Tensor:
        return Rope(x, self.table)

    def concatenate(self, x: Tensor) -> Tensor:
        """A row for each block, which holds its patches' rows one after another."""
        order = np.arange(self.block * x.width).reshape(x.width, self.block).T.reshape(-1)
        blocks = Unfold(
            x, self.block, self.block_cursor, stride=self.block, tokens=self.max_patches // self.block
        )
        return Permute(blocks, Constant(order))

    def patchify(self, image: Array) -> tuple[Array, Array]:
        """[height, width, 3] as patches [n, size, size, 3], and the (row, column) of each."""
        grid = np.indices([side // self.size for side in image.shape[:2]]).transpose(1, 2, 0)
        return self._in_block_order(image, self.size), self._in_block_order(grid, 1).reshape(-1, 2)

    def _in_block_order(self, image: Array, size: int) -> Array:
        merge, (_, width, channels) = self.merge, image.shape
        blocks = image.reshape(-1, merge, size, width // (merge * size), merge, size, channels)
        return blocks.transpose(0, 3, 1, 4, 2, 5, 6).reshape(-1, size, size, channels)

    def lengths(self, patches: int) -> Feed:
        return {self.cursor: np.array([0, patches]), self.block_cursor: np.array([0, patches // self.block])}

    def feed(self, positions: Array, theta: float) -> Feed:
        """Half of a head's pairs rotate by a patch's first coordinate, and the rest by its second."""
        angles = (positions[..., None].astype(np.float32) / np.float32(theta) ** self.exponents).reshape(
            len(positions), -1
        )
        table = np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)
        return self.lengths(len(positions)) | {self.table: table}
