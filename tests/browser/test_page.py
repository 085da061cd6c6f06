"""The chat page, used as a person uses it."""

import re

import pytest
from playwright.sync_api import expect


class Chat:
    def __init__(self, page):
        self.page = page
        self.prompt = page.get_by_label("Message")
        self.error = page.get_by_role("alert")
        self.reply = page.locator(".assistant").last

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, name, weights="32-bit"):
        self.page.get_by_role("combobox", name="Model").select_option(f"./models/{name}/")
        self.page.get_by_label("Weights").select_option(label=weights)

    def choose_other(self, source, weights="Auto"):
        self.page.get_by_role("combobox", name="Model").select_option(label="Another model…")
        self.page.get_by_label("Hub id or address").fill(source)
        self.page.get_by_label("Weights").select_option(label=weights)

    def say(self, text):
        self.prompt.fill(text)
        self.prompt.press("Enter")

    def stop(self):
        self.page.locator("#stop").dispatch_event("click")  # A real click would wait if the reply had ended.

    def wait(self):
        expect(self.button("Send")).to_be_visible()
        assert self.page.locator("#error").text_content() == ""

    def answer(self):
        self.wait()
        return self.reply.locator(".text").text_content()

    def stop_after(self, text):
        """Stop the reply once it shows `text`, and give all that it shows."""
        expect(self.reply.locator(".text").filter(has_text=text).or_(self.error)).to_be_visible()
        self.stop()
        return self.answer()


@pytest.fixture(scope="module")
def shared(visit):
    with visit("chromium") as page:
        yield Chat(page)


@pytest.fixture
def chat(shared):
    shared.stop()
    shared.button("New chat").click()
    shared.prompt.clear()
    shared.choose("scripted")
    return shared


def test_smollm2_names_the_capital_of_france(chat):
    chat.choose_other("./models/smollm2/")
    chat.button("Load").click()
    status = chat.page.locator("#status")
    progress = status.filter(has_text=re.compile(r"Loading weights: [\d.]+ MB of 269 MB"))
    expect(progress.or_(chat.error)).to_be_visible()
    assert chat.page.get_by_role("progressbar").is_visible()
    chat.wait()
    assert status.text_content().startswith("Ready")
    assert "NumPy" not in chat.page.locator("header").text_content()
    chat.say("What is the capital of France?")
    assert chat.stop_after("Paris").startswith("The capital of France is Paris")
    expect(chat.reply).to_contain_text(re.compile(r"\d tokens/s"))


def test_markup_stays_text_and_thinking_is_shown_apart(chat):
    chat.say("<b>Hi</b> <script>alert(1)</script>")
    assert chat.answer() == "<img src=x>Hello"
    assert chat.page.locator(".user").text_content() == "<b>Hi</b> <script>alert(1)</script>"
    thought = chat.reply.get_by_text("<i>hm</i>")
    expect(thought).to_be_hidden()
    chat.reply.get_by_text("Thinking").click()
    expect(thought).to_be_visible()
    assert chat.page.locator("#messages :is(b, i, img, script)").count() == 0


def test_stop_keeps_what_was_said(chat):
    chat.say("Sing!")
    expect(chat.reply).to_contain_text("la la")
    chat.button("Stop").click()
    assert re.fullmatch("(la )+", chat.answer())
    expect(chat.reply).to_contain_text("stopped")


def test_the_reply_after_a_stop_is_right(chat, tiny):
    """The stopped reply joins the history as far as it was shown, though the model had run ahead."""
    messages = []
    chat.choose("tiny")
    for question in ("Count to ten.", "Go on."):
        messages.append({"role": "user", "content": question})
        prompt = tiny.prompt(messages)
        chat.say(question)
        shown = chat.stop_after(re.compile(r"(\S\s*){6}"))
        assert tiny.text(tiny.greedy(prompt, 2 * len(shown.encode()))).startswith(shown)
        assert "stopped" in chat.reply.locator(".speed").text_content()
        messages.append({"role": "assistant", "content": shown})


def test_a_missing_model_is_explained_and_the_message_is_kept(chat):
    chat.choose_other("./models/<b>absent/")
    chat.say("Do not lose me")
    expect(chat.error).to_contain_text("absent")
    assert "Traceback" not in chat.error.text_content()
    expect(chat.prompt).to_have_value("Do not lose me")
    expect(chat.page.locator(".user")).to_have_count(0)
    chat.choose("scripted")
    chat.button("Send").click()
    assert chat.answer() == "<img src=x>Hello"


def test_new_chat_makes_room_in_a_full_context(chat):
    half = "a" * 1100
    chat.say(half)
    chat.answer()
    chat.say(half)
    expect(chat.error).to_contain_text("context")
    chat.button("New chat").click()
    expect(chat.prompt).to_have_value(half)
    chat.button("Send").click()
    assert chat.answer() == "<img src=x>Hello"
    expect(chat.page.locator(".user")).to_have_count(1)


@pytest.mark.parametrize("marks", [{"isComposing": True}, {"keyCode": 229}, {"shiftKey": True}])
def test_the_enter_of_an_ime_or_with_shift_sends_nothing(chat, marks):
    chat.prompt.fill("にほん")
    chat.prompt.dispatch_event("keydown", {"key": "Enter", **marks})
    assert chat.prompt.input_value() == "にほん"
    assert chat.page.locator(".user").count() == 0


def test_nothing_overflows_a_phone(chat):
    chat.page.set_viewport_size({"width": 320, "height": 568})
    chat.say("x" * 300)
    chat.answer()
    overflows = "(elements) => elements.map((element) => element.scrollWidth - element.clientWidth)"
    assert chat.page.locator("html, header, main").evaluate_all(overflows) == [0, 0, 0]
    expect(chat.button("Send")).to_be_in_viewport()


@pytest.mark.parametrize(("browser", "hub_model"), [("chromium", "scripted"), ("firefox", None)])
def test_without_webgpu_the_page_runs_on_numpy_and_says_so(visit, browser, hub_model):
    """Firefox then has no `navigator.gpu`, and Chromium no adapter.

    Chromium also stands for a first visit: it chooses nothing, so it asks the Hub for the first suggestion.
    """
    with visit(browser, webgpu=False, hub_model=hub_model) as page:
        chat = Chat(page)
        expect(page.get_by_role("combobox", name="Model")).to_have_value(
            "HuggingFaceTB/SmolLM2-135M-Instruct"
        )
        if not hub_model:
            chat.choose("scripted")
        chat.say("Hi")
        assert chat.answer() == "<img src=x>Hello"
        notice = page.locator("#notices").text_content()
        assert "WebGPU" in notice
        assert "NumPy" in notice
