"""Audio files, decoded by libsndfile."""

import io
from collections.abc import AsyncGenerator
from pathlib import Path

from jird.errors import RequestError
from jird.graph import Array

BLOCK = 1 << 16
TAGS = 1 << 13  # bytes that may follow the sound of an MP3


async def decode_audio(file: Path | bytes) -> AsyncGenerator[tuple[Array, int], None]:
    """Blocks [samples, channels], each with its sample rate."""
    import soundfile  # it loads a library, which nothing else needs

    with io.FileIO(file) if isinstance(file, Path) else io.BytesIO(file) as stream:
        stream.name = ""  # soundfile would believe its ending
        try:
            with soundfile.SoundFile(stream) as sound:
                sound.seekable = lambda: False  # a seek after each read fails in a FLAC of unknown length
                while len(block := sound.read(BLOCK, "float32", always_2d=True)):
                    yield block, sound.samplerate
                # It reads no more than the length that the first frame gives, or that it guesses from it.
                if sound.format == "MP3" and len(stream.read(TAGS + 1) or b"") > TAGS:
                    raise RequestError(
                        "This MP3 does not state its whole length. Save it again, as any format."
                    )
        except soundfile.LibsndfileError as error:
            raise RequestError(
                f"The audio could not be decoded ({error.error_string.rstrip('.')}). "
                "Give a whole WAV, FLAC, MP3 or Ogg file. Only a browser reads M4A, MP4 and WebM."
            ) from error
