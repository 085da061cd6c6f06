"""Audio files, decoded by libsndfile."""

import io
from collections.abc import AsyncGenerator
from pathlib import Path

from jird.errors import RequestError
from jird.graph import Array

BLOCK = 1 << 16


async def decode_audio(file: Path | bytes) -> AsyncGenerator[tuple[Array, int], None]:
    """Blocks [samples, channels], each with its sample rate."""
    import soundfile  # it loads a library, which nothing else needs

    try:
        with soundfile.SoundFile(file if isinstance(file, Path) else io.BytesIO(file)) as sound:
            while len(block := sound.read(BLOCK, "float32", always_2d=True)):
                yield block, sound.samplerate
    except soundfile.LibsndfileError as error:
        raise RequestError(
            f"The audio could not be decoded ({error.error_string.rstrip('.')}). Give WAV, FLAC, MP3 or Ogg."
        ) from error
