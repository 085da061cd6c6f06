"""The results of transcription and of speech synthesis."""

import io
import os
import wave
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from jird.graph import Array
from jird.speech import subtitles


@dataclass(frozen=True)
class Word:
    text: str  # with its punctuation, and without spaces around it
    start: float  # seconds into the recording
    end: float


@dataclass(frozen=True)
class Segment:
    start: float  # seconds into the recording
    end: float
    text: str
    token_ids: list[int]  # the generated tokens, without the timestamps and the end token
    words: list[Word] = field(default_factory=list, kw_only=True)  # only with timestamps="word"


@dataclass(frozen=True)
class ScoredSegment(Segment):
    """A segment with Whisper's measures of confidence, for OpenAI's `verbose_json`."""

    clip_start: float  # seconds into the recording at which the model's window began
    avg_logprob: float
    no_speech_prob: float


@dataclass(frozen=True)
class Transcript:
    text: str
    segments: list[Segment]
    language: str | None  # a code such as "en", from a model that knows several
    no_speech: bool
    seconds: float  # of the recording
    notices: tuple[str, ...] = ()  # why a part of the file, or of the prompt, may be missing

    def srt(self) -> str:
        """Subtitles as SubRip."""
        return subtitles.srt(map(asdict, self.segments))

    def vtt(self) -> str:
        """Subtitles as WebVTT."""
        return subtitles.vtt(map(asdict, self.segments))


@dataclass(frozen=True, eq=False)
class Audio:
    samples: Array  # f32 from -1 to 1, one channel
    sample_rate: int

    def wav(self) -> bytes:
        """A WAV file of 16-bit samples."""
        return wav(self.samples, self.sample_rate)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `wav()`."""
        Path(path).write_bytes(self.wav())


def wav(samples: Array, sample_rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, sample_rate, 0, "NONE", ""))
        writer.writeframes(pcm(samples))
    return file.getvalue()


def pcm(samples: Array) -> bytes:
    """16-bit samples with no header."""
    return bytes(np.rint(np.clip(samples, -1, 1) * 32767).astype(np.int16).tobytes())
