"""What the app does as it opens, with what an earlier visit has left in web storage."""

import re

from model_host import expect_model, open_with_catalogue
from page_driver import HELLO
from playwright.sync_api import expect

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RETURNING = {
    "model": {"source": SMOLLM2, "dtype": "q4"},
    "saved-1": [{"id": "a", "source": SMOLLM2, "dtype": "q4", "nbytes": 90e6, "complete": True}],
}
# As the first release wrote them. Its drafts, speech models and open run are tested beside those features.
FIRST_RELEASE = {
    "model": {"source": "./models/scripted/", "dtype": "q4", "context": 96},
    "loading": None,
    "sampling": {"temperature": 0, "maxTokens": 3},
    "thinking": False,
    "theme": "dark",
    "system": "Be brief.",
    "playground-1": "print('mine')",
}


def test_a_saved_model_starts_to_load_before_python_and_sending_does_not_wait(new_app):
    app = open_with_catalogue(new_app, stored=RETURNING)
    expect_model(app, "loading: SmolLM2 135M")
    expect(app.page.locator("#status")).to_have_text("Starting Python…")
    app.say("Hi")
    expect(app.questions).to_have_text(["Hi"])
    app.prompt.fill("And another thing")
    expect(app.prompt).to_have_value("And another thing")
    app.page.reload()
    expect_model(app, "loading: SmolLM2 135M")  # A reload is no crash.


def test_a_load_that_crashed_the_tab_is_not_repeated_until_it_is_asked_for(new_app):
    app = open_with_catalogue(new_app, stored=RETURNING)
    address = app.page.url
    other = app.another_tab(address + "blank.html")
    app.page.bring_to_front()
    other.until("JSON.parse(localStorage['jird:loading'] ?? null)")
    app.kill()
    other.until("async () => !(await navigator.locks.query()).held.length")
    for _ in range(2):
        other.page.goto(address)
        expect(other.page.get_by_text("closed while it loaded SmolLM2 135M")).to_be_visible()
        expect(other.region("SmolLM2 135M")).to_contain_text("On this device")
        expect_model(other, "not started: SmolLM2 135M")
    other.button("Start SmolLM2 135M").click()
    expect_model(other, "loading: SmolLM2 135M")
    expect(other.page.get_by_text("closed while it loaded")).to_be_hidden()


def test_without_webgpu_a_card_gives_the_sizes_of_32_bit_weights(new_app):
    card = new_app().region("SmolLM2 135M")
    expect(card).to_contain_text(re.compile("Download269 MBStorage538 MBMemory727 MB"))


def test_what_the_first_release_left_in_web_storage_still_applies(new_app):
    app = open_with_catalogue(new_app, stored=FIRST_RELEASE, python=True)
    page, asked = app.page, []
    page.context.on("request", lambda request: asked.append(request.url))
    app.until("localStorage['jird:saved-1']")
    expect_model(app, "not started: scripted")
    assert [url for url in asked if "/models/" in url] == [], "its model is no longer saved"
    assert app.error.count() == 0
    app.say("Sing!")
    app.button("Download").click()
    assert app.answer().split() == ["la"] * 3
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    app.button("Settings").click()
    expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
    app.button("Close").click()
    app.open("Python")
    expect(page.locator(".cm-content")).to_have_text("print('mine')")

    page.evaluate(
        """(values) => {
          localStorage.clear();
          for (const key in values) localStorage[`jird:${key}`] = JSON.stringify(values[key]);
        }""",
        FIRST_RELEASE | {"sampling": {}},
    )
    app.button("New chat").click()
    page.reload()
    app.wait_for_model()
    expect(app.region("scripted")).to_contain_text(re.compile("4-bit.*context of 96"))
    assert app.ask("Hi") == HELLO


def test_a_crash_under_the_first_release_is_noticed(new_app):
    app = open_with_catalogue(new_app, stored=RETURNING | {"loading": {"source": SMOLLM2, "dtype": "auto"}})
    expect(app.page.get_by_text("closed while it loaded SmolLM2 135M")).to_be_visible()
    expect_model(app, "not started: SmolLM2 135M")
