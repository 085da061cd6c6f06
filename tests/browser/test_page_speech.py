"""Talking to the app, and being answered aloud."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import soundfile
from page_driver import HELLO, App, export_of
from playwright.sync_api import expect
from safetensors.numpy import load_file, save_file

from speech_files import CLIPS, read, tiny_kani, whisper_tiny

SAID = "young man"
VOICES = """
const voices = [
  { name: "Cloud", lang: "en-US", localService: false, default: true },
  { name: "Here", lang: "en-GB", localService: true },
];
window.spoken = [];
window.SpeechSynthesisUtterance = class { constructor(text) { this.text = text; } };
Object.assign(speechSynthesis, {
  getVoices: () => voices,
  speak: ({ text, voice, onend }) => text && setTimeout(onend, 0, spoken.push([voice.name, text])),
});
window.played = [];
const { start } = AudioBufferSourceNode.prototype;
AudioBufferSourceNode.prototype.start = function (when) {
  played.push([when, this.buffer.duration]);
  start.call(this, when);
};
"""
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


@pytest.fixture(scope="module")
def models(address, web_root):
    """The real whisper-tiny, and a copy that hears 6 s for 30, which an emulated GPU does much sooner."""
    folder = web_root / "apps/jird/models"
    for name in ("whisper", "brief"):
        shutil.copytree(whisper_tiny(), folder / name)
    tensors, config = load_file(folder / "brief/model.safetensors"), folder / "brief/config.json"
    positions = "model.encoder.embed_positions.weight"
    save_file(tensors | {positions: tensors[positions][:300]}, folder / "brief/model.safetensors")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_source_positions": 300}))
    shutil.copytree(tiny_kani(), folder / "voice")


@pytest.fixture(scope="module")
def app(playwright, address, models, tmp_path_factory):
    """Its microphone plays a clip, once, each time that it is opened."""
    clip = tmp_path_factory.mktemp("microphone") / "clip.wav"
    soundfile.write(clip, np.pad(read(CLIPS[1]), 8000), 16000)
    flags = ["--enable-unsafe-webgpu", "--use-fake-device-for-media-stream", "--deny-permission-prompts"]
    flags.append(f"--use-file-for-fake-audio-capture={clip}%noloop")
    with closing(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)) as browser:
        context, errors = browser.new_context(reduced_motion="reduce"), []
        context.add_init_script(f"delete Navigator.prototype.serviceWorker; {VOICES}")
        context.on("weberror", lambda event: errors.append(event.error.message))
        page = context.new_page()
        page.set_default_timeout(300_000)
        page.on("console", lambda message: print(message.text))
        page.goto(address)
        yield App(page)
    assert errors == []


def choose(app, fields):
    app.open("Models")
    for label, source in fields.items():
        app.page.get_by_label(label).fill(source)
    app.button("New chat").click()
    app.prompt.clear()


def wait_for(app, status):
    """Agrees to a download on the way."""
    reached = app.page.locator("#speech").filter(has_text=status).or_(app.error)
    reached.or_(app.button("Download")).first.wait_for()
    if app.button("Download").is_visible():
        app.button("Download").click()
        reached.wait_for()
    assert app.error.all_text_contents() == []


def written(app):
    app.page.locator("#speech").wait_for(state="detached")
    assert app.error.all_text_contents() == []
    return app.prompt.input_value()


def test_a_refused_microphone_is_explained(app):
    app.page.context.clear_permissions()
    app.button("Dictate").click()
    expect(app.error).to_contain_text("The microphone was refused. Allow it")
    app.error.get_by_label("Dismiss").click()


@pytest.mark.parametrize("model", ["brief", pytest.param("whisper", marks=pytest.mark.full)])
def test_the_microphone_dictates_into_the_box(app, model):
    page = app.page
    page.context.grant_permissions(["microphone"])
    choose(app, {"Model that listens": f"./models/{model}/"})
    app.prompt.fill("Note:")
    app.button("Dictate").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        f"./models/{model}/ is {149 if model == 'brief' else 151} MB"
    )
    page.keyboard.press("Escape")
    assert written(app) == "Note:"
    assert page.evaluate("import('./jird.js').then((jird) => jird.cachedModels())") == [] or model != "brief"

    app.button("Dictate").click()
    wait_for(app, "Listening")  # by when the clip is over
    app.button("Cancel").click()
    app.button("Dictate").click()
    page.wait_for_function("() => document.querySelector('meter')?.value > 0.3")
    page.wait_for_timeout(4000)
    app.button("Finish dictating").click()
    text = written(app)
    assert text.startswith("Note: He was not") and SAID in text


@pytest.mark.full
@pytest.mark.parametrize(("name", "rate"), [("a.wav", 8000), ("a.flac", 44100), ("A.MP3", 48000)])
def test_a_dropped_file_is_transcribed(app, tmp_path, name, rate):
    choose(app, {"Model that listens": "./models/brief/"})
    clip = read(CLIPS[1])
    samples = np.fft.irfft(np.fft.rfft(clip), len(clip) * rate // 16000) * rate / 16000
    soundfile.write(tmp_path / name, np.stack([samples * 0, samples], axis=1), rate)
    app.page.evaluate(DROP, [name, list((tmp_path / name).read_bytes())])
    wait_for(app, "Writing")
    assert SAID in written(app)


def test_a_file_that_is_no_recording_is_refused(app):
    choose(app, {"Model that listens": "./models/brief/"})
    app.page.evaluate(DROP, ["notes.mp3", list(b"Not a sound." * 9)])
    expect(app.error.or_(app.button("Download"))).to_be_visible()
    if app.button("Download").is_visible():
        app.button("Download").click()
    expect(app.error).to_contain_text("could not be decoded")
    app.error.get_by_label("Dismiss").click()


@pytest.mark.full
def test_hands_free_listens_asks_answers_aloud_and_listens_again(app):
    app.page.context.grant_permissions(["microphone"])
    app.start("./models/scripted/")
    app.wait_for_model()
    choose(app, {"Model that listens": "./models/brief/", "Model that speaks": ""})
    app.button("Dictate").click()
    wait_for(app, "Listening")
    app.button("Cancel").click()
    app.page.evaluate("spoken.length = 0")
    app.button("Hands-free").click()
    app.page.wait_for_function("() => spoken.length")
    wait_for(app, "Listening")
    assert SAID in app.questions.text_content() and app.answer() == HELLO
    assert app.page.evaluate("spoken") == [["Here", HELLO]]
    app.open("Models")  # which has no place for the meter
    app.button("New chat").click()
    expect(app.button("Hands-free")).to_have_attribute("aria-pressed", "false")


def read_aloud(app, reply):
    app.import_chats(export_of("Aloud", reply))
    app.chats.filter(has_text="Aloud").first.click()
    app.button("Read aloud").click()


REPLY = "# Jirds\n\nThey **dig**.\n\n```py\ndig()\n```\n\n- [Seeds](https://example.com/seeds)"


def test_a_reply_is_read_by_a_local_voice(app):
    choose(app, {"Model that speaks": ""})
    app.page.evaluate("spoken.length = 0")
    read_aloud(app, REPLY)
    app.page.wait_for_function("() => spoken.length")
    [(voice, text)] = app.page.evaluate("spoken")
    assert (voice, text.split()) == ("Here", ["Jirds", "They", "dig.", "Seeds"])


@pytest.mark.full
def test_a_reply_is_read_by_kani(app):
    choose(app, {"Model that speaks": "./models/voice/kani/", "Its codec": "./models/voice/short/"})
    read_aloud(app, REPLY)
    wait_for(app, "Speaking")
    app.page.wait_for_function("() => played.length > 2")
    app.button("Stop reading").click()
    assert written(app) == ""
    starts, lengths = np.transpose(app.page.evaluate("played"))
    assert (lengths == 8 * 3 / 22050).all() and (np.diff(starts) > lengths[:-1] - 1e-9).all()


@pytest.mark.full
def test_jird_js_speaks_and_transcribes(app):
    found = app.page.evaluate(
        """async ({ text, language, max_tokens: maxTokens }) => {
          const { load } = await import("./jird.js");
          const voice = await load("./models/voice/kani/", { codec: "./models/voice/short/", dtype: "f32" });
          const audio = await voice.speak(text, { language, maxTokens, temperature: 0 });
          const ears = await load("./models/brief/");
          const wav = await audio.wav();
          const heard = [await ears.transcribe(wav)];
          heard.push(await ears.transcribe(new Float32Array(8e3), { sampleRate: 8e3 }));
          for (const model of [voice, ears]) model.close();
          return { samples: [...audio.samples], type: wav.type, heard };
        }""",
        json.loads((tiny_kani() / "request.json").read_text()),
    )
    np.testing.assert_allclose(
        found["samples"], np.load(tiny_kani() / "expected.npz")["plain_short"], atol=1e-4
    )
    assert found["type"] == "audio/wav"
    assert [(each["noSpeech"], round(each["seconds"], 3)) for each in found["heard"]] == [
        (True, 0.003),
        (True, 1),
    ]
