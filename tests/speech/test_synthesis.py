"""Kani and NanoCodec, against their reference implementations."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file

import jird
from jird import host, loader
from jird.compiler import NumPyBackend
from jird.graph import Sampling
from jird.runtime import pace
from speech_files import tiny_kani

FULL = pytest.mark.full


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(tiny_kani() / "expected.npz"))


@pytest.fixture(scope="module")
def greedy():
    """The request that the makers' code answered."""
    return json.loads((tiny_kani() / "request.json").read_text()) | {"temperature": 0}


def load(codec="short", device="cpu", **options):
    return jird.load(tiny_kani() / "kani", "f32", device=device, codec=tiny_kani() / codec, **options)


@pytest.fixture(scope="module")
def model():
    with closing(asyncio.run(load())) as model:
        yield model


@pytest.mark.parametrize("voice", ["plain", "cloned"])
async def test_the_language_model_gives_the_reference_logits(model, expected, greedy, voice):
    synthesizer, tokens = model._runner, expected[f"{voice}_tokens"].tolist()
    row = synthesizer.speaker_row(expected["speaker"]) if voice == "cloned" else None
    prompt = synthesizer.prompt(
        model.tokenizer.encode(f"en_us: {greedy['text']}", add_special_tokens=True), row
    )
    codes = tokens[-greedy["max_tokens"] :]
    assert prompt.ids + codes == tokens
    logits = await synthesizer.logits(replace(prompt, ids=[*prompt.ids, *codes[:-1]]))
    np.testing.assert_allclose(logits[-1, 64410:], expected[f"{voice}_logits"], atol=1e-4)


@pytest.mark.parametrize(
    ("codec", "device"),
    [
        ("codec", "cpu"),
        pytest.param("short", "gpu", marks=FULL),
        pytest.param("codec", "gpu", marks=FULL),
        ("short", "gpu_kernels"),
    ],
    indirect=["device"],
)
async def test_chunks_join_into_the_reference_audio(expected, greedy, codec, device):
    """The reference decodes a sentence in one piece."""
    with closing(await load(codec, device, context=200)) as model:
        chunks = [chunk.samples async for chunk in model.stream_speech(**greedy)]
        cloned = await model.speak(**greedy, speaker=expected["speaker"] * 3)
    assert [len(chunk) * 19 // len(cloned.samples) for chunk in chunks] == [8, 8, 3]
    np.testing.assert_allclose(np.concatenate(chunks), expected[f"plain_{codec}"], atol=1e-4)
    np.testing.assert_allclose(cloned.samples, expected[f"cloned_{codec}"], atol=1e-4)
    assert cloned.sample_rate == 22050


async def test_sampling_is_held_to_whole_frames(model):
    """However hot it is, and however much the model wants to stop."""
    synthesizer = model._runner
    prompt, sampling = synthesizer.prompt([1, 50], None), Sampling(temperature=1000, seed=3)
    sampled = [token async for tokens in synthesizer.speak(prompt, [], 60, sampling) for token in tokens]
    assert [(token - 64410) // 4032 for token in sampled] == [0, 1, 2, 3] * 15 and len(set(sampled)) > 50
    eager = synthesizer.biases.value.copy()
    eager[:, 64402] += 100
    synthesizer.backend.write(synthesizer.biases, eager)
    audio = await model.speak("Stop at once.")
    synthesizer.backend.write(synthesizer.biases, synthesizer.biases.value)
    assert len(audio.samples) == synthesizer.codec.network.frame


async def test_long_text_is_spoken_sentence_by_sentence_and_requests_take_turns(model):
    first, second = "The first sentence is this one.", "And here is another, to follow it!"
    texts = [f"{first}\n{second}", first, second]
    whole, *parts = await asyncio.gather(*(model.speak(text, seed=1, max_tokens=50) for text in texts))
    assert len(whole.samples) == 2 * 12 * 3
    np.testing.assert_allclose(whole.samples, np.concatenate([part.samples for part in parts]), atol=1e-5)


async def test_an_idle_consumer_does_not_block_other_requests(model, expected, greedy):
    chunks = model.stream_speech(**greedy)
    first = await anext(chunks)
    await asyncio.wait_for(model.speak("Another request.", max_tokens=8), 30)
    rest = [chunk.samples async for chunk in chunks]
    np.testing.assert_allclose(np.concatenate([first.samples, *rest]), expected["plain_short"], atol=1e-4)


async def test_speech_survives_the_loss_of_both_devices(expected, greedy, monkeypatch):
    class LostBackend(NumPyBackend):
        lost = True

    def gone(*arguments):
        raise jird.DeviceError("The GPU was lost.")

    # By this clock it makes a token a second, so it has not yet queued the whole sentence at the loss.
    monkeypatch.setattr(pace, "perf_counter", count().__next__)
    with closing(await load(context=200)) as model:
        monkeypatch.setattr(loader, "open_backend", lambda device: asyncio.sleep(0, NumPyBackend()))
        chunks, synthesizer = [], model._runner
        lost = [synthesizer.backend, synthesizer.codec.backend]
        async for chunk in model.stream_speech(**greedy):
            chunks.append(chunk.samples)
            for backend in lost:
                backend.__class__, backend.read = LostBackend, gone
        assert synthesizer.backend not in lost and synthesizer.codec.backend not in lost
    np.testing.assert_allclose(np.concatenate(chunks), expected["plain_short"], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" … ", {}, "no words"),
        (None, {}, "must be a string"),
        ("Hi", {"language": "fr"}, r"tags \(en_us, en_scou\)"),
        ("Hi", {"speaker": [1, 2]}, "12 numbers"),
        ("Hi", {"speaker": "Ann"}, "12 numbers"),
        ("Hi", {"stop": "."}, "no option stop"),
        ("Hi", {"top_p": 2}, "top_p must be"),
    ],
)
async def test_wrong_requests_are_refused(model, text, options, message):
    with pytest.raises(jird.RequestError, match=message):
        await model.speak(text, **options)


async def test_a_codec_that_lacks_a_tensor_is_refused(tmp_path):
    tensors = load_file(tiny_kani() / "short/model.safetensors")
    del tensors["audio_decoder.post_activation.activation.snake_act.alpha"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(jird.CheckpointError, match=r"NanoCodec.*no tensor audio_decoder.post_activation"):
        await load(tmp_path)


async def test_the_estimate_counts_the_codec(model):
    sizes = [
        (await jird.estimate(tiny_kani() / "kani", device="cpu", codec=tiny_kani() / codec)).memory_bytes
        for codec in ("short", "codec")
    ]
    cache = model._runner.step.nbytes(model.info.context) - model._runner.cache.nbytes  # that may yet grow
    assert model.info.memory_bytes + cache == sizes[0] < sizes[1]


async def test_the_codec_must_fit_beside_the_model(model, monkeypatch):
    monkeypatch.setattr(host, "memory_limit", lambda on_gpu: model.info.memory_bytes - 1)
    for function in jird.estimate, jird.load:
        with pytest.raises(jird.DeviceError, match=r"audio codec needs .* is left beside the model"):
            await function(tiny_kani() / "kani", device="cpu", codec=tiny_kani() / "short")


def run(command, *arguments, text=None):
    model = [tiny_kani() / "kani", "--codec", tiny_kani() / "short", "--device=cpu"]
    return subprocess.run(
        [sys.executable, "-m", "jird", command, *model, *arguments],
        input=text,
        capture_output=True,
        check=True,
    ).stdout


def test_the_command_saves_a_wav(expected, greedy, tmp_path):
    options = ["--temperature=0", f"--max-tokens={greedy['max_tokens']}", "-o", tmp_path / "said.wav"]
    run("speak", "-", *options, text=f"{greedy['text']}\r\n".encode("utf-8-sig"))
    samples, rate = soundfile.read(tmp_path / "said.wav")
    assert rate == 22050
    np.testing.assert_allclose(samples, expected["plain_short"], atol=2e-4)


@FULL
def test_the_benchmark_gives_a_real_time_factor():
    report = json.loads(run("bench", "--json"))
    assert (
        report["audio_s"] == pytest.approx(64 * 3 / 22050) and 0 < report["first_audio_s"] < report["speak_s"]
    )
    assert report["realtime_factor"] == pytest.approx(report["audio_s"] / report["speak_s"])
