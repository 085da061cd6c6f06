"""`model.transcribe`: a recording of any length, clip by clip."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from jird.audio.pauses import RATE, cut_at_pauses, speech_span
from jird.audio.sources import read_audio
from jird.errors import RequestError, UnsupportedError
from jird.graph import Array
from jird.speech.alignment import split_words
from jird.speech.results import ScoredSegment, Segment, Transcript, Word
from jird.speech.timestamps import FRAME_RATE, LATEST_START, Span, spans
from jird.speech.transcriber import ClipOptions, ClipTokens, Transcriber
from jird.text import Tokenizer
from jird.text.tokenizer.tokenizer import checked_text, token_bytes

UNSPACED = {"ja", "km", "lo", "my", "th", "yue", "zh"}  # languages that put nothing between words
FRAME = RATE // FRAME_RATE  # samples
LONGEST_TOKEN = 64  # characters, generously. It bounds how much of a long prompt is tokenised.


async def transcribe(
    transcriber: Transcriber,
    tokenizer: Tokenizer,
    audio: object,
    sample_rate: int = RATE,
    on_segment: Callable[[Segment], object] | None = None,
    *,
    language: str | None = None,
    timestamps: str | None = None,
    translate: bool = False,
    prompt: str | None = None,
    scored: bool = False,
) -> Transcript:
    """Transcribes a recording. Other requests may run between its clips.

    With `scored`, each segment is a `ScoredSegment`.
    """
    if not (on_segment is None or callable(on_segment)):
        raise RequestError(f"on_segment must be a function, not {on_segment!r}.")
    transcriber.require_open()
    notices: list[str] = []
    options = ClipOptions(
        _language_code(language, list(transcriber.special.languages)),
        _checked_translate(translate, transcriber),
        _prompt_ids(prompt, transcriber, tokenizer, notices.append),
        _checked_timestamps(timestamps, transcriber),
        scored,
    )
    segments: list[Segment] = []
    spoken: Counter[str | None] = Counter()
    text, offset = "", 0
    async with aclosing(read_audio(audio, sample_rate, notices.append)) as blocks:
        async for clip in cut_at_pauses(blocks, transcriber.network.longest_clip):
            async for segment, found in _segments(transcriber, tokenizer, clip, offset, options):
                segments.append(segment)
                text += f" {segment.text}" if text and _spaced(found, options) else segment.text
                spoken[found] += len(segment.token_ids)
                if on_segment:
                    on_segment(segment)
            offset += len(clip)
    commonest = spoken.most_common(1)[0][0] if spoken else None
    return Transcript(text, segments, commonest, not segments, offset / RATE, tuple(notices))


def subtitle_timestamps(transcriber: Transcriber) -> str | None:
    """What subtitles need of a model. One that has no timestamps gives a cue for each clip."""
    return "segment" if transcriber.special.timestamps else None


async def _segments(
    transcriber: Transcriber, tokenizer: Tokenizer, clip: Array, offset: int, options: ClipOptions
) -> AsyncGenerator[tuple[Segment, str | None], None]:
    """The segments of a clip that starts at sample `offset`, each with its language."""
    while speech := speech_span(clip):
        decoded = await transcriber.execute(partial(transcriber.transcribe_clip, clip, options))
        done = len(clip)
        if not options.timestamps:
            found, bounds = [Span(speech[0] // FRAME, speech[1] // FRAME, slice(None))], speech
        else:
            found = spans(decoded.ids, transcriber.special.timestamps)
            if len(found) > 1 and found[-1].end is None:  # Whisper asks for another window from there
                found.pop()
                done = min((found[-1].end or 0) * FRAME, done)
            # No token can say that the speech starts late, and one may name a time after the clip.
            bounds = speech[0] if speech[0] > LATEST_START * FRAME else 0, done
        for span in found:
            if segment := _segment(tokenizer, decoded, span, offset, bounds, options):
                yield segment, decoded.language
        clip, offset = clip[done:], offset + done


def _segment(
    tokenizer: Tokenizer,
    decoded: ClipTokens,
    span: Span,
    offset: int,
    bounds: tuple[int, int],
    options: ClipOptions,
) -> Segment | None:
    """Its times lie between the samples of `bounds`, which count from `offset`."""

    def seconds(frame: int | None) -> float:
        sample = bounds[1] if frame is None else min(max(frame * FRAME, bounds[0]), bounds[1])
        return (offset + sample) / RATE

    ids, words = decoded.ids[span.text], []
    if not (text := tokenizer.decode(ids, skip_special_tokens=True).strip()):
        return None
    start, end = seconds(span.start), seconds(span.end)
    if options.timestamps == "word":
        edges = decoded.ends[span.text.start - 1 :]  # the first token starts where its timestamp ends
        for word, part in split_words(token_bytes(tokenizer, ids), _spaced(decoded.language, options)):
            words.append(Word(word, seconds(edges[part.start]), seconds(edges[part.stop])))
    if not options.scored:
        return Segment(start, end, text, ids, words=words)
    mean = sum(decoded.logprobs) / len(decoded.logprobs)
    return ScoredSegment(start, end, text, ids, offset / RATE, mean, decoded.no_speech_prob, words=words)


def _spaced(language: str | None, options: ClipOptions) -> bool:
    return options.translate or language not in UNSPACED


def _checked_timestamps(timestamps: str | None, transcriber: Transcriber) -> str | None:
    if not (timestamps is None or (isinstance(timestamps, str) and timestamps in ("segment", "word"))):
        raise RequestError(f'timestamps must be "segment" or "word", not {timestamps!r:.80}.')
    if timestamps and not transcriber.special.timestamps:
        raise UnsupportedError(
            "This model has no timestamp tokens. Load Whisper, or omit timestamps for a segment to each clip."
        )
    if timestamps == "word":
        assert transcriber.alignment_heads  # which refuses a checkpoint that names none
    return timestamps


def _checked_translate(translate: object, transcriber: Transcriber) -> bool:
    if not isinstance(translate, bool):
        raise RequestError(f"translate must be true or false, not {translate!r:.80}. It gives only English.")
    if translate and transcriber.special.translate is None:
        raise UnsupportedError(
            "This model knows one language, and cannot translate. Load a multilingual Whisper, such as "
            "openai/whisper-small."
        )
    return translate


def _prompt_ids(
    prompt: object, transcriber: Transcriber, tokenizer: Tokenizer, notify: Callable[[str], object]
) -> list[int]:
    """The end of the prompt, which may take up to half of the context."""
    if prompt is None or not (text := checked_text("prompt", prompt).strip()):
        return []
    special, context = transcriber.special, transcriber.step.context
    if special.previous is None:
        raise UnsupportedError("This model takes no prompt. Omit it, or load Whisper.")
    if (most := min(context // 2 - 1, context - 6)) < 1:
        raise RequestError(f"A context of {context} leaves no room for a prompt. Omit context.")
    ids = tokenizer.encode(" " + text[-most * LONGEST_TOKEN :])
    if max(ids) >= special.end:
        raise RequestError(f"The prompt holds the special token {tokenizer.decode([max(ids)])}. Remove it.")
    if len(ids) > most:
        notify(f"The prompt is too long, so only its last {most} tokens were used.")
    return ids[-most:]


def _language_code(language: object, codes: list[str]) -> str | None:
    """The code of a language, without its region: en-GB is en. A monolingual model ignores the option."""
    if language is None or (isinstance(language, str) and not codes):
        return None
    if (code := str(language).strip().lower().replace("_", "-").partition("-")[0]) not in codes:
        raise RequestError(
            f"language must be a code that the model knows ({', '.join(codes)}), not {language!r:.80}."
        )
    return code
