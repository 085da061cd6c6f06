"""Python in a browser: on pages with none of our JavaScript, and in PyScript."""

import json
import tarfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from npm_files import download

PYSCRIPT = "@pyscript/core", "0.7.31", "b2ca1a0c0956aebd990a7c8524cca1eb061444a8319a7264d2f31ef30bea276a"
NOTEBOOK = """
import jird

model = await jird.load(SITE + "models/scripted/")
reply = await model.chat([{"role": "user", "content": "Hi"}])
bias = {model.tokenizer.token_id("Hello"): 50}
chosen = await model.complete("Hi", choices=["Hello", "Goodbye"], logit_bias=bias)
await jird.host.load_packages("cobble")  # An extra wheel comes from the same site.
import cobble
answer = f"{reply.text} {chosen.text} {model.info.device}"
"""
RUN = """async ([site, code]) => {
    const { loadPyodide } = await import(`${site}pyodide/pyodide.mjs`);
    return (await loadPyodide({ packages: ["micropip"] })).runPythonAsync(code);
}"""
IN_WORKER = """([run, ...given]) => new Promise((resolve) => {
    const script = `(${run})(${JSON.stringify(given)}).catch(String).then(postMessage)`;
    const blob = new Blob([script], { type: "text/javascript" });
    new Worker(URL.createObjectURL(blob), { type: "module" }).onmessage = ({ data }) => resolve(data);
})"""


@pytest.fixture
def wheel(address, site_files):
    return address + next(name for name in site_files if name.startswith("wheels/jird-"))


@pytest.mark.parametrize(
    ("browser", "place"),
    [
        ("chromium", "worker"),
        *(pytest.param(name, "page", marks=pytest.mark.full) for name in ("chromium", "firefox")),
    ],
)
def test_micropip_installs_jird_into_bare_pyodide(visit, address, wheel, browser, place):
    code = f"SITE = {address!r}\nimport micropip\nawait micropip.install({wheel!r})\n{NOTEBOOK}answer"
    with visit(browser, path="blank.html") as page:
        answer = (
            page.evaluate(IN_WORKER, [RUN, address, code])
            if place == "worker"
            else page.evaluate(RUN, [address, code])
        )
    assert answer == "<img src=x>Hello Hello gpu"


@pytest.mark.full
def test_pyscript_runs_jird_on_the_main_thread(visit, web_root, address, wheel):
    with tarfile.open(download(*PYSCRIPT)) as archive:
        archive.extractall(web_root / "pyscript", filter="data")
    config = json.dumps({"interpreter": f"{address}pyodide/pyodide.mjs", "packages": [wheel]})
    (web_root / "apps/jird/pyscript.html").write_text(
        '<!doctype html><script type="module" src="/pyscript/package/dist/core.js"></script><body>'
        f"<script type='py' config='{config}'>\nSITE = {address!r}\n{NOTEBOOK}"
        "from pyscript import display\ndisplay(answer)\n</script>"
    )
    with visit("chromium", webgpu=False, path="pyscript.html") as page:
        shown = page.locator("script-py > div, .py-error").first
        expect(shown).to_be_visible()
        assert shown.text_content() == "<img src=x>Hello Hello cpu"


@pytest.mark.full
def test_the_example_page_chats(visit, web_root, address):
    (web_root / "apps/jird/chat.html").write_bytes(
        (Path(__file__).parents[2] / "examples/chat.html").read_bytes()
    )
    with visit("chromium", webgpu=False, path="chat.html?model=./models/scripted/") as page:
        for question in "Hi", "Again":
            page.get_by_label("Message").fill(question)
            page.keyboard.press("Enter")
        expect(page.locator("p")).to_have_text(["Hi", "<img src=x>Hello", "Again", "<img src=x>Hello"])


@pytest.mark.full
def test_an_extra_is_kept_from_its_first_use_and_no_sooner(visit):
    extras = """async () => {
        const kept = await (await caches.open((await caches.keys())[0])).keys();
        return kept.flatMap(({ url }) => url.match(/extras\\/[^?]*/) ?? []);
    }"""
    with visit("chromium", webgpu=False) as page:
        page.evaluate("""() => navigator.serviceWorker.controller ? null :
            new Promise((resolve) => (navigator.serviceWorker.oncontrollerchange = () => resolve()))""")
        assert page.evaluate(extras) == []
        page.evaluate("fetch('extras/xgrammar.js').then((response) => response.text()).then(() => {})")
        assert page.evaluate(extras) == ["extras/xgrammar.js"]
