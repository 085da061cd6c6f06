"""Talking to the app, and being answered aloud."""

import json
import re
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from chat_files import export_of
from page_driver import HELLO, App
from playwright.sync_api import expect
from safetensors.numpy import load_file, save_file

from speech_files import CLIPS, read, tiny_kani, whisper_tiny

SAID = "young man"
# CLIPS[1] (LibriVox, public domain), as ffmpeg writes AAC in fragments of MP4. Safari records in that form.
MP4 = Path(__file__).with_name("librivox.mp4")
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
# The browser's own microphone starts to play when it is opened. This one waits for the next recording.
MICROPHONE = """async () => {
  const context = new AudioContext(), microphone = new MediaStreamAudioDestinationNode(context);
  const buffer = await context.decodeAudioData(await (await fetch("clip.wav")).arrayBuffer());
  const silence = new ConstantSourceNode(context, { offset: 0 });
  silence.connect(microphone);
  silence.start();
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const real = await MediaDevices.prototype.getUserMedia.call(navigator.mediaDevices, wanted);
    if (window.ownMicrophone) return real;
    for (const track of real.getTracks()) track.stop();
    await context.resume();
    return microphone.stream.clone();
  };
  let next;
  window.sayNext = (loop) => {
    window.voice?.disconnect();
    window.voice = next = new AudioBufferSourceNode(context, { buffer, loop });
    window.said = new Promise((resolve) => { next.onended = resolve; });
    next.connect(microphone);
  };
  const { start } = MediaRecorder.prototype;
  MediaRecorder.prototype.start = function () {
    start.call(this);
    Object.assign(window, { microphoneClock: context, recordingStart: context.currentTime });
    next?.start();
    next = undefined;
  };
}"""
RECORDED_SECONDS = "(seconds) => microphoneClock.currentTime - recordingStart >= seconds"
DROP = """([name, bytes]) => new Promise((begun) => {
  const watch = () => document.querySelector("#speech, [role=alert]") && begun();
  new MutationObserver(watch).observe(document.body, { childList: true, subtree: true });
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  dispatchEvent(new DragEvent("drop", { dataTransfer }));
})"""


@pytest.fixture(scope="module")
def models(address, web_root):
    """The real whisper-tiny, and for an emulated GPU a copy that hears 6 s and writes one short sentence."""
    folder = web_root / "apps/jird/models"
    for name in ("whole", "brief"):
        shutil.copytree(whisper_tiny(), folder / name)
    tensors, config = load_file(folder / "brief/model.safetensors"), folder / "brief/config.json"
    limits = {"max_source_positions": 300, "max_target_positions": 20}
    for side, limit in zip(("encoder", "decoder"), limits.values(), strict=True):
        name = f"model.{side}.embed_positions.weight"
        tensors[name] = tensors[name][:limit]
    save_file(tensors, folder / "brief/model.safetensors")
    config.write_text(json.dumps(json.loads(config.read_text()) | limits))
    soundfile.write(folder.parent / "clip.wav", np.pad(read(CLIPS[1]), 8000), 16000)
    shutil.copytree(tiny_kani(), folder / "voice")


@contextmanager
def opened(browser, address):
    with closing(browser):
        context, errors = browser.new_context(), []
        context.add_init_script(f"delete Navigator.prototype.serviceWorker; {VOICES}")
        page = context.new_page()
        page.set_default_timeout(300_000)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: print(message.text))
        page.goto(address)
        page.evaluate(MICROPHONE)
        yield App(page)
    assert errors == []


@pytest.fixture(scope="module")
def app(playwright, address, models, web_root):
    flags = ["--enable-unsafe-webgpu", "--use-fake-device-for-media-stream", "--deny-permission-prompts"]
    flags += [
        f"--use-file-for-fake-audio-capture={web_root}/apps/jird/clip.wav",
        "--force-prefers-reduced-motion",
    ]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    with opened(browser, address) as app:
        yield app


def choose(app, fields):
    app.open("Models")
    for label, source in fields.items():
        app.page.get_by_label(label).fill(source)
    app.button("New chat").click()
    app.prompt.clear()


def agree_until(app, reached):
    reached.or_(app.button("Download")).first.wait_for()
    if app.button("Download").is_visible():
        app.button("Download").click()
        reached.first.wait_for()


def wait_for(app, status):
    """Waits for a status that lasts until the test acts."""
    agree_until(app, app.page.locator("#speech").filter(has_text=status).or_(app.error))
    assert app.error.all_text_contents() == []


def transcript(app):
    app.page.locator("#speech").wait_for(state="detached")
    assert app.error.all_text_contents() == []
    return app.prompt.input_value()


def drop(app, name, data):
    """Returns when the page has done with the file."""
    app.page.evaluate(DROP, [name, list(data)])
    agree_until(app, app.page.locator("main:not(:has(#speech))"))


def dictate(app):
    """Returns when the clip has been said, with the microphone still on."""
    app.page.evaluate("sayNext(false)")
    app.button("Dictate").click()
    wait_for(app, "Listening")
    app.page.evaluate("said")


def test_the_choice_of_models_is_stored_as_it_always_was(new_app):
    app = new_app()
    labels = {
        "listener": "Speech recognition model",
        "speaker": "Speech synthesis model",
        "codec": "Audio codec",
    }
    stored = {f"jird:{name}": f'"old/{name}"' for name in labels}
    app.page.evaluate("(stored) => void Object.assign(localStorage, stored)", stored)
    app.page.reload()
    app.open("Models")
    for name, label in labels.items():
        expect(app.page.get_by_label(label)).to_have_value(f"old/{name}")
        app.page.get_by_label(label).fill(f"new/{name}")
        assert app.page.evaluate(f"localStorage['jird:{name}']") == f'"new/{name}"'


def test_a_refused_microphone_is_explained(app):
    app.page.context.clear_permissions()
    app.button("Dictate").click()
    expect(app.error).to_contain_text("The microphone was refused. Allow it")
    app.error.get_by_label("Dismiss").click()


def test_the_microphone_dictates_into_the_box(app):
    page = app.page
    page.context.grant_permissions(["microphone"])
    choose(app, {"Speech recognition model": "./models/brief/"})
    app.prompt.fill("Note:")
    app.button("Dictate").click()
    expect(page.get_by_role("dialog")).to_contain_text("brief is 149 MB")
    page.keyboard.press("Escape")
    assert transcript(app) == "Note:"
    assert page.evaluate("import('./jird.js').then((jird) => jird.cachedModels())") == []

    page.evaluate("sayNext(true)")
    app.button("Dictate").click()
    wait_for(app, "Listening")
    page.wait_for_function("() => document.querySelector('meter').value > 0.3")
    app.button("Cancel").click()
    assert transcript(app) == "Note:"

    dictate(app)
    app.button("Hands-free").click()  # which must not throw the recording away
    app.button("Finish dictating").click()
    text = transcript(app)
    assert text.startswith("Note: He was not") and SAID in text


@pytest.mark.full
def test_words_show_while_the_microphone_is_still_on(app):
    app.page.context.grant_permissions(["microphone"])
    choose(app, {"Speech recognition model": "./models/brief/"})
    dictate(app)
    expect(captions := app.page.locator("#captions")).to_contain_text(SAID, timeout=300_000)
    expect(app.page.locator("#speech")).to_contain_text("Listening")
    assert app.prompt.input_value() == ""
    app.button("Finish dictating").click()
    assert transcript(app).count(SAID) == 1 and not captions.count()


@pytest.mark.full
def test_leaving_the_chat_ends_a_dictation_and_keeps_its_words(app):
    app.page.context.grant_permissions(["microphone"])
    choose(app, {"Speech recognition model": "./models/brief/"})
    dictate(app)
    app.open("Models")
    app.until("(words) => document.querySelector('#announcer').textContent.includes(words)", SAID)
    app.button("New chat").click()
    expect(app.prompt).to_have_value(re.compile(SAID))


@pytest.mark.full
def test_the_browsers_own_microphone_is_heard_by_the_whole_of_whisper(app):
    app.page.context.grant_permissions(["microphone"])
    choose(app, {"Speech recognition model": "./models/whole/"})
    app.page.evaluate("window.ownMicrophone = true")
    app.button("Dictate").click()
    wait_for(app, "Listening")
    app.page.evaluate("window.ownMicrophone = false")
    app.until(RECORDED_SECONDS, 8)  # The clip repeats every 4 s, so that holds one whole sentence.
    app.button("Finish dictating").click()
    assert re.search(f"was not .* {SAID}", transcript(app))


@pytest.mark.full
@pytest.mark.parametrize(("name", "rate"), [("a.wav", 8000), ("a.flac", 44100), ("A.MP3", 48000)])
def test_a_dropped_file_is_transcribed(app, tmp_path, name, rate):
    choose(app, {"Speech recognition model": "./models/brief/"})
    clip = read(CLIPS[1])
    samples = np.fft.irfft(np.fft.rfft(clip), len(clip) * rate // 16000) * rate / 16000
    soundfile.write(tmp_path / name, np.stack([samples * 0, samples], axis=1), rate)
    drop(app, name, (tmp_path / name).read_bytes())
    assert SAID in transcript(app)


@pytest.mark.full
def test_a_file_that_is_cut_short_is_transcribed_with_a_notice(app):
    choose(app, {"Speech recognition model": "./models/brief/"})
    drop(app, "cut.wav", CLIPS[1].read_bytes()[:-2000])
    expect(app.error).to_contain_text(re.compile("A part of cut.wav is missing.*breaks off after 2.9 s"))
    assert SAID in app.prompt.input_value()
    app.error.get_by_label("Dismiss").click()


def test_aac_in_mp4_is_decoded(app):
    blocks = app.page.evaluate(
        """async (bytes) => {
          const { decode } = await import("./extras/audio.js");
          const blocks = await Array.fromAsync(decode(new Uint8Array(bytes)));
          return blocks.map((block) => ({ ...block, samples: block.samples.join() }));
        }""",
        list(MP4.read_bytes()),
    )
    assert {(block["channels"], block["rate"]) for block in blocks} == {(1, 48000)}
    samples = np.concatenate([np.float32(block["samples"].split(",")) for block in blocks])
    clip, delay = read(CLIPS[1]), 1024  # an encoder of AAC starts with one frame of its own
    assert np.corrcoef(samples[delay::3][: len(clip)], clip)[0, 1] > 0.95


def test_a_file_that_is_no_recording_is_refused(app):
    choose(app, {"Speech recognition model": "./models/brief/"})
    drop(app, "notes.mp3", b"Not a sound." * 9)
    expect(app.error).to_contain_text(re.compile("notes.mp3 was not transcribed.*could not be decoded"))
    app.error.get_by_label("Dismiss").click()


@pytest.mark.full
def test_hands_free_listens_asks_answers_aloud_and_listens_again(app):
    app.page.context.grant_permissions(["microphone"])
    app.start("./models/scripted/")
    app.wait_for_model()
    choose(app, {"Speech recognition model": "./models/brief/", "Speech synthesis model": ""})
    app.page.evaluate("spoken.length = 0; sayNext(false)")
    app.button("Hands-free").click()
    wait_for(app, "Listening")
    app.page.wait_for_function("() => spoken.length")
    wait_for(app, "Listening")
    assert SAID in app.questions.text_content() and app.answer() == HELLO
    assert app.page.evaluate("spoken") == [["Here", HELLO]]
    app.open("Models")  # which has no place for the meter
    app.button("New chat").click()
    expect(app.button("Hands-free")).to_have_attribute("aria-pressed", "false")


def read_aloud(app, title, reply):
    app.import_chats(export_of(title, reply))
    app.chats.filter(has_text=title).click()
    app.button("Read aloud").click()


REPLY = "# Jirds\n\nThey **dig**  \ndeep.\n\n```py\ndig()\n```\n\n- [Seeds](https://example.com/seeds)"


def test_a_reply_is_read_by_a_local_voice(app):
    choose(app, {"Speech synthesis model": ""})
    app.page.evaluate("spoken.length = 0")
    read_aloud(app, "Local", REPLY)
    app.page.wait_for_function("() => spoken.length")
    [(voice, text)] = app.page.evaluate("spoken")
    assert (voice, text.split()) == ("Here", ["Jirds", "They", "dig", "deep.", "Seeds"])


def read_by_kani(app):
    choose(app, {"Speech synthesis model": "./models/voice/kani/", "Audio codec": "./models/voice/short/"})
    app.page.evaluate("played.length = 0")
    read_aloud(app, "Kani", "It would take hours to say all of this. " * 5000)
    wait_for(app, "Speaking")
    app.page.wait_for_function("() => played.length > 2")
    app.button("Stop reading").click()
    assert transcript(app) == ""
    starts, lengths = np.transpose(app.page.evaluate("played"))
    assert lengths.max() == 8 * 3 / 22050, "only the last chunk of a sentence is shorter"
    assert (np.diff(starts) > lengths[:-1] - 1e-9).all()


@pytest.mark.full
def test_a_reply_is_read_by_kani(app):
    read_by_kani(app)


@pytest.mark.full
def test_firefox_listens_and_speaks(playwright, address, models):
    wanted = ["dom.webgpu.enabled", "dom.webgpu.workers.enabled", "gfx.webgpu.ignore-blocklist"]
    wanted += ["media.navigator.streams.fake", "media.navigator.permission.disabled"]
    wanted.append("media.cubeb.force_mock_context")  # Its Web Audio stands still without a sound card.
    browser = playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=shutil.which("firefox-esr") or shutil.which("firefox"),
        firefox_user_prefs=dict.fromkeys(wanted, True),
    )
    with opened(browser, address) as app:
        choose(app, {"Speech recognition model": "./models/brief/"})
        drop(app, "recording.mp4", MP4.read_bytes())
        assert SAID in transcript(app)
        app.prompt.clear()
        dictate(app)
        app.button("Finish dictating").click()
        assert SAID in transcript(app)
        read_by_kani(app)


@pytest.mark.full
def test_jird_js_speaks_and_transcribes(app):
    found = app.page.evaluate(
        """async ({ text, language, max_tokens: maxTokens }) => {
          const { load } = await import("./jird.js");
          const voice = await load("./models/voice/kani/", { codec: "./models/voice/short/", dtype: "f32" });
          const audio = await voice.speak(text, { language, maxTokens, temperature: 0 });
          const whisper = await load("./models/brief/");
          const wav = await audio.wav();
          const heard = [await whisper.transcribe(wav)];
          heard.push(await whisper.transcribe(new Float32Array(8e3), { sampleRate: 8e3 }));
          for (const model of [voice, whisper]) model.close();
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
