"""Images, by Pillow."""

import asyncio
from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from jird.host.pixels import Filter, Fit, Pixels, require_size, too_large, unreadable

# Pillow's other readers are less tried against hostile files, and one of them starts another program.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")


async def decode(data: bytes, fit: Fit, filter: Filter) -> Pixels:
    try:
        return await asyncio.to_thread(_decode, data, fit, filter)
    except Image.DecompressionBombError as error:
        raise too_large() from error
    except (OSError, ValueError, SyntaxError) as error:
        raise unreadable() from error


def _decode(data: bytes, fit: Fit, filter: Filter) -> Pixels:
    image: Image.Image = Image.open(BytesIO(data), formats=FORMATS)
    require_size(image.height, image.width)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # `convert` would clip these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    height, width = fit(image.height, image.width)
    return np.asarray(image.convert("RGB").resize((width, height), filter.code))
