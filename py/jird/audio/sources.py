"""Whatever a user gives as audio, as one channel at the rate that models listen at."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Any

import numpy as np

from jird import host
from jird.audio.pauses import RATE
from jird.audio.resample import Resampler
from jird.errors import RequestError
from jird.graph import Array

RATES = range(1000, 768001)
MOST_CHANNELS = 32
LOUDEST = 100  # gain may take a sample past 1, but this far only integers that were not scaled
BLOCK = 1 << 16

Blocks = AsyncGenerator[tuple[Array, int], None]


async def listen(audio: object, sample_rate: int) -> AsyncGenerator[Array, None]:
    """Blocks of f32. `sample_rate` is that of bare samples; a file has its own."""
    resampler, current = Resampler(RATE, RATE), RATE
    async with aclosing(_open(audio, sample_rate)) as blocks:
        async for block, rate in blocks:
            if not isinstance(rate, int | np.integer) or rate not in RATES:
                raise RequestError(
                    f"A sample rate must be a whole number from {RATES[0]:,} to {RATES[-1]:,}, not {rate!r}."
                )
            if not np.isfinite(block).all():
                raise RequestError("The audio has samples that are not finite. Give floats from -1 to 1.")
            if (peak := np.abs(block).max(initial=0)) > LOUDEST:
                raise RequestError(
                    f"The audio has a sample of size {peak:,.0f}. Give floats from -1 to 1: "
                    "divide 16-bit samples by 32,768."
                )
            if rate != current:
                yield resampler.finish()
                resampler, current = Resampler(int(rate), RATE), rate
            yield resampler.push(block.mean(axis=1, dtype=np.float32))
    yield resampler.finish()


def _open(audio: Any, sample_rate: int) -> Blocks:
    if isinstance(audio, str | os.PathLike):
        if not os.path.isfile(path := os.path.expanduser(audio)):  # noqa: PTH111, PTH113 (these never raise)
            raise RequestError(f"There is no file {path:.300}. Give an audio file, or its samples.")
        return host.decode_audio(Path(path))
    if isinstance(audio, bytes | bytearray) or hasattr(audio, "arrayBuffer"):  # the last is a Blob
        return host.decode_audio(audio)
    return _sliced(audio, sample_rate)


async def _sliced(audio: Any, rate: int) -> Blocks:
    wrong = "Audio must be a file, or floats from -1 to 1 as [samples] or [samples, channels]"
    try:
        given = np.asarray(audio)
    except ValueError as error:
        raise RequestError(f"{wrong}: {error}") from error
    samples = given[:, None] if given.ndim == 1 else given
    if samples.dtype.kind != "f" or samples.ndim != 2 or not 0 < samples.shape[1] <= MOST_CHANNELS:
        found = f"{given.dtype} of shape {list(given.shape)}" if given.ndim else f"{audio!r:.80}"
        raise RequestError(f"{wrong}, not {found}.")
    for start in range(0, len(samples), BLOCK):
        yield samples[start : start + BLOCK], rate
