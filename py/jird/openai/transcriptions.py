"""Transcriptions."""

import zlib
from contextlib import suppress

from jird.errors import RequestError
from jird.model import Model
from jird.openai.fields import Json, one_of, read_fields
from jird.speech.results import ScoredSegment, Segment
from jird.speech.transcribe import subtitle_timestamps, transcribe

FRAME_RATE = 100  # of Whisper's spectrogram, whose frames `seek` counts
FIELDS = "file", "language", "prompt", "response_format", "timestamp_granularities"


async def create(model: Model, body: Json, translate: bool = False) -> Json | str:
    given = read_fields(_typed(body), FIELDS, {"temperature": 0, "stream": False})
    kind = one_of(given, "response_format", "json", "verbose_json", "text", "srt", "vtt")
    if isinstance(file := given.get("file", ""), str):  # `transcribe` would take it for a path
        raise RequestError("file must be an uploaded audio file, not a name or an address.")
    transcriber, language = model._runner_for("transcribe"), given.get("language")
    timed, words = kind not in ("json", "text"), "word" in _granularities(given)
    if words and not timed:
        raise RequestError(
            f"{kind} has no place for the times of words. Set response_format to verbose_json."
        )
    transcript = await transcribe(
        transcriber,
        model.tokenizer,
        file,
        language=language,
        timestamps="word" if words else subtitle_timestamps(transcriber) if timed else None,
        translate=translate,
        prompt=given.get("prompt"),
        scored=kind == "verbose_json",
    )
    response: Json = {
        "text": transcript.text,
        **({"notices": list(transcript.notices)} if transcript.notices else {}),
    }
    match kind:
        case "text":
            return transcript.text
        case "srt":
            return transcript.srt()
        case "vtt":
            return transcript.vtt()
        case "json":
            return response
    if words:
        response["words"] = [
            {"word": word.text, "start": word.start, "end": word.end}
            for segment in transcript.segments
            for word in segment.words
        ]
    return response | {
        "language": "en" if translate else transcript.language or language or "unknown",
        "duration": transcript.seconds,
        "segments": [{"id": index} | _verbose(each) for index, each in enumerate(transcript.segments)],
    }


def _granularities(given: Json) -> list[str]:
    """A form whose field lacks the [] gives one name."""
    value = given.get(key := "timestamp_granularities", [])
    return [
        one_of({key: each}, key, "segment", "word") for each in (value if type(value) is list else [value])
    ]


def _typed(body: Json) -> Json:
    """Reads the number and the boolean that a form can hold only as strings."""
    typed = dict(body)
    if isinstance(temperature := body.get("temperature"), str):
        with suppress(ValueError):
            typed["temperature"] = float(temperature)
    if body.get("stream") in ("false", "False"):
        typed["stream"] = False
    return typed


def _verbose(segment: Segment) -> Json:
    assert isinstance(segment, ScoredSegment)
    text = segment.text.encode()
    return {
        "seek": round(segment.clip_start * FRAME_RATE),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.token_ids,
        "temperature": 0.0,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": segment.no_speech_prob,
    }
