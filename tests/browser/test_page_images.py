"""Images in the app: how they come in, how they are kept, and which models get them."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from chat_files import as_version_1
from page_driver import HELLO, App
from playwright.sync_api import expect

from sentence_files import edit
from vision_files import PHOTOS, VisionCheckpoint, asking, opened, part, picture, saved, smolvlm, turned

PINNED = Path(__file__).with_name("chats-v1-images.json")
ICON = saved(picture(90, 60, mode="RGBA"))
TRANSFER = """([kind, bytes, texts]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`, { type: "image/png" }));
  for (const type of texts) data.setData(type, "A table");
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  const event = new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options);
  return document.getElementById("prompt").dispatchEvent(event);
}"""
# Until `finish`, no file is read.
SLOW_READ = """() => {
  const { readAsDataURL } = FileReader.prototype;
  const finished = new Promise((resolve) => (window.finish = resolve));
  FileReader.prototype.readAsDataURL = async function (file) {
    await finished;
    readAsDataURL.call(this, file);
  };
}"""
# In the worker: until `finish`, nothing is fetched.
SLOW_FETCH = """() => {
  const { fetch } = self, finished = new Promise((resolve) => (self.finish = resolve));
  self.fetch = (...given) => finished.then(() => fetch(...given));
}"""


def file(name, data):
    return {"name": name, "mimeType": f"image/{name.rpartition('.')[2]}", "buffer": data}


def shown(app, name):
    image = app.page.get_by_role("img", name=name, exact=True)
    expect(image).not_to_have_js_property("naturalWidth", 0)
    return image.get_attribute("src")


@pytest.mark.full
def test_an_image_waits_for_a_model_that_sees_and_stays_with_its_chat(new_app, web_root):
    seeing = VisionCheckpoint(web_root / "apps/jird/models/seeing", "qwen3_5")
    app = new_app(python=True)
    app.start("./models/scripted/")
    app.wait_for_model()
    app.pick("Add an image", file("icon.png", ICON))
    expect(app.page.locator(".blind")).to_contain_text("scripted cannot see images")
    app.say("What?")
    expect(app.error).to_contain_text("scripted cannot see images")
    expect(app.questions).to_have_text(["What?"])

    app.start("./models/seeing/")
    app.wait_for_model()
    app.settings({"Longest reply": "6", "Temperature": "0"})
    (worker,) = [each for each in app.page.workers if each.evaluate("name") == "jird"]
    worker.evaluate(SLOW_FETCH)
    app.button("Try again").click()
    expect(app.reply.get_by_role("progressbar", name="the model that sees: 0 kB of 420 kB")).to_be_visible()
    worker.evaluate("finish()")
    messages = [asking(part(ICON), "What?")]
    used = seeing.inputs(messages)["input_ids"].shape[1] + 6
    expect(app.page.locator("#context")).to_contain_text(f" {used} / ")
    app.answer()

    app.settings({"System prompt for this chat": "Be brief."})
    app.pick("Add an image", file("rule.png", saved(picture(900, 2))))
    shown(app, "rule.png")
    app.say("And this?")
    expect(app.error).to_contain_text("rule.png cannot be used. It is over 200 times")
    app.button("Edit").last.click()
    app.button("Remove rule.png").click()
    app.button("Resend").click()
    app.answer()

    app.start("./models/scripted/")
    app.wait_for_model()
    assert app.ask("Go on") == HELLO
    app.page.reload()
    assert shown(app, "icon.png") == part(ICON)["image_url"]["url"]


def test_paste_drop_photograph_and_remove(new_app):
    app = new_app(has_touch=True, is_mobile=True, viewport={"width": 360, "height": 700})
    expect(app.prompt).to_be_visible()
    assert app.page.evaluate(TRANSFER, ["paste", list(ICON), ["text/html", "text/plain"]]), "text is meant"
    for kind in ("paste", "drop"):
        assert not app.page.evaluate(TRANSFER, [kind, list(ICON), ["text/html"]])
        assert shown(app, f"{kind}.png").endswith(base64.b64encode(ICON).decode())

    app.pick("Take a photo", file("photo.jpeg", turned(picture(4000, 3000), 6)))
    assert app.page.locator("#picker").get_attribute("capture") is not None
    kept = opened(part(shown(app, "photo.jpeg")))
    assert kept.size == (1225, 1633)
    assert np.abs(np.asarray(kept, float) - picture(1633, 1225).rotate(-90, expand=True)).mean() < 2
    assert app.button("Send").bounding_box()["x"] + 44 <= 350

    app.pick("Add an image", file("cut.png", ICON[:20]))
    assert app.page.locator("#picker").get_attribute("capture") is None
    expect(app.error).to_contain_text("cut.png is damaged")
    app.button("Remove paste.png").click()
    app.page.reload()
    expect(app.page.locator(".attached img")).to_have_count(2)


def test_a_message_waits_for_its_images_and_a_bad_one_keeps_no_other_out(new_app):
    app = new_app()
    app.page.evaluate(SLOW_READ)
    app.pick("Add an image", [file("empty.png", b""), file("icon.png", ICON)])
    expect(app.page.get_by_text("Reading icon.png")).to_be_visible()
    app.say("What?")
    assert (app.prompt.input_value(), app.questions.count()) == ("What?", 0)
    app.page.evaluate("finish()")
    expect(app.error).to_contain_text("empty.png is damaged")
    app.prompt.press("Enter")
    expect(app.page.locator(".user").get_by_alt_text("icon.png")).to_be_visible()


def test_a_chat_with_images_is_imported_and_exported_whole(new_app):
    app, pinned = new_app(), json.loads(PINNED.read_bytes())
    url = pinned["chats"][0]["messages"][0]["images"][0]["url"]
    app.import_chats(PINNED.read_bytes().replace(url.encode(), b"https://example.com/a.png"))
    expect(app.error).to_contain_text("images.0.url")
    app.import_chats(PINNED.read_bytes())
    app.chats.first.click()
    assert shown(app, "dot.png") == url
    assert as_version_1(app.exported()) == pinned


@pytest.mark.full
def test_smolvlm_describes_a_photo(visit, web_root):
    """It is told to take one tile, since the 13 of this photo would keep an emulated GPU for an hour."""
    folder = shutil.copytree(smolvlm(), web_root / "apps/jird/models/smolvlm")
    edit(folder / "preprocessor_config.json", do_image_splitting=False)
    with visit("chromium") as page:
        app = App(page)
        app.start("./models/smolvlm/", weights="Auto")
        app.wait_for_model()
        app.settings({"Longest reply": "12", "Temperature": "0"})
        app.pick("Add an image", file("photo.jpeg", (PHOTOS / "flower.jpg").read_bytes()))
        shown(app, "photo.jpeg")
        app.say("What is in this photo?")
        expect(app.reply.filter(has_text="flower").or_(app.error)).to_be_visible(timeout=900_000)
        assert "flower" in app.answer()
