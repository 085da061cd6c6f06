"""Whisper's timestamps, translation and prompt against transformers, and the subtitle files."""

import asyncio
import io
import json
import shutil
from contextlib import closing
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile
import torch
import transformers
from transformers.models.whisper.generation_whisper import _dynamic_time_warping
from transformers.models.whisper.tokenization_whisper import _combine_tokens_into_words

import jird
from jird.cli import main
from jird.speech.alignment import split_words, warp
from jird.speech.timestamps import apply_rules
from jird.text.tokenizer.tokenizer import token_bytes
from speech_files import CLIPS, read, real_whisper, save_small_whisper, whisper_tiny

FULL = pytest.mark.full
RATE = 16000


def joined(*clips):
    return np.concatenate([np.pad(read(CLIPS[i]), (0, RATE // 2)) for i in clips])


@pytest.fixture(scope="module")
def whisper():
    with closing(asyncio.run(jird.load(whisper_tiny(), device="cpu"))) as model:
        yield model


@pytest.fixture(scope="module")
def pipeline():
    return greedy_pipeline(whisper_tiny())


def greedy_pipeline(folder):
    pipe = transformers.pipeline("automatic-speech-recognition", folder)
    return lambda samples, unit, **options: pipe(
        samples.copy(), return_timestamps=unit, generate_kwargs={"num_beams": 1, **options}
    )


def require_same(parts, chunks, seconds):
    """Ours end with the recording, which transformers' may overrun."""
    assert [part.text for part in parts] == [chunk["text"].strip() for chunk in chunks]
    expected = np.minimum([chunk["timestamp"] for chunk in chunks], seconds)
    np.testing.assert_allclose([(part.start, part.end) for part in parts], expected, atol=0.1 + 1e-9)


def words_of(transcript):
    return [word for segment in transcript.segments for word in segment.words]


def test_the_rules_allow_what_transformers_allows():
    random, end, timestamps = np.random.default_rng(0), 11, range(15, 96)
    settings = transformers.GenerationConfig(
        no_timestamps_token_id=14, eos_token_id=end, max_initial_timestamp_index=50
    )
    theirs, allowed = transformers.WhisperTimeStampLogitsProcessor(settings, 1), np.arange(96) <= end
    for _ in range(20):
        ids = []
        while end not in ids and len(ids) < 20:
            logits = random.normal(size=96) * 2 + np.where(np.arange(96) < end, 4, -np.arange(96) / 30)
            logits[end + 1 : 15] = -np.inf
            scores = apply_rules(logits, allowed, ids, timestamps, end)
            np.testing.assert_array_equal(
                scores, theirs(torch.tensor([[0, *ids]]), torch.tensor(logits[None]))[0]
            )
            ids.append(int(np.argmax(scores + random.gumbel(size=96))))


def test_warping_finds_the_path_of_transformers():
    random = np.random.default_rng(0)
    for shape in [(1, 1), (1, 9), (9, 1), *random.integers(2, 40, (40, 2))]:
        costs = random.normal(size=shape)
        rows, columns = _dynamic_time_warping(costs)
        np.testing.assert_array_equal(warp(costs), columns[np.diff(rows, prepend=-1) > 0])


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("english", ' "Well," he said (twice), it\'s ill-disposed: 3.5% of naïve 🐭 owners!'),
        ("spanish", " ¿Dónde está el jerbo? ¡Aquí!"),
        ("japanese", "スナネズミは、砂漠に穴を掘る。鬱蒼"),
    ],
)
def test_words_are_those_of_transformers(whisper, language, text):
    ids = whisper.tokenizer.encode(text)
    theirs = transformers.WhisperTokenizer.from_pretrained(whisper_tiny())
    words, _, places = _combine_tokens_into_words(theirs, ids, language)
    assert split_words(token_bytes(whisper.tokenizer, ids), language != "japanese") == [
        (word.strip(), slice(each[0], each[-1] + 1)) for word, each in zip(words, places, strict=True)
    ]


@pytest.mark.slow
async def test_words_have_the_times_of_transformers(whisper, pipeline):
    result = await whisper.transcribe(samples := joined(1, 4), timestamps="word")
    require_same(words_of(result), pipeline(samples, "word")["chunks"], result.seconds)


@FULL
@pytest.mark.parametrize(("size", "device"), [("tiny", "cpu"), ("base", "cpu"), ("tiny", "gpu")])
async def test_segments_and_words_of_several_sentences(size, device):
    samples, pipeline, seen = joined(0, 1, 2, 3, 4), greedy_pipeline(real_whisper(size)), []
    with closing(await jird.load(real_whisper(size), device=device)) as model:
        result = await model.transcribe(samples, timestamps="word", on_segment=seen.append)
    assert len(seen) >= 4 and seen == result.segments
    require_same(result.segments, pipeline(samples, True)["chunks"], result.seconds)
    require_same(words_of(result), pipeline(samples, "word")["chunks"], result.seconds)


@FULL
async def test_times_go_on_through_a_long_recording_and_skip_its_silence(whisper):
    samples = np.concatenate([np.zeros(12 * RATE, np.float32), joined(0, 1, 2, 3, 4, 1)])
    result = await whisper.transcribe(samples, timestamps="word")
    words = words_of(result)
    assert 12 <= result.segments[0].start <= words[0].start < 12.6
    assert all(a.start <= a.end <= b.start for a, b in pairwise(words)) and words[-1].end <= result.seconds
    # The two are the same sound, 20 s apart and in different windows.
    first, second = (word.end for word in words if word.text == "young")
    assert second - first == pytest.approx(len(joined(1, 2, 3, 4)) / RATE, abs=0.1)
    assert " ".join(word.text for word in words).replace(" -", "-") == result.text


@FULL
async def test_a_prompt_and_translation_give_the_text_of_transformers(whisper, pipeline):
    samples, prompt = read(CLIPS[0]), "MR. JOHN DASHWOOD OF NORLAND PARK."
    ids = transformers.WhisperTokenizer.from_pretrained(whisper_tiny()).get_prompt_ids(prompt, "pt")
    plain = await whisper.transcribe(samples)
    for timestamps in None, "segment":
        result = await whisper.transcribe(samples, prompt=prompt, timestamps=timestamps)
        assert (
            plain.text != result.text == pipeline(samples, bool(timestamps), prompt_ids=ids)["text"].strip()
        )
    result = await whisper.transcribe(samples, language="de", translate=True)
    assert result.text == pipeline(samples, False, language="de", task="translate")["text"].strip()
    assert result.text != (await whisper.transcribe(samples, language="de")).text


async def test_wrong_options_are_refused_before_the_audio_is_read(whisper, tmp_path):
    shutil.copytree(whisper_tiny(), tmp_path / "distilled")
    settings = json.loads((path := tmp_path / "distilled/generation_config.json").read_text())
    path.write_text(json.dumps(settings | {"alignment_heads": [[7, 0]]}))
    distilled = await jird.load(tmp_path / "distilled", device="cpu")
    plain = await jird.load(save_small_whisper(tmp_path / "small")[0], device="cpu")
    for model, options, message in [
        (whisper, {"timestamps": True}, '"segment" or "word"'),
        (whisper, {"translate": "de"}, "only English"),
        (whisper, {"prompt": ["Norland"]}, "prompt must be a str"),
        (whisper, {"prompt": "a <|de|> b"}, r"special token <\|de\|>"),
        (plain, {"timestamps": "segment"}, "no timestamp tokens"),
        (plain, {"translate": True}, "multilingual"),
        (distilled, {"timestamps": "word"}, "alignment_heads"),
    ]:
        with pytest.raises(jird.JirdError, match=message):
            await model.transcribe("absent.wav", **options)
    assert "last 223 tokens" in (await whisper.transcribe([], prompt="la " * 10**6)).notices[0]


def cues(text, kind):
    """As FFmpeg reads them."""
    with av.open(io.BytesIO(text.encode()), format=kind) as file:
        return [
            (each.pts / 1000, (each.pts + each.duration) / 1000, bytes(each).decode())
            for each in file.demux()
            if each.size
        ]


def test_a_player_reads_the_subtitles():
    text = "Mr. Jird digs. " + "la " * 30 + "ill-bred"
    spoken = text.replace("-", " -").split()
    words = [jird.Word(word, 4000 + i, 4000.5 + i) for i, word in enumerate(spoken)]
    segments = [jird.Segment(0.25, 59.9996, "<b>R&D\n\n--> é", []), jird.Segment(0, 0, text, [], words=words)]
    transcript = jird.Transcript("", segments, None, False, 5000)
    rest = [
        (4000, 4002.5, "Mr. Jird digs."),
        (4003, 4030.5, "la " * 27 + "la"),
        (4031, 4034.5, "la la ill-bred"),
    ]
    assert cues(transcript.srt(), "srt") == [(0.25, 60, "<b>R&D → é"), *rest]
    assert cues(transcript.vtt(), "webvtt") == [(0.25, 60, "&lt;b&gt;R&amp;D --&gt; é"), *rest]


@FULL
def test_the_command_writes_subtitles(pipeline, tmp_path, capsys, monkeypatch):
    soundfile.write(path := tmp_path / "talk.wav", samples := joined(0, 1, 2, 3, 4), RATE, "FLOAT")
    expected = [(*each["timestamp"], each["text"].strip()) for each in pipeline(samples, True)["chunks"]]
    monkeypatch.setattr(
        "sys.argv", ["jird", "transcribe", str(whisper_tiny()), str(path), "--device=cpu", "--srt"]
    )
    assert main() == 0
    assert cues(capsys.readouterr().out, "srt") == expected
