"""Audio files, decoded by the browser a little at a time: see web/extras/audio.ts."""

from collections.abc import AsyncGenerator
from pathlib import Path

import numpy as np
from pyodide.ffi import JsException, to_js

from jird.errors import RequestError
from jird.graph import Array
from jird.host.browser.extras import load_script


async def decode_audio(file: Path | bytes) -> AsyncGenerator[tuple[Array, int], None]:
    """Blocks [samples, channels], each with its sample rate. The file may also be a Blob."""
    script = await load_script("audio")
    blocks = script.decode(to_js(file.read_bytes() if isinstance(file, Path) else file))
    try:
        async for block in blocks:
            yield np.frombuffer(block.samples.to_bytes(), np.float32).reshape(-1, block.channels), block.rate
    except JsException as error:
        raise RequestError(
            f"The audio could not be decoded ({error.message.rstrip('.')}). "
            "Give WAV, FLAC, MP3, or what a browser records."
        ) from error
    finally:
        await blocks.aclose()
