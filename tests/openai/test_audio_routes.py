"""audio/transcriptions and audio/speech, through OpenAI's client."""

import io
import json
import zlib

import av
import numpy as np
import openai
import pytest
import soundfile
import torch
import transformers
from openai.types.audio import Transcription, TranscriptionVerbose

from api_server import serving_api
from jird.speech.results import wav
from speech_files import CLIPS, read, tiny_kani, whisper_tiny


def transcribe(served, kind, **fields):
    raw = served.client.audio.transcriptions.with_raw_response.create(**fields)
    return kind.model_validate_json(raw.text, strict=True)


def require_whispers_scores(segment, model, features, prompt, suppressed, suppressed_first=()):
    """Scores the segment's tokens with transformers. The end token counts, unless the reply had no room."""
    end, tokens = model.config.eos_token_id, segment.tokens
    with torch.no_grad():
        logits = model(features, decoder_input_ids=torch.tensor([prompt + tokens])).logits[0]
    assert segment.no_speech_prob == pytest.approx(logits[0].softmax(-1)[prompt[-1] - 1].item(), rel=1e-2)
    rows = logits[len(prompt) - 1 :].clone()
    rows[:, [*suppressed, *range(end + 1, rows.shape[1])]] = rows[0, list(suppressed_first)] = -torch.inf
    tokens = tokens + [end] * (rows[-1].argmax().item() == end)
    expected = model._retrieve_avg_logprobs(tuple(rows[: len(tokens)]), torch.tensor(tokens), 0.0)
    assert segment.avg_logprob == pytest.approx(float(expected), abs=1e-3)
    text = segment.text.encode()
    assert segment.compression_ratio == len(text) / len(zlib.compress(text))


def test_verbose_json_has_the_scores_of_transformers(served, whisper):
    samples = read(CLIPS[1])[:21001]
    fields = {"model": "whisper", "file": ("a.wav", wav(samples, 16000)), "temperature": 0}
    more = {"response_format": "verbose_json", "timestamp_granularities": ["segment"]}
    verbose = transcribe(served, TranscriptionVerbose, **fields, **more)
    (segment,) = verbose.segments
    assert (segment.seek, segment.temperature, verbose.duration) == (0, 0, 21001 / 16000)
    extractor = transformers.WhisperFeatureExtractor(21, chunk_length=2)
    features = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    require_whispers_scores(segment, whisper, features, [258, 260], [])
    assert transcribe(served, Transcription, **fields).text == verbose.text
    assert served.client.audio.transcriptions.create(**fields, response_format="text") == verbose.text


def test_seek_is_where_each_window_began(served):
    file = ("a.wav", wav(np.pad(read(CLIPS[1]), (5 * 16000, 0)), 16000))
    verbose = transcribe(
        served, TranscriptionVerbose, model="whisper", file=file, response_format="verbose_json"
    )
    assert verbose.segments and all(
        each.end - 2.01 <= each.seek / 100 <= each.start for each in verbose.segments
    )


def test_a_file_must_be_uploaded_and_must_be_audio(served):
    headers = {"Content-Type": "multipart/form-data"}
    fields = {"model": (None, "whisper"), "file": (None, str(CLIPS[1]))}
    response = served.client._client.post(f"{served.client.base_url}audio/transcriptions", files=fields)
    assert response.status_code == 400 and "must be an uploaded" in response.json()["error"]["message"]
    response = served.client._client.post(response.url, content=b"broken", headers=headers)
    assert response.status_code == 400 and "form cannot be read" in response.json()["error"]["message"]
    with pytest.raises(openai.BadRequestError, match="multipart"):
        served.client.post("audio/transcriptions", cast_to=object, body={"model": "whisper", "file": "a.wav"})
    with pytest.raises(openai.BadRequestError, match="could not be decoded"):
        served.client.audio.transcriptions.create(model="whisper", file=("a.wav", b"no sound"))


@pytest.mark.filterwarnings("ignore:deprecated")  # the client says that of translations
def test_words_need_a_format_that_holds_them_and_translation_a_model_that_can(served):
    audio, fields = served.client.audio, {"model": "whisper", "file": CLIPS[1]}
    with pytest.raises(openai.BadRequestError, match="verbose_json"):
        audio.transcriptions.create(**fields, timestamp_granularities=["word"])
    with pytest.raises(openai.BadRequestError, match="'segment', 'word'"):
        audio.transcriptions.create(**fields, timestamp_granularities=["letter"])
    with pytest.raises(openai.BadRequestError, match="cannot translate"):
        audio.translations.create(**fields)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_real_whispers_scores_and_words_are_those_of_transformers():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_tiny())
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(whisper_tiny())
    inputs = extractor(read(CLIPS[1]), sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
    wanted = {"return_token_timestamps": True, "output_scores": True, "return_segments": True}
    (made,) = model.generate(**inputs, return_timestamps=True, **wanted)["segments"][0]
    scores = torch.stack(made["result"]["scores"]).log_softmax(-1).max(-1).values
    with serving_api(whisper_tiny()) as served:
        fields = {"model": whisper_tiny().name, "file": CLIPS[1]}
        more = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
        verbose = transcribe(served, TranscriptionVerbose, **fields, **more)
        translated = served.client.audio.translations.create(
            **fields, prompt="A novel.", response_format="vtt"
        )
    (segment,) = verbose.segments
    assert (verbose.language, segment.tokens) == ("en", made["tokens"][1:-1].tolist())
    assert segment.avg_logprob == pytest.approx(scores.mean().item(), abs=1e-3)
    assert [word.word for word in verbose.words[:3]] == ["He", "was", "not"]
    assert [word.end for word in verbose.words[:3]] == pytest.approx(made["token_timestamps"][1:4], abs=0.1)
    assert translated.startswith("WEBVTT\n\n00:00:00.") and "young man" in translated


@pytest.fixture(scope="module")
def speak():
    request = json.loads((tiny_kani() / "request.json").read_text())
    text, _ = request.pop("text"), request.pop("language")  # en_us, which is the default voice
    with serving_api(tiny_kani() / "kani", codec=tiny_kani() / "short", dtype="f32") as served:
        fields = {
            "model": "kani",
            "input": text,
            "voice": "alloy",
            "extra_body": request | {"temperature": 0},
        }
        yield lambda **given: served.client.audio.speech.create(**fields | given)


@pytest.mark.slow
def test_speech_is_the_reference_audio_in_each_format(speak):
    expected = np.load(tiny_kani() / "expected.npz")["plain_short"]
    samples, rate = soundfile.read(io.BytesIO(speak(response_format="wav", voice="en_us").content))
    np.testing.assert_allclose(samples, expected, atol=2e-4)
    seconds = len(expected) / rate
    assert len(speak(response_format="pcm").content) / 2 / 24000 == pytest.approx(seconds, abs=1e-3)
    for asked, codec in [(openai.omit, "mp3"), ("opus", "opus"), ("aac", "aac"), ("flac", "flac")]:
        with av.open(io.BytesIO(speak(response_format=asked).content)) as file:
            assert file.streams.audio[0].codec.canonical_name == codec
            heard = sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))
        assert seconds - 1e-3 <= heard < seconds + 0.1  # a lossy codec pads its frames


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"voice": "bob"}, "en_us"),
        ({"speed": 2}, "speed"),
        ({"input": "a" * 4097}, "4,096"),
        ({"input": ""}, "no words"),
    ],
)
def test_wrong_speech_requests_are_refused(speak, fields, named):
    for kind in "mp3", "pcm":
        with pytest.raises(openai.BadRequestError, match=named):
            speak(response_format=kind, **fields)
