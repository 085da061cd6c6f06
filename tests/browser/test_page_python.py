"""The Python view."""

import io
import re
import zipfile

import pytest
from page_driver import AXE, SERIOUS, SIDEWAYS, upload
from playwright.sync_api import expect

TALE = "The jird digs a burrow, and the owl waits above it. " * 150
SLOW = 900_000  # milliseconds, for training on NumPy
full = pytest.mark.full


def editor(app):
    return app.page.locator(".cm-content")


def start(app, code=None):
    if code:
        editor(app).press("Control+a")
        app.page.keyboard.insert_text(code)
    app.button("Run").click()


def run(app, code=None):
    start(app, code)
    expect(app.button("Run")).to_be_visible(timeout=SLOW)
    return app.region("Output").locator("pre").all_text_contents()


def test_the_program_is_stored_as_a_json_string(new_app):
    """Every later release must read this key."""
    app = new_app()
    app.page.evaluate("(text) => localStorage.setItem('jird:playground-1', text)", r'"print(\"é\")\n"')
    app.page.reload()
    app.open("Python")
    expect(editor(app)).to_have_text('print("é")')
    editor(app).fill("6 * 7")
    app.until("localStorage.getItem('jird:playground-1') === '\"6 * 7\"'")


def test_stop_ends_any_loop_and_leaves_the_chat_alone(new_app):
    app = new_app(python=True)
    app.start("./models/scripted/")
    app.wait_for_model()
    app.open("Python")
    with app.page.expect_worker() as counting:
        start(app, "print('begun')\nn = 0\nwhile True: n += 1")
    expect(app.region("Output")).to_contain_text("begun")
    app.button("New chat").click()
    assert "Hello" in app.ask("Hi")
    app.open("Python")
    app.button("Stop").click()
    expect(app.error).to_have_text("Stopped.")

    with app.page.expect_worker() as printing:
        start(app, "n = 0\nwhile True: print(n := n + 1)")
    expect(output := app.region("Output").locator("pre").first).to_contain_text(re.compile(r"\d{6}"))
    app.button("Stop").click()
    expect(app.error).to_have_text("Stopped.")
    assert output.text_content().count("\n") <= 1000
    for worker in counting.value, printing.value:
        if worker in app.page.workers:  # Chromium gives a busy worker two seconds before it ends it.
            with worker.expect_event("close"):
                pass
    assert [worker.evaluate("name") for worker in app.page.workers].count("jird") == 1


@full
def test_python_runs_against_the_chats_model(new_app):
    app = new_app(python=True)
    app.start("./models/scripted/")
    app.wait_for_model()
    app.open("Python")
    assert run(app) == ["<img src=x>Hello"]
    app.button("Example: Next token").click()
    assert run(app)[0].startswith("100.0%  '<think>'\n")
    app.button("Example: JSON").click()
    assert run(app)[0].startswith("{'name': "), "the grammar library must load under the page's policy"
    printed, failure = run(app, "print(model.info.family)\nraise SystemExit(3)")
    assert printed == "llama\n" and "line 2, in <module>" in failure and failure.endswith("SystemExit: 3")


@full
def test_micropip_installs_a_wheel(new_app, web_root, address):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr("burrow.py", "DEPTH = 42")
        wheel.writestr("burrow-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: burrow\nVersion: 1\n")
        wheel.writestr("burrow-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    (web_root / "apps/jird" / (name := "burrow-1-py3-none-any.whl")).write_bytes(data.getvalue())
    code = f"import micropip\nawait micropip.install('{address}{name}')\nimport burrow\nburrow.DEPTH"
    assert run(new_app("#/python", python=True), code)[-1].endswith("42")


@full
def test_each_lesson_learns_more_than_the_one_before(new_app):
    app, losses = new_app("#/python", python=True), []
    for lesson in "1. Bigram", "2. Attention", "3. GPT":
        app.button(f"Example: {lesson}").click()
        (printed,) = run(app)
        losses.append(float(re.search(r"validation loss ([\d.]+)", printed)[1]))
        assert "The whale" in printed
        expect(app.region("Output").locator("svg title")).to_contain_text(re.compile(r"\d\.\d"))
    print(losses)
    app.page.evaluate(AXE.read_text())
    assert [app.page.evaluate(script) for script in (SERIOUS, SIDEWAYS)] == [[], 0]
    assert losses == sorted(losses, reverse=True)


@full
@pytest.mark.parametrize("arch", ["Llama", "Qwen3", "nanoGPT 1", "nanoGPT 2"])
def test_a_preset_as_code_has_the_parameters_of_the_preset(new_app, arch):
    app = new_app("#/train", python=True)
    app.pick("Add files", upload("tale.txt", TALE.encode()))
    app.page.get_by_text("More options").click()
    app.page.get_by_label("Architecture").select_option(label=arch)
    for label, value in {"Steps": "3", "Vocabulary": "270", "Width": "48", "Batch size": "2"}.items():
        app.page.get_by_label(label, exact=True).fill(value)
    expect(app.page.locator(".estimate")).to_contain_text(re.compile(r"Steps3$"))
    app.button("Train").click()
    app.button("All runs").click()
    expect(app.page.locator(".estimate")).to_contain_text(re.compile(r"Steps3$"))
    app.button("Show as code").click()
    run(app)
    assert app.error.all_text_contents() == []
    runs = app.page.evaluate("async () => (await import('./jird.js')).train.runs()")
    assert [each["step"] for each in runs] == [3, 3] and runs[0]["parameters"] == runs[1]["parameters"]


@full
def test_a_wrong_shape_is_shown_at_its_line(new_app):
    app = new_app("#/python", python=True)
    app.button("Example: 3. GPT").click()
    expect(editor(app)).to_contain_text("class Block")
    code = app.page.evaluate("JSON.parse(localStorage.getItem('jird:playground-1'))")
    (failure,) = run(app, code.replace("nn.Linear(4 * WIDTH, WIDTH)", "nn.Linear(WIDTH, WIDTH)"))
    assert "Linear(64, 64)" in failure and "256" in failure and "line 16" in failure
    expect(app.page.locator(".cm-activeLine")).to_contain_text("self.down(")
