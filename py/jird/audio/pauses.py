"""Tells speech from silence by its level, and cuts a long recording where nobody speaks."""

from collections.abc import AsyncGenerator, AsyncIterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jird.graph import Array

RATE = 16000  # what every model here listens at
FRAME = RATE // 50
PAUSE = 15  # frames
SHORTEST_CLIP = 15
LEAST_SPEECH = 5
FAINTEST = 5e-5  # about the noise of 16-bit samples
CONTRAST = 2.5  # between speech and what lies behind it


def speech_span(samples: Array) -> tuple[int, int] | None:
    """The samples at which speech starts and ends. Silence, a steady hum or hiss, and a click have none."""
    levels = _levels(samples)
    if len(levels) < SHORTEST_CLIP or levels.max() < FAINTEST:
        return None
    # A microphone starts with exact zeros, which say nothing of the room.
    background = np.percentile(levels[levels > 0], 10)
    loud = np.flatnonzero(levels > max(CONTRAST * background, FAINTEST))
    return (int(loud[0]) * FRAME, int(loud[-1] + 1) * FRAME) if len(loud) >= LEAST_SPEECH else None


async def cut_at_pauses(blocks: AsyncIterable[Array], longest: int) -> AsyncGenerator[Array, None]:
    """The same samples, in clips of at most `longest`. It holds one clip and one block at a time."""
    held: list[Array] = []
    count = 0
    async for block in blocks:
        held.append(block)
        count += len(block)
        while count > longest:
            samples = np.concatenate(held)
            cut = longest // 2 + _pause(samples[longest // 2 : longest])
            held, count = [samples[cut:]], count - cut
            yield samples[:cut]
    if count:
        yield np.concatenate(held)


def _pause(samples: Array) -> int:
    """The middle of the last stretch that is about as quiet as any."""
    stretches = sliding_window_view(_levels(samples), PAUSE).mean(axis=1)
    last = np.flatnonzero(stretches <= 1.2 * stretches.min() + FAINTEST)[-1]
    return (int(last) + PAUSE // 2) * FRAME


def _levels(samples: Array) -> Array:
    """The RMS of each frame's slope, in which an offset or a rumble counts for little."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    return np.asarray(np.sqrt(np.mean(np.diff(frames) ** 2, axis=1)))
