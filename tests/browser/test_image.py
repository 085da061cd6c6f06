"""Python starts from a snapshot of its memory. It must then behave as a Python that has just started."""

import pytest

from jird.cli import image, site

RUN = "async (code) => (await import('./jird.js')).runPython(code)"
RANDOM = """
import os, random, uuid, numpy as np
[random.random(), np.random.default_rng().random(), np.random.rand(), os.urandom(8).hex(), uuid.uuid4().hex]
"""
NUMPY = """
import numpy as np
matrix = np.array([[3.0, 1.0], [1.0, 2.0]])
[np.linalg.solve(matrix, [9, 8]).round(9).tolist(), abs(np.fft.rfft([1, 0, -1, 0])).tolist()]
"""


@pytest.fixture(scope="module")
def page(visit):
    with visit("chromium", path="blank.html") as page:
        yield page


def test_each_start_has_its_own_random_numbers_and_the_real_time(page):
    first = page.evaluate(RUN, RANDOM)
    page.reload()
    second = page.evaluate(RUN, RANDOM)
    assert not set(first[1:-1].split(", ")) & set(second[1:-1].split(", "))
    seconds = float(page.evaluate(RUN, "import time; time.time()"))
    assert seconds == pytest.approx(page.evaluate("Date.now() / 1000"), abs=60)


def test_a_users_code_keeps_its_asserts_and_docstrings(page):
    assert page.evaluate(RUN, "def f():\n  'Said.'\n__debug__, f.__doc__") == "(True, 'Said.')"


def test_local_time_is_that_of_the_visitor(plain_chromium, address):
    with plain_chromium.new_page(timezone_id="Asia/Kolkata") as page:
        page.goto(f"{address}blank.html")
        code = "import datetime; datetime.datetime.fromtimestamp(0).astimezone().isoformat()"
        assert page.evaluate(RUN, code) == "'1970-01-01T05:30:00+05:30'"


def test_every_public_part_of_numpy_imports_without_the_docstrings_that_the_build_strips(page):
    parts = "char ctypeslib dtypes fft lib.recfunctions ma matlib polynomial rec strings testing typing"
    code = f"import importlib; all(importlib.import_module(f'numpy.{{x}}') for x in {parts.split()})"
    assert page.evaluate(RUN, code) == "True"


def test_numpy_links_more_of_its_libraries_and_run_sync_works(page):
    assert page.evaluate(RUN, NUMPY) == "[[2.0, 3.0], [0.0, 2.0, 0.0]]"
    code = "import asyncio, pyodide.ffi; pyodide.ffi.run_sync(asyncio.sleep(0, 'slept'))"
    assert page.evaluate(RUN, code) == "'slept'"


def test_a_task_that_blocks_in_run_sync_holds_up_no_callback_behind_it(page):
    code = """
import asyncio, pyodide.ffi
event = asyncio.Event()
async def block(): return pyodide.ffi.run_sync(event.wait())
async def release(): event.set()
await asyncio.wait_for(asyncio.gather(block(), release()), 20)"""
    assert page.evaluate(RUN, code) == "[True, None]"


def test_a_chat_needs_no_wheel_and_the_rest_of_the_standard_library_comes_at_its_first_use(page):
    fetched = []
    page.context.on("request", lambda request: fetched.append(request.url.partition("/apps/jird/")[2]))
    page.reload()
    phases = page.evaluate("""async () => {
        const { load } = await import("./jird.js");
        const phases = [[], []];
        for (const list of phases) {
            const onProgress = ({ phase }) => list.includes(phase) || list.push(phase);
            const model = await load("./models/tiny/", { onProgress });
            await model.chat([{ role: "user", content: "Hello" }], { maxTokens: 2, temperature: 0.5 });
            await model.chat([]).catch(() => {});
        }
        return phases;
    }""")
    assert phases == [["python", "files", "weights", "compile"], ["files", "weights", "compile"]]
    assert [path for path in fetched if path.startswith(site.ON_DEMAND)] == []
    assert page.evaluate(RUN, "import colorsys, micropip; colorsys.rgb_to_hsv(1, 0, 0)") == "(0.0, 1.0, 1)"
    assert [path for path in fetched if path.startswith(site.ON_DEMAND)] == ["pyodide/python_stdlib.zip"]


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_image_is_named(page, web_root, site_files, damage):
    whole = site_files[image.PATH]
    half = len(whole) // 2
    rest = b"" if damage == "cut" else bytes([whole[half] ^ 1]) + whole[half + 1 :]
    site.write(site_files | {image.PATH: whole[:half] + rest}, web_root / damage)
    message = page.evaluate("async (url) => (await import(url)).start().catch(String)", f"/{damage}/jird.js")
    assert "python.bin is missing or damaged" in message
