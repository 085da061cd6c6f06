"""Sources, the cache and their faults in real browsers. tests/loading has the finer points of the logic."""

import shutil
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest
from lab import REFUSE_OPFS, Lab
from large import QWEN3_0_6B, save_large

from faults import FATAL, PASSING, WEIGHTS, at_pieces, ignore_range, retrain, save_pieced
from gguf_files import split, tiny_gguf
from gptq_files import AWQ, tiny_gptq
from servers import Answer, Hub, Server

STORES = [("chromium", "OPFS"), ("chromium", "IndexedDB"), ("firefox", "OPFS")]
# In the worker, with `given` a model's id: the bytes of its records by name, and a way to damage one.
RECORDS = {
    "OPFS": """
        const root = await (await navigator.storage.getDirectory()).getDirectoryHandle("jird-models-v1");
        const group = await root.getDirectoryHandle(given), records = {};
        for await (const [name, file] of group) {
            const bytes = await (await file.getFile()).arrayBuffer();
            records[name] = [bytes.slice(0, 32), bytes.slice(32)];
        }
        const damage = async (name) => {
            const handle = await (await group.getFileHandle(name)).createSyncAccessHandle();
            handle.truncate(100);
            handle.close();
        };
    """,
    "IndexedDB": """
        const done = (request) => new Promise((give) => (request.onsuccess = () => give(request.result)));
        const database = await done(indexedDB.open("jird-models-v1", 1)), records = {};
        const table = () => database.transaction("records", "readwrite").objectStore("records");
        for (const [group, name] of await done(table().getAllKeys())) {
            if (group === given) records[name] = await done(table().get([group, name]));
        }
        const damage = (name) => {
            new Uint8Array(records[name][1])[50] ^= 1;
            return done(table().put(records[name], [given, name]));
        };
    """,
}


@pytest.fixture(scope="module")
def pieced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieced")
    save_pieced(folder)
    return folder


@pytest.fixture(scope="module")
def labs(open_lab, pieced):
    """One page for each browser, with `right`: what it makes of the model when nothing goes wrong."""
    opened = {}

    def get(browser):
        if browser not in opened:
            lab = opened[browser] = stack.enter_context(open_lab(browser))
            with Server(pieced) as server:
                lab.right = lab.logits(server.url)
        return opened[browser]

    with ExitStack() as stack:
        yield get


@pytest.fixture
def browser():
    return "chromium"


@pytest.fixture
def store():
    return "OPFS"


@pytest.fixture
def lab(labs, browser, store):
    (lab := labs(browser)).clear()
    if store == "IndexedDB":
        lab.in_worker(REFUSE_OPFS)
    return lab


@pytest.fixture
def folder(pieced, tmp_path):
    return shutil.copytree(pieced, tmp_path / "my model")


@pytest.fixture
def server(folder):
    with Server(folder) as server:
        yield server


@pytest.fixture
def hub(lab, folder):
    with Hub() as hub:
        hub.push("jird/tiny", folder)
        lab.in_worker("patch(self, 'hub', given)", hub.url)
        yield hub


@pytest.mark.parametrize(("browser", "store"), STORES)
def test_a_model_is_cached_listed_repaired_and_deleted(lab, server, store):
    assert lab.try_out(server.url) == {"notices": [], "logits": lab.right}
    server.requests.clear()
    assert (lab.logits(server.url), server.requests) == (lab.right, [])

    (model,) = lab.cached()
    sizes = lab.in_worker(
        RECORDS[store]
        + """
        const sizes = {};
        for (const [name, [digest, data]] of Object.entries(records)) {
            const right = await crypto.subtle.digest("SHA-256", data);
            if (`${new Uint8Array(digest)}` === `${new Uint8Array(right)}`) sizes[name] = data.byteLength;
        }
        await damage(Object.keys(records).find((name) => name.startsWith("piece-")));
        return sizes;
        """,
        model["id"],
    )
    nbytes = sum(sizes.values()) - sizes["manifest"]
    assert model == {
        "id": model["id"],
        "source": server.url,
        "dtype": "q8",
        "nbytes": nbytes,
        "complete": True,
    }
    assert lab.logits(server.url) == lab.logits(server.url) == lab.right
    assert len(server.requests) == len(server.weights_asked()) == 1

    lab.run("await jird.deleteCached(given)", model["id"])
    assert lab.cached() == []


@pytest.mark.parametrize("store", ["OPFS", "IndexedDB"])
def test_an_aborted_load_resumes(lab, server):
    whole, left = lab.run(
        """
        const options = { device: "cpu", dtype: "q8" }, stopper = new AbortController();
        const before = await jird.estimate(given, options);
        const onProgress = ({ loaded }) => loaded && stopper.abort();
        await jird.load(given, { ...options, onProgress, signal: stopper.signal }).catch(() => {});
        return [before.downloadBytes, (await jird.estimate(given, options)).downloadBytes];
        """,
        at_pieces(server, *range(3, 99), answer=lambda request: Answer(503)) or server.url,
    )
    assert [model["complete"] for model in lab.cached()] == [False]
    server.fault, server.requests = lambda request: None, []
    assert lab.logits(server.url) == lab.right
    asked = set(server.weights_asked())  # A request of the aborted load may have come in late.
    assert 0 < sum(stop - start for start, stop in asked) <= left < whole


@pytest.mark.parametrize("store", ["OPFS", "IndexedDB"])
def test_deleting_a_model_while_it_downloads_leaves_no_record(lab, server, store):
    """The server holds the later pieces back until the model has been deleted."""
    deleted = threading.Event()
    at_pieces(server, *range(6, 999), answer=lambda request: deleted.wait(60) and None)
    lab.run(
        """
        const { promise, resolve } = Promise.withResolvers();
        window.loading = tryOut(given, { onProgress: ({ loaded }) => loaded && resolve() });
        await Promise.race([promise, loading]);
        await jird.deleteCached((await jird.cachedModels())[0].id);
        """,
        server.url,
    )
    deleted.set()
    outcome = lab.run("return await loading")
    assert outcome["logits"] == lab.right and "deleted during the download" in outcome["notices"][0]
    groups = (
        "from jird.host import open_stores\n"
        "[group for store in await open_stores() for group in await store.groups() if group != 'notes']"
    )
    assert lab.run("return await jird.runPython(given)", groups) == "[]"


@pytest.mark.full
def test_two_tabs_load_one_model_at_once(lab, server):
    other = Lab(lab.page.context.new_page())
    other.page.goto(lab.page.url)
    other.run("await jird.start()")
    for store in ("OPFS", "IndexedDB"):
        for tab in (lab, other):
            tab.in_worker(REFUSE_OPFS if store == "IndexedDB" else "unpatch()")
            tab.run("window.loading = tryOut(given)", server.url)
        outcomes = [tab.run("return await loading") for tab in (lab, other)]
        assert outcomes == [{"notices": [], "logits": lab.right}] * 2
        server.requests.clear()
        assert (other.logits(server.url), server.requests, len(other.cached())) == (lab.right, [], 1)
    other.page.close()


@pytest.mark.full
def test_chat_runs_without_storage_and_when_the_quota_is_exhausted(open_lab, lab, server):
    """On a new page: Chromium hands out room ahead of need, and a worker keeps its database open."""
    chat = """
        const model = await jird.load(given, { device: "cpu", dtype: "q8" });
        const reply = await model.chat([{ role: "user", content: "Hi" }], { maxTokens: 2, temperature: 0 });
        model.close();
        const kept = await jird.cachedModels();
        return [reply.tokenIds, model.info.notices.join(), kept.some(({ complete }) => complete)];
    """
    right, _, _ = lab.run(chat, server.url)
    with open_lab("chromium", beside=lab) as tight:
        quota = {"origin": tight.run("return origin"), "quotaSize": 150_000}
        tight.page.context.new_cdp_session(tight.page).send("Storage.overrideQuotaForOrigin", quota)
        tight.run("await jird.start()")
        for refusals, notice in [
            (f"{REFUSE_OPFS}; patch(self, 'indexedDB')", "no storage"),
            (REFUSE_OPFS, "as it is full"),
            ("", "as it is full"),
        ]:
            tight.in_worker(refusals)
            tokens, notices, complete = tight.run(chat, server.url)
            assert (tokens, complete) == (right, False)
            assert notice in notices
            tight.clear()


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
@pytest.mark.parametrize("fault", PASSING)
def test_a_load_recovers_with_identical_logits(lab, server, fault):
    fault(server)
    assert lab.logits(server.url) == lab.right


@pytest.mark.parametrize("name", FATAL)
def test_an_error_names_its_cause_and_nothing_is_cached(lab, server, name):
    set_up, message = FATAL[name]
    set_up(server)
    assert lab.fails(message, server.url) in ("SourceError", "CheckpointError")
    assert lab.cached() == []


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_scattered_reads_from_a_host_that_ignores_range(lab, tmp_path):
    """An AWQ file has all its codes first, and then all its scales."""
    tiny_gptq(tmp_path, AWQ, family="qwen2", num_hidden_layers=4)
    with Server(tmp_path) as server:
        right = lab.logits(server.url)
        lab.clear()
        ignore_range(server)
        server.requests.clear()
        assert lab.logits(server.url) == right
        assert [request.path for request in server.requests].count("/model.safetensors") == 2


def test_a_connection_that_falls_silent_is_tried_again(lab, server):
    """Twice: after the first, Jird reads in another way."""
    lab.in_worker("""
        const { setTimeout } = self;
        patch(self, "setTimeout", (call, delay) => setTimeout(call, delay >= 29_000 ? 2000 : delay));
    """)
    for _ in range(2):
        at_pieces(server, 2, answer=lambda request: replace(server.answer(request), cut=1000, stall=True))
        assert lab.logits(server.url) == lab.right
        asked = server.weights_asked()
        assert len(asked) > len(set(asked))
        lab.run("await jird.deleteCached(given)", lab.cached()[0]["id"])


def test_a_server_that_does_not_allow_other_origins(lab, server):
    server.cors.clear()
    lab.fails("config.json .* allows other origins", server.url)


@pytest.mark.parametrize(("browser", "cors"), [("chromium", True), ("chromium", False), ("firefox", False)])
def test_the_hub_with_a_token_and_an_address_that_expires(lab, hub, cors):
    def expire(request):
        hub.signature += 1

    hub.gated["jird/tiny"], hub.cors_on_403 = "hf_secret", cors
    lab.fails("SourceError: jird/tiny is gated", "jird/tiny")
    lab.fails("SourceError: jird/absent was not found", "jird/absent")
    at_pieces(hub.cdn, 6, answer=expire)
    assert lab.logits("https://huggingface.co/jird/tiny/tree/main", token="hf_secret") == lab.right
    assert (hub.signature, hub.resolved(WEIGHTS)) == (2, [None, None])
    assert not any(each.headers["Authorization"] or each.headers["Referer"] for each in hub.cdn.requests)
    assert not any("/resolve/main/" in each.path for each in hub.requests)
    hub.requests.clear()
    assert (lab.logits("jird/tiny"), hub.requests) == (lab.right, [])


def test_a_rate_limit_is_reported_and_its_wait_can_be_cancelled(lab, hub):
    stall = """
        const controller = new AbortController();
        let stalled;
        const onProgress = (progress) => progress.stalled && (stalled = progress) && controller.abort();
        const options = { onProgress, signal: controller.signal };
        const error = await jird[given]("jird/tiny", options).catch((error) => error);
        return [error.name, stalled.stalled, stalled.waitSeconds];
    """
    hub.limit = 0
    for function in ("estimate", "load"):
        error, reason, seconds = lab.run(stall, function)
        assert (error, reason) == ("AbortError", "rate_limit") and 200 < seconds <= 300
    hub.limit = 3000
    lab.fails("SourceError: .* not completely saved", "jird/tiny", localFilesOnly=True)
    assert lab.logits("jird/tiny") == lab.logits("jird/tiny", localFilesOnly=True) == lab.right


def test_refresh_finds_a_new_commit(lab, hub, folder, tmp_path):
    lab.logits("jird/tiny")
    retrain(newer := shutil.copytree(folder, tmp_path / "newer"))
    hub.push("jird/tiny", newer)
    assert lab.logits("jird/tiny") == lab.right != lab.logits("jird/tiny", refresh=True)
    assert [model["source"] for model in lab.cached()] == ["jird/tiny"]


def test_a_picked_folder_is_cached_until_it_changes(lab, folder):
    def pick():
        lab.page.locator("input").set_input_files(folder)
        logits = lab.run("return (await tryOut(document.querySelector('input').files)).logits")
        return logits, [(model["source"], model["id"]) for model in lab.cached()]

    (folder / "onnx").mkdir()
    (folder / "onnx/config.json").write_text("{}")
    logits, cached = pick()
    assert (logits, cached[0][0]) == (lab.right, "picked:my model")
    assert pick() == (logits, cached)
    assert lab.logits("picked:my model", dtype="auto") == logits
    lab.fails("SourceError: my model .* Pick its files again", "picked:my model", dtype="q4")
    lab.fails("SourceError: other .* Pick its files again", "picked:other")
    retrain(folder)
    changed, replacement = pick()
    assert (changed != logits, len(replacement), replacement != cached) == (True, 1, True)


def test_loose_picked_files(lab, server, folder):
    loaded, alone, none = lab.run(
        """
        const get = async (name) => new File([await (await fetch(given.url + name)).blob()], name);
        const files = await Promise.all(given.names.map(get));
        const weights = files.find(({ name }) => name === "model.safetensors");
        return Promise.all([files, weights, []].map((source) => tryOut(source).catch(String)));
        """,
        {"url": server.url, "names": [path.name for path in folder.iterdir()]},
    )
    assert loaded["logits"] == lab.right
    assert "has no config.json" in alone
    assert none.startswith("SourceError: Pick one GGUF file or all the parts of one")


def test_one_gguf_file_from_the_hub_or_from_disk(lab, hub, tmp_path):
    (tmp_path / "ggufs").mkdir()
    tiny_gguf(tmp_path / "ggufs/tiny.gguf", {"": "Q8_0"})
    commit = hub.push("jird/ggufs", tmp_path / "ggufs")
    address = "https://huggingface.co/jird/ggufs/blob/main/tiny.gguf"
    cold = lab.logits(address)
    hub.cdn.requests.clear()
    assert (lab.logits(address), hub.cdn.requests) == (cold, [])
    picked = "return (await tryOut(new File([await (await fetch(given)).blob()], 'tiny.gguf'))).logits"
    assert lab.run(picked, f"{hub.url}jird/ggufs/resolve/{commit}/tiny.gguf") == cold
    assert [model["source"].partition(" (")[0] for model in lab.cached()] == ["picked:tiny.gguf", address]
    assert lab.logits(lab.cached()[0]["source"]) == cold


def test_an_ipad_is_held_to_its_memory_and_a_mac_is_not(lab, server, folder):
    def estimate(touch_points, **options):
        lab.in_worker("patch(navigator, 'maxTouchPoints', given)", touch_points)
        return lab.run("return await jird.estimate(...given).catch(String)", [server.url, options])

    assert lab.in_worker("return navigator.maxTouchPoints") == lab.run("return navigator.maxTouchPoints")
    lab.in_worker(
        "patch(navigator, 'userAgent', 'Mozilla/5.0 (Macintosh)'); patch(navigator, 'deviceMemory')"
    )
    save_large(folder, QWEN3_0_6B, hollow=True)
    assert estimate(5)["dtype"] == "q8" and 4096 <= estimate(5)["context"] < 6000
    assert estimate(5, context=6000)["dtype"] == "q4"
    assert estimate(5, dtype="f32").endswith('It fits with dtype="q8".')
    save_large(folder, QWEN3_0_6B | {"hidden_size": 4096, "intermediate_size": 20480}, hollow=True)
    assert estimate(5).endswith("Choose a smaller model, such as Qwen/Qwen3-0.6B.")
    assert estimate(0)["dtype"] == "q4" and estimate(0)["context"] >= 4096
    assert server.weights_asked() == []


def test_persist_gives_the_browser_s_answer(lab):
    assert lab.run("return await jird.persist()") is lab.run("return await navigator.storage.persisted()")


def test_gguf_parts_from_a_repository_or_from_disk(lab, hub, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    parts = split(tiny_gguf(tmp_path / "tiny.gguf", {"": "Q8_0"}).source, folder / "tiny-Q8_0", tensors=8)
    commit = hub.push("jird/parts", folder)
    cold = lab.logits("jird/parts:q8_0")
    hub.requests.clear()
    assert (lab.logits("jird/parts:Q8_0"), hub.requests) == (cold, [])
    picked = """const file = async (url) => new File([await (await fetch(url)).blob()], url.split("/").pop());
        return await tryOut(await Promise.all(given.map(file))).then((done) => done.logits ?? done, String)"""
    addresses = [f"{hub.url}jird/parts/resolve/{commit}/{part.name}" for part in reversed(parts)]
    assert "needs all its parts" in str(lab.run(picked, addresses[1:]))
    assert lab.run(picked, addresses) == cold
    assert lab.logits(lab.cached()[0]["source"]) == cold
