"""The Train and Inspect views."""

import io
import json
import re
import zipfile

import peft
import pytest
import torch
from model_host import expect_model
from page_driver import AXE, PHONE, SERIOUS, SIDEWAYS, TOO_SMALL, App, upload
from playwright.sync_api import expect
from training_gate import GATE
from transformers import AutoModelForCausalLM, AutoTokenizer

from data_files import TEXTS, docx, parquet, pdf

TALE = "The jird digs a burrow, and the owl waits above it. " * 150
SMALLEST = {"Layers": 1, "Width": 32, "Heads": 2, "Context, in tokens": 16, "Batch size": 4}
EMULATED = 1_800_000  # milliseconds, for a real model on an emulated GPU
CATCH_ZIP = """() => {
  const { createObjectURL } = URL;
  window.zip = new Promise((resolve) => {
    URL.createObjectURL = (blob) => (resolve(blob.bytes().then(Array.from)), createObjectURL(blob));
  });
}"""
# An endless run, which is cancelled once it has a checkpoint that is newer than its model.
CUT_OFF = """async (text) => {
  const { train } = await import("./jird.js");
  const options = { out: "cut", size: "tiny", batch: 1, steps: 1e7, checkpointEvery: 1 };
  const run = await train.start([{ text }], options);
  await run.train({ steps: 1 });
  await run.train({ onStep: ({ step }) => step > 2 && run.close() }).catch(() => {});
}"""
OPEN_RUN = "jird:run-1", '{"name":"tale","training":true}'  # in sessionStorage; later releases must read it


def shows(app, locator, timeout=None):
    expect(locator.or_(app.error)).to_be_visible(timeout=timeout)
    assert app.error.all_text_contents() == []


def status(app, pattern):
    """Waits for the run's status line to match, and gives the step in it."""
    line = app.page.locator("#run-status").filter(has_text=re.compile(pattern))
    shows(app, line)
    return int(re.search(r"\d+", line.text_content())[0])


def check_access(app):
    app.page.evaluate(AXE.read_text())
    assert [app.page.evaluate(script) for script in (SERIOUS, TOO_SMALL, SIDEWAYS)] == [[], [], 0]


def start_run(app, file, options):
    app.pick("Add files", file)
    app.page.get_by_text("More options").click()
    for label, value in options.items():
        app.page.get_by_label(label, exact=True).fill(str(value))
    expect(app.button("Train")).to_be_enabled()
    check_access(app)
    app.button("Train").click()


def downloaded(app):
    """Firefox saves a blob too, but Playwright gives no event for that."""
    if app.page.context.browser.browser_type.name == "firefox":
        app.page.evaluate(CATCH_ZIP)
        app.button("Download").click()
        return zipfile.ZipFile(io.BytesIO(bytes(app.page.evaluate("zip"))))
    with app.page.expect_download() as download:
        app.button("Download").click()
    return zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes()))


def train_reload_and_chat(app):
    def gate(step):
        app.page.evaluate("(step) => gate(step)", step)

    steps = 200
    options = {"Steps": steps, "Learning rate": 0.01, "Vocabulary": 300, "Sample length, in tokens": 4}
    gate(11)  # past the first log point
    start_run(app, upload("tale.txt", TALE.encode()), SMALLEST | options)
    held = status(app, r"^Step (1[1-9]|20) of")
    app.button("Pause").click()
    gate(None)
    paused = status(app, "^Paused")
    assert held <= paused <= 20, "it ends the steps that were under way, and takes no more"
    app.button("Step").click()
    status(app, f"^Paused · Step {paused + 1} of")
    check_access(app)

    gate(0)
    app.button("Resume").click()
    status(app, f"^Step (?!{paused + 1} )")
    app.button("Cancel").click()
    gate(0)
    app.button("Open tale").click()
    status(app, f"^Paused · Step {paused + 1} of")
    app.button("Resume").click()
    status(app, f"^Step {paused + 2} of")
    assert app.page.evaluate("(key) => sessionStorage.getItem(key)", OPEN_RUN[0]) == OPEN_RUN[1]
    app.page.reload()
    status(app, f"^Step {paused + 2} of")  # it goes on by itself, from its checkpoint
    gate(None)
    assert status(app, "^Finished") == steps
    first, last = re.findall(r"\d+\.\d+", app.region("Loss").locator("svg title").text_content())[:2]
    assert float(last) < 0.5 < 3 < float(first), "the curve reaches back before the reload"
    assert json.loads(downloaded(app).read("config.json"))["hidden_size"] == 32

    app.settings({"Temperature": "0", "Longest reply, in tokens": "30"})  # more than the context holds
    app.button("Chat").click()
    assert app.ask("The jird digs a").strip().startswith("burrow, and the owl waits above it. The jird")
    assert "30 tokens" in app.reply.text_content()


def test_train_reload_resume_and_chat(new_app):
    app = new_app("#/train", python=True, script=GATE)
    train_reload_and_chat(app)

    app.button("New chat").click()
    app.page.reload()
    expect_model(app, "ready: tale")  # with no tap
    app.open("Models")
    app.button("Unload tale").click()
    expect(app.region("tale")).to_contain_text("Trained on this device")
    app.open("Storage")
    expect(app.region("Saved models")).to_contain_text("trained here")
    app.button("Start tale").click()
    expect_model(app, "ready: tale")

    app.open("Train")
    app.button("All runs").click()
    app.button("Delete tale").click()
    app.button("Delete").click()
    expect(app.region("Your runs")).to_be_hidden()
    app.button("New chat").click()
    expect(app.page.locator("#model")).not_to_contain_text("tale")


@pytest.mark.full
@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_the_same_on_webgpu(visit, address, browser):
    with visit(browser, path="blank.html") as page:
        page.add_init_script(GATE)
        page.goto(f"{address}#/train")
        train_reload_and_chat(App(page))


@pytest.mark.full
def test_the_form_starts_a_new_run_and_a_diverged_one_is_offered_a_lower_rate(new_app):
    app, options = new_app("#/train", python=True), {"Steps": 30, "Vocabulary": 300, "Name": "test"}
    start_run(app, upload("tale.txt", TALE.encode()), SMALLEST | options)
    assert status(app, "^Finished") == 30
    app.button("All runs").click()
    listed = app.region("Your runs").get_by_role("listitem")
    expect(listed).to_contain_text([re.compile(r"^test.*30 steps · Loss \d\.\d\d.*20\d\d.* · tale\.txt")])
    before = listed.text_content()

    app.page.get_by_text("More options").click()
    app.page.get_by_label("Learning rate").fill("1e9")
    expect(app.page.get_by_text("so this one will be test-2")).to_be_visible()
    app.button("Train").click()
    expect(app.page.get_by_text("This run diverged")).to_be_visible()
    app.button("Resume at 0.003").click()
    expect(app.error).to_be_hidden()
    assert status(app, "^Finished") == 30
    app.button("All runs").click()
    expect(listed).to_have_text([re.compile("^test-2.*Loss"), before])


@pytest.mark.full
def test_a_second_tab_is_told_that_the_run_is_in_use(new_app):
    first = new_app("#/train", python=True)
    (second := first.page.context.new_page()).goto(first.page.url)
    start = """async (text) => {
      const { train } = await import("./jird.js");
      const options = { out: "shared", size: "tiny", batch: 1, steps: 9, sampleTokens: 0 };
      window.started = train.start([{ text }], options).then((run) => run.train({ steps: 2 }));
      window.started = started.then(({ step }) => `step ${step}`, String);
    }"""
    pages = [first.page, second]
    for page in pages:
        page.evaluate("async () => (await import('./jird.js')).start()")
    for page in pages:
        page.evaluate(start, TALE)
    (refusal, loser), (steps, winner) = sorted(
        ((p.evaluate("started"), p) for p in pages), key=lambda x: x[0]
    )
    assert "is in use in another tab" in refusal and steps == "step 2"
    winner.close()
    loser.evaluate(start, TALE)
    assert loser.evaluate("started") == "step 4"


@pytest.mark.full
def test_without_webgpu_a_long_run_is_announced_and_can_be_left_at_once(new_app):
    app = new_app("#/train", python=True)
    app.page.get_by_label("Large").check()
    expect(app.page.get_by_text(re.compile(r"this would take \d+ hours"))).to_be_visible()
    start_run(app, upload("tale.txt", TALE.encode()), {})
    status(app, r"^Step 0 of 1,000 · \d+ hours left")
    app.button("Pause").click()
    expect(app.page.locator("#run-status")).to_contain_text("Paused", timeout=30_000)
    app.button("Resume").click()
    status(app, "^Step 0")
    app.button("Cancel").click()
    expect(app.button("Open tale")).to_be_visible(timeout=30_000)
    app.button("Open tale").click()
    expect(app.page.locator("#run-status")).to_contain_text("Paused", timeout=30_000)


@pytest.mark.full
def test_runs_that_were_cut_off(new_app):
    app = new_app("#/train", python=True)
    app.page.evaluate(CUT_OFF, TALE)
    waiting = []

    def hold(route):
        waiting.append(route)
        app.page.evaluate("window.pythonIsHeld = true")

    app.page.context.route("**/pyodide.mjs", hold)
    app.page.evaluate(
        "(mark) => sessionStorage.setItem(...mark)", [OPEN_RUN[0], OPEN_RUN[1].replace("tale", "cut")]
    )
    app.page.reload()
    app.button("Cancel").click()  # while Python is kept from starting
    app.until("window.pythonIsHeld")
    waiting[0].continue_()
    app.button("Open cut").click()
    step = status(app, r"^Paused · Step \d+ of [\d,]+$")
    expect(app.button("Chat")).to_be_hidden()
    check_access(app)
    app.button("Save the model").click()
    assert status(app, "Saved on this device") == step > 1
    expect(app.button("Chat")).to_be_visible()

    app.button("All runs").click()
    app.pick("Add files", [upload(f"{'物語' * 20}{number}.txt", b"A tale.") for number in range(7)])
    app.button("Remove all").click()
    options, quiz = SMALLEST | {"Steps": 1, "Vocabulary": 260}, b"Question;Answer\nWho digs?;A jird."
    start_run(app, upload(f"{'物語' * 20}.csv", quiz), options)
    assert status(app, "^Finished") == 1
    expect(app.page.get_by_text("too short for 1 of the chats")).to_be_visible()
    check_access(app)


@pytest.mark.full
def test_files_of_every_library_then_inspecting(new_app, tiny):
    app = new_app("#/train", python=True, color_scheme="dark", **PHONE)
    page, data = app.page, app.region("Data")
    files = {
        "a.pdf": pdf(TEXTS[:1]),
        "b.docx": docx(TEXTS[1:2]),
        "c.parquet": parquet([{"text": text} for text in TEXTS]),
        "d.json": b"[" * 200_000,  # which would end Python, were it parsed
        "<i>.csv": "English;German\r\nGood morning.;Grüß Gott.".encode("utf-8-sig"),
    }
    app.pick("Add files", [upload(*file) for file in files.items()])
    shows(app, columns := page.get_by_role("group", name="Columns of <i>.csv"))
    assert data.get_by_role("listitem").locator("small").all_text_contents() == [
        "it is unclear which column holds the text. Choose one of 'English', 'German', "
        "or two for a question and its answer.",
        "its JSON is nested more than 200 deep. Give a list of texts or of records.",
        f"{len(TEXTS[0])} characters",
        f"{len(TEXTS[1])} characters",
        f"4 texts · {len(''.join(TEXTS))} characters · from text",
    ]
    expect(app.button("Train")).to_be_disabled()
    expect(page.get_by_text("<i>.csv and 1 other file cannot be trained on yet")).to_be_visible()
    app.button("Remove d.json").click()
    app.button("Remove c.parquet").click()
    columns.get_by_label("Text or question").select_option("German")
    expect(data.locator("blockquote")).to_have_text("Grüß Gott.")
    columns.get_by_label("Answer").select_option("English")
    expect(data.locator("blockquote")).to_have_text("user: Grüß Gott. assistant: Good morning.")
    check_access(app)
    expect(app.button("Train")).to_be_enabled()
    app.button("Use Moby-Dick").click()
    expect(data).to_contain_text("Herman Melville")
    app.drop("dropped.txt", b"Hello")
    expect(data.locator("strong")).to_have_text(["dropped.txt"])

    app.start("./models/tiny/")
    app.wait_for_model()
    app.open("Inspect")
    page.get_by_label("Text", exact=True).fill("<b> a")
    app.button("Inspect").click()
    tokens = page.get_by_role("listbox", name="Tokens, by surprise")
    shows(app, tokens)
    tokens.press("ArrowLeft")
    app.button("Add the likeliest").click()  # in place of the last token
    expect(page.locator("#announcer")).to_contain_text("Added")
    assert tokens.get_by_role("option").all_text_contents()[:4] == ["<", "b", ">", "·"]

    ids = tiny.tokenizer.encode("<b> ")
    ids.append(int(tiny.model(torch.tensor([ids])).logits[0, -1].argmax()))
    tiny.model.set_attn_implementation("eager")
    output = tiny.model(torch.tensor([ids]), output_attentions=True)
    bits = torch.distributions.Categorical(logits=output.logits[0, -1]).entropy().item() / 0.693147
    expect(page.locator("#entropy")).to_have_text(re.compile(f"^Token {ids[-1]} .* {bits:.1f} bits"))
    page.get_by_label("Layer", exact=True).select_option(label="2")
    page.get_by_label("Head", exact=True).select_option(label="3")
    shown = page.get_by_role("listbox", name="Tokens, by attention").get_by_role("option").all()
    probabilities = [float(token.locator("small").text_content().strip("<%")) / 100 for token in shown]
    assert probabilities == pytest.approx(output.attentions[1][0, 2, -1].tolist(), abs=0.006)
    expect(page.locator(".axis.rows > *").first).to_have_text("<")
    expect(app.region("Layers")).to_have_attribute("aria-busy", "false")
    last = app.region("Layers").locator(".probability").last.text_content()
    assert last == page.get_by_role("list", name="Candidates").get_by_role("button").first.text_content()
    check_access(app)


@pytest.mark.full
def test_fine_tuning_a_model_of_the_catalogue(new_app):
    app = new_app("#/train", python=True)
    app.page.get_by_label("Fine-tune").check()
    app.page.get_by_label("Base model").select_option(label="tiny")
    options = {"Steps": 80, "Learning rate": 0.01, "Sample length, in tokens": 4}
    start_run(app, upload("quiz.csv", b"Question;Answer\nWho digs?;A jird."), options)
    assert status(app, "^Finished") == 80
    adapter = downloaded(app)
    app.settings({"Temperature": "0", "Longest reply, in tokens": "20"})
    app.button("Chat").click()
    assert app.ask("Who digs?") == "A jird."

    # For someone else, whose copy of the site is elsewhere
    elsewhere = io.BytesIO()
    with zipfile.ZipFile(elsewhere, "w") as copy:
        for name in adapter.namelist():
            copy.writestr(name, adapter.read(name).replace(b"http://127.0.0.1", b"https://school.invalid"))
    assert b"school.invalid" in zipfile.ZipFile(elsewhere).read("adapter_config.json")
    other = new_app("#/models", python=True)
    other.settings({"Temperature": "0", "Longest reply, in tokens": "20"})
    other.pick("Open files", upload("quiz.zip", elsewhere.getvalue()))
    other.wait_for_model()
    assert other.ask("Who digs?") == "A jird."


@pytest.mark.full
def test_smollm2_is_fine_tuned_and_inspected_on_webgpu(visit, smollm2, tmp_path):
    turns = {"system": "Hi.", "user": "Who digs?", "assistant": "A jird."}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    with visit("chromium", hub_model="smollm2", path="#/train") as page:
        app = App(page)
        page.get_by_label("Fine-tune").check()
        options = {"Steps": 2, "Sample length, in tokens": 0}
        start_run(app, upload("quiz.jsonl", json.dumps({"messages": messages}).encode()), options)
        shows(app, app.button("Download"), EMULATED)
        first, last = re.findall(r"\d+\.\d+", app.region("Loss").locator("svg title").text_content())
        assert float(last) < float(first)
        downloaded(app).extractall(tmp_path)

        app.button("Inspect").click()
        app.page.get_by_role("form", name="Text to inspect").get_by_role("button").click()
        candidates = page.get_by_role("list", name="Candidates")
        shows(app, candidates, EMULATED)
        expect(app.region("Layers")).to_have_attribute("aria-busy", "false", timeout=EMULATED)
        check_access(app)
        word, percent = candidates.get_by_role("button").first.locator("> *").all_text_contents()

    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(smollm2).float(), tmp_path)
    ids = AutoTokenizer.from_pretrained(smollm2)("The capital of France is", return_tensors="pt").input_ids
    probability = model(ids).logits[0, -1].softmax(-1).max().item()
    assert word == "·Paris" and float(percent.strip("%")) / 100 == pytest.approx(
        probability, abs=0.05
    )  # at q8
