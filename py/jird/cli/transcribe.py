"""Transcribe an audio file."""

import asyncio
import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import aclosing, closing
from dataclasses import asdict

import jird
from jird.audio.pauses import RATE
from jird.audio.sources import read_audio
from jird.cli import loading
from jird.cli.terminal import say
from jird.speech.transcribe import subtitle_timestamps


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    parser.add_argument(
        "audio", metavar="FILE", help="WAV, FLAC, MP3, M4A, Ogg, WebM or a video, at any rate"
    )
    parser.add_argument("--language", metavar="CODE", help="such as en; it is detected otherwise")
    parser.add_argument("--translate", action="store_true", help="write English, whatever is spoken")
    parser.add_argument("--prompt", metavar="TEXT", help="names and terms, spelled as they should be")
    parser.add_argument(
        "--timestamps", choices=["segment", "word"], help="take times from Whisper; subtitles use segment"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--times", action="store_true", help="start each line with its segment's seconds")
    output.add_argument("--json", action="store_true", help="print the whole result as JSON")
    output.add_argument("--srt", action="store_true", help="print subtitles as SubRip")
    output.add_argument("--vtt", action="store_true", help="print subtitles as WebVTT")


def run(arguments: Namespace) -> None:
    transcript = asyncio.run(_transcribe(arguments))
    for notice in transcript.notices:
        say(notice)
    if arguments.json:
        print(json.dumps(asdict(transcript), indent=2, ensure_ascii=False))
        return
    if arguments.srt or arguments.vtt:  # both are UTF-8, whatever the terminal uses
        sys.stdout.buffer.write((transcript.srt() if arguments.srt else transcript.vtt()).encode())
    if transcript.no_speech:
        say("No speech was heard.")


async def _transcribe(arguments: Namespace) -> jird.Transcript:
    def show(segment: jird.Segment) -> None:
        for part in (arguments.times and segment.words) or [segment]:
            digits = 2 if arguments.timestamps else 1
            times = f"[{part.start:.{digits}f} - {part.end:.{digits}f}] " if arguments.times else ""
            print(times + part.text, flush=True)

    # Refuse a bad file before a model is downloaded for it.
    async with aclosing(read_audio(arguments.audio, RATE, lambda notice: None)) as blocks:
        await anext(blocks)
    with loading.options(arguments) as options:
        model = await jird.load(arguments.model, **options)
    with closing(model):
        subtitles, timestamps = arguments.srt or arguments.vtt, arguments.timestamps
        if subtitles and not timestamps:
            timestamps = subtitle_timestamps(model._runner_for("transcribe"))
        return await model.transcribe(
            arguments.audio,
            language=arguments.language,
            on_segment=None if arguments.json or subtitles else show,
            timestamps=timestamps,
            translate=arguments.translate,
            prompt=arguments.prompt,
        )
