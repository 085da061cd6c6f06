"""Images, by the browser's own decoder."""

import asyncio
from typing import Any

import js
import numpy as np
from pyodide.ffi import JsException, to_js

from jird.errors import UnsupportedError
from jird.host.browser.ffi import plain
from jird.host.pixels import STRIP, Filter, Fit, Pixels, Resampler, require_size, resize, unreadable


async def decode(data: bytes, fit: Fit, filter: Filter) -> Pixels:
    if not hasattr(js, "createImageBitmap"):
        raise UnsupportedError("Node has no image decoder. Send images from a browser, or from Python.")
    options = {"imageOrientation": "from-image", "colorSpaceConversion": "none"}
    try:
        bitmap = await js.createImageBitmap(js.Blob.new(js.Array.of(to_js(data))), plain(options))
    except JsException as error:
        raise unreadable() from error
    try:
        require_size(bitmap.height, bitmap.width)
        return await _scaled(bitmap, *fit(bitmap.height, bitmap.width), filter)
    except JsException as error:  # a canvas is only so wide
        raise unreadable() from error
    finally:
        bitmap.close()


async def _scaled(bitmap: Any, height: int, width: int, filter: Filter) -> Pixels:
    """Strip by strip, since a whole photo would exceed Safari's canvas."""
    rows = min(max(STRIP // max(bitmap.width, width), 1), bitmap.height)
    canvas = js.OffscreenCanvas.new(bitmap.width, rows).getContext("2d", plain({"willReadFrequently": True}))
    canvas.fillStyle = "white"
    across = Resampler(bitmap.width, width, filter)
    narrowed = np.empty((bitmap.height, width, 3), np.uint8)
    for top in range(0, bitmap.height, rows):
        strip = narrowed[top : top + rows]
        canvas.fillRect(0, 0, bitmap.width, rows)
        canvas.drawImage(bitmap, 0, -top)
        rgba = np.frombuffer(canvas.getImageData(0, 0, bitmap.width, len(strip)).data.to_bytes(), np.uint8)
        strip[:] = across(rgba.reshape(len(strip), -1, 4)[..., :3].swapaxes(0, 1)).swapaxes(0, 1)
        await asyncio.sleep(0)  # lets an abort in
    return resize(narrowed, height, width, filter)
