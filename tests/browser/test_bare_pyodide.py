"""Jird's Python in a page that has only Pyodide: the kernels, faults of the GPU, and the cost of a token."""

from pathlib import Path
from textwrap import dedent

import pytest

START = """async ([wheels, cases]) => {
    window.counts = {};
    window.devices = [];
    for (const kind of [GPUDevice, GPUQueue, GPUBuffer, GPUCommandEncoder, GPUComputePassEncoder]) {
        for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(kind.prototype))) {
            if (typeof value !== "function" || name === "constructor") continue;
            kind.prototype[name] = function (...given) {
                if (kind === GPUDevice && !devices.includes(this)) devices.push(this);
                const key = `${kind.name}.${name}`;
                counts[key] = (counts[key] ?? 0) + 1;
                return value.apply(this, window.spoil?.[name]?.(...given) ?? given);
            };
        }
    }
    const { loadPyodide } = await import("./pyodide/pyodide.mjs");
    window.pyodide = await loadPyodide();
    pyodide._module.enable_pyproxy_allocation_tracing();
    const extractDir = pyodide.runPython("import site; site.getsitepackages()[0]");
    for (const wheel of wheels) {
        pyodide.unpackArchive(await (await fetch(wheel)).arrayBuffer(), "wheel", { extractDir });
    }
    pyodide.FS.writeFile("kernel_cases.py", cases);
}"""
PRELUDE = """
import asyncio, gc, js, json, jird, kernel_cases

SING = [{"role": "user", "content": "Sing!"}]

async def load(name, **options):
    return await jird.load(js.URL.new(f"./models/{name}/", js.location.href).href, device="gpu", **options)

async def failure(work):
    try:
        await work
    except jird.DeviceError as error:
        return str(error)

async def census():
    await asyncio.sleep(0.3)  # for steps that ran past the end
    gc.collect()
    module = js.pyodide._module
    alive = {"proxies": module.pyproxy_alloc_map.size, "handles": module._hiwire_num_refs()}
    return js.counts.to_py() | alive
"""


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.full)])
def page(request, visit, site_files):
    wheels = [name for name in site_files if name.startswith("wheels/")]
    with visit(request.param, path="blank.html") as page:
        page.evaluate(START, [wheels, (Path(__file__).parents[1] / "support/kernel_cases.py").read_text()])
        page.evaluate("(code) => pyodide.runPythonAsync(code)", PRELUDE)
        yield page


@pytest.fixture
def python(page):
    """Runs Python in the page, and gives what it left in `result`."""
    yield lambda code: page.evaluate(
        "async (code) => JSON.parse(await pyodide.runPythonAsync(code))",
        f"{dedent(code)}\njson.dumps(result)",
    )
    page.evaluate("window.spoil = null")


def test_a_blocking_load_is_refused(python):
    assert "await jird.load" in python("""
        try:
            jird.load_sync("./models/tiny/")
        except jird.UnsupportedError as error:
            result = str(error)
    """)


@pytest.mark.parametrize("names", ["SAMPLE[::2]", pytest.param("CASES", marks=pytest.mark.full)])
def test_kernels_agree_with_numpy(python, names):
    check = f'kernel_cases.check_all(jird.host.open_gpu, ["software"], kernel_cases.{names})'
    assert python(f"result = await {check}") >= 5


def test_the_kernels_of_a_real_gpu_are_valid_wgsl(page, python):
    """SwiftShader would take minutes to turn them into machine code. bench/compare.py runs them on Dawn."""
    sources = python("""
        gpu = await jird.host.open_gpu()
        result = kernel_cases.sources(gpu.adapter, kernel_cases.SAMPLE)
    """)
    complaints = page.evaluate(
        """async (sources) => {
            const modules = sources.map((code) => devices.at(-1).createShaderModule({ code }));
            const reports = await Promise.all(modules.map((module) => module.getCompilationInfo()));
            return reports.flatMap(({ messages }) => messages.map(({ message }) => message));
        }""",
        sources,
    )
    assert len(sources) > 30 and complaints == []


def test_2000_tokens_leave_nothing_behind_and_cost_few_calls(python):
    before, after = python("""
        model = await load("scripted")
        result = []
        for rounds in 1, 20:
            for _ in range(rounds):
                assert (await model.chat(SING, max_tokens=100)).text == "la " * 100
            result.append(await census())
        model.close()
    """)
    grown = {key: after[key] - before.get(key, 0) for key in after}
    for key in "GPUDevice.createBindGroup", "GPUDevice.createComputePipelineAsync", "proxies", "handles":
        assert grown[key] == 0, key
    assert grown["GPUDevice.createBuffer"] <= 4, "the pool of read-back buffers may still fill"
    assert grown["GPUComputePassEncoder.dispatchWorkgroups"] <= 2000 * 9 + 20 * 16
    # Each submit of steps is one call to replay, and one read-back of seven calls. It may carry eight tokens.
    submits = grown["GPUCommandEncoder.beginComputePass"]
    assert grown["GPUBuffer.mapAsync"] == submits <= 2000
    calls = sum(count for key, count in grown.items() if key.startswith("GPU") and "PassEncoder" not in key)
    # A request adds five writes, and six calls on error scopes. A block of rows adds a write to a page table.
    assert calls <= (4 + 7) * submits + 20 * (5 + 6) + 2000 // 256


@pytest.mark.full
def test_loading_a_b_a_leaves_nothing_behind(python):
    counts = python("""
        result = []
        for name in "scripted", "tiny", "scripted":
            model = await load(name, context=64)
            await model.chat(SING, max_tokens=2)
            model.close()
            del model
            await js.devices[-1].lost
            result.append(await census())
    """)
    first, _, last = counts
    assert (last["proxies"], last["handles"]) == (first["proxies"], first["handles"])
    assert last["GPUDevice.destroy"] - first["GPUDevice.destroy"] == 2, "which frees buffers and bind groups"


def test_a_failed_allocation_is_raised(page, python):
    page.evaluate("() => { spoil = { createBuffer: (d) => [d.size > 5000 ? { ...d, size: 2 ** 40 } : d] } }")
    assert "GPU" in python('result = await failure(load("scripted"))')


def test_a_step_that_is_invalid_gives_an_error_and_no_tokens(page, python):
    python('model, result = await load("scripted"), None')
    page.evaluate("() => { spoil = { dispatchWorkgroups: () => [70000] } }")
    for request in "model.chat(SING, max_tokens=5)", "model.logits([1, 2])":
        assert "The GPU failed" in python(f"result = await failure({request})")


@pytest.mark.full
def test_a_conversation_goes_on_after_the_device_is_lost(page, python):
    python("""
        model = await load("tiny", dtype="f32")
        options = {"max_tokens": 60, "temperature": 1.0, "seed": 3, "presence_penalty": 1.0}
        whole, logits, result = await model.chat(SING, **options), await model.logits([1, 2, 3]), None
    """)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    assert python("""
        devices, pieces = len(js.devices), []
        async for piece in model.stream(SING, **options):
            if len(pieces) == 2:
                js.devices[-1].destroy()
            pieces.append(piece)
        js.devices[-1].destroy()
        again = await model.logits([1, 2, 3])
        result = ["".join(pieces) == whole.text, bool((again == logits).all()), len(js.devices) - devices]
        model.close()
    """) == [True, True, 2]
    assert not [url for url in requests if "/models/" in url], "the weights come from the cache"
