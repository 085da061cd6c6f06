"""What the image decoders of both hosts have in common, and the resampling that a browser lacks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jird.errors import RequestError

MAX_PIXELS = 80_000_000
PRECISION = 22  # bits after the point in a tap's weight
STRIP = 1 << 20  # pixels at a time. A whole photo would swell the wasm heap for good.

Pixels = NDArray[np.uint8]
Fit = Callable[[int, int], tuple[int, int]]
"""From an image's height and width to those that it is to be scaled to."""


def require_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise too_large()


def too_large() -> RequestError:
    return RequestError(f"It has more than {MAX_PIXELS // 10**6} megapixels. Scale it down.")


def unreadable() -> RequestError:
    return RequestError("It is damaged, or in a format that cannot be read here. Save it as JPEG or PNG.")


class Filter(NamedTuple):
    code: int  # Pillow's, which is also `resample` in a processor's settings
    radius: int
    weight: Callable[[NDArray[np.float64]], NDArray[np.float64]]  # of a pixel, by its distance


LANCZOS = Filter(1, 3, lambda x: np.sinc(x) * np.sinc(x / 3))
BILINEAR = Filter(2, 1, lambda x: 1 - x)
BICUBIC = Filter(
    3, 2, lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
)


def resize(pixels: Pixels, height: int, width: int, filter: Filter) -> Pixels:
    """Across and then down, as Pillow does."""
    for size in width, height:
        pixels = pixels.swapaxes(0, 1)
        if size != len(pixels):
            resample, step = Resampler(len(pixels), size, filter), max(STRIP // max(len(pixels), size), 1)
            strips = [resample(pixels[:, at : at + step]) for at in range(0, pixels.shape[1], step)]
            pixels = np.concatenate(strips, axis=1)
    return pixels


class Resampler:
    """Scales the first axis to the very values that Pillow gives, which is what models were trained on.

    A canvas has a filter of its own, and each browser's is different.
    """

    def __init__(self, before: int, after: int, filter: Filter) -> None:
        stretch = max(before / after, 1)
        centres, reach = (np.arange(after) + 0.5) * (before / after), filter.radius * stretch
        taps = np.floor(centres - reach + 0.5) + np.arange(np.ceil(2 * reach))[:, None]
        x = np.abs(taps + 0.5 - centres) / stretch
        weights = filter.weight(x) * ((x < filter.radius) & (taps >= 0) & (taps < before))
        weights *= 2**PRECISION / weights.sum(axis=0)
        self.taps = taps.clip(0, before - 1).astype(np.intp)
        self.weights = np.trunc(weights + np.copysign(0.5, weights)).astype(np.int32)

    def __call__(self, pixels: Pixels) -> Pixels:
        rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
        sums = np.full((self.taps.shape[1], rows.shape[1]), 2 ** (PRECISION - 1), np.int32)
        for taps, weights in zip(self.taps, self.weights, strict=True):
            sums += rows[taps] * weights[:, None]
        return (sums >> PRECISION).clip(0, 255).astype(np.uint8).reshape(-1, *pixels.shape[1:])
