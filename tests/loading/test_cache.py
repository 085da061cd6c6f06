"""What the cache keeps, when it trusts that, and how it repairs itself."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace

import pytest

import jird
from faults import WEIGHTS, at_pieces, retrain
from gguf_files import tiny_gguf
from jird import host
from jird.graph import Format
from jird.text.tokenizer import reader
from jird.weights import gguf
from jird.weights.cache import CachedFolder
from jird.weights.entries import file_record
from memory_store import MemoryStore, cached
from servers import Answer, Server


def estimate(source):
    return asyncio.run(jird.estimate(source, "q8", device="cpu"))


def interrupt(server, logits, **options):
    at_pieces(server, *range(6, 999), answer=lambda request: Answer(500))
    with pytest.raises(jird.SourceError, match="HTTP 500"):
        logits(server.url, **options)
    server.fault = lambda request: None
    server.requests.clear()


def test_a_warm_start_neither_fetches_nor_quantises_nor_parses_the_tokenizer(
    server, store, logits, right, monkeypatch
):
    assert logits(server.url) == right
    server.requests.clear()
    before = dict(store.data)
    monkeypatch.delattr(Format, "pack")
    monkeypatch.delattr(reader, "parse")
    store.room = 0
    assert logits(server.url) == right
    assert (server.requests, store.data) == ([], before)
    assert asyncio.run(jird.load(server.url, "q8", device="cpu")).info.notices == ()


def test_what_one_device_packed_serves_another(server, store, logits):
    on_gpu = logits(server.url, device="gpu")
    server.requests.clear()
    assert logits(server.url, device="gpu") == on_gpu
    logits(server.url, device="cpu", context=100)
    assert (server.requests, len(cached())) == ([], 1)


def test_listing_and_deleting(server, store, logits):
    logits(server.url)
    logits(server.url, dtype="q4")
    q4, q8 = cached()
    assert [(model.source, model.dtype, model.complete) for model in (q4, q8)] == [
        (server.url, "q4", True),
        (server.url, "q8", True),
    ]
    stored = [
        data for (group, record), (_, data) in store.data.items() if group == q8.id and record != "manifest"
    ]
    assert q4.nbytes < q8.nbytes == sum(map(len, stored))
    for _ in range(2):
        asyncio.run(jird.delete_cached(q8.id))
    assert (cached(), {group for group, _ in store.data}) == ([q4], {q4.id})
    server.requests.clear()
    logits(server.url, dtype="q4")
    assert server.requests == []


@pytest.mark.parametrize("id", ["notes", "../0123456789abcdef", None])
def test_only_a_model_can_be_deleted(store, id):
    with pytest.raises(jird.RequestError, match="not the id of a cached model"):
        asyncio.run(jird.delete_cached(id))


def test_an_interrupted_download_resumes_at_the_missing_pieces(server, store, logits, right):
    whole = estimate(server.url).download_bytes
    interrupt(server, logits)
    assert [model.complete for model in cached()] == [False]
    left = estimate(server.url).download_bytes
    assert logits(server.url) == right
    assert 0 < sum(stop - start for start, stop in server.weights_asked()) == left < 0.6 * whole
    assert ([model.complete for model in cached()], estimate(server.url).download_bytes) == ([True], 0)


def loaded(source, **options):
    with closing(asyncio.run(jird.load(source, **{"device": "cpu"} | options))) as model:
        return model.info


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_auto_opens_the_precision_that_is_cached(server, store, logits, device):
    logits(server.url, dtype="q4")
    server.requests.clear()
    size = asyncio.run(jird.estimate(server.url, device=device))
    info = loaded(server.url.rstrip("/"), device=device)
    assert (size.dtype, size.download_bytes, info.dtype, server.requests) == ("q4", 0, "q4", [])
    assert info.source == cached()[0].source == server.url
    assert loaded(server.url, dtype="q8").dtype == loaded(server.url, device=device).dtype == "q8"


def test_auto_resumes_a_part_at_its_precision_unless_another_is_complete(server, store, logits):
    whole = estimate(server.url).download_bytes
    interrupt(server, logits, dtype="q4")
    assert loaded(server.url).dtype == "q4"
    assert sum(stop - start for start, stop in server.weights_asked()) < 0.7 * whole
    interrupt(server, logits, dtype="f32")
    assert (loaded(server.url).dtype, server.requests) == ("q4", [])


def test_auto_passes_over_a_cached_copy_that_is_beyond_the_budget(server, store, logits, monkeypatch):
    logits(server.url, dtype="f32")
    needs = asyncio.run(jird.estimate(server.url, "q8", device="gpu")).memory_bytes
    assert asyncio.run(jird.estimate(server.url, device="gpu")).dtype == "f32"
    monkeypatch.setattr(host, "memory_budget", lambda on_gpu: needs)
    assert asyncio.run(jird.estimate(server.url, device="gpu")).dtype == "q8"


def test_a_quantised_checkpoint_opens_under_the_label_that_it_is_listed_with(store, logits, tmp_path):
    tiny_gguf(tmp_path / "tiny.gguf", {"": "Q4_0", "token_embd": "F16"})
    with Server(tmp_path) as server:
        logits(source := f"{server.url}tiny.gguf", dtype="f32")
    (saved,) = cached()
    assert (saved.dtype, loaded(source, dtype="q4", local_files_only=True).dtype) == ("q4", "q4")
    assert cached() == [saved]


@pytest.mark.parametrize("quantised_only", [False, True])
def test_an_entry_with_8_bits_for_5_and_6_opens_whole(store, logits, tmp_path, monkeypatch, quantised_only):
    store.quantised_only = quantised_only
    tiny_gguf(tmp_path / "tiny.gguf", {"attn_v": "Q6_K", "attn_q": "Q5_K", "": "Q5_0"}, num_hidden_layers=1)
    with Server(tmp_path) as server:
        with monkeypatch.context() as patch:
            for name in ("Q5_0", "Q5_K", "Q6_K"):
                blocks = gguf.QUANTISED[name]
                patch.setitem(gguf.QUANTISED, name, replace(blocks, format=replace(blocks.format, bits=8)))
            before = logits(source := f"{server.url}tiny.gguf")
        (saved,), records = cached(), dict(store.data)
        assert estimate(source).download_bytes == 0
        assert (logits(source, local_files_only=True), store.data) == (before, records)

        store.damage(next(key for key in store.data if key[1].startswith("piece-")))
        assert (logits(source), store.data) == (before, records)

        asyncio.run(jird.delete_cached(saved.id))
        assert logits(source) == before and cached()[0].nbytes < 0.8 * saved.nbytes


@pytest.mark.parametrize("lacking", [None, "tiny.gguf:summary-1", "tokenizer.json:compact-1"])
def test_a_cached_gguf_file_is_opened_without_its_vocabulary(store, tmp_path, monkeypatch, lacking):
    """The first release cached no summary, and a tokenizer that is damaged is made again from the header."""

    async def run():
        with closing(await jird.load(source, device="cpu")) as model:
            ids = model.tokenizer.encode("Jird runs", add_special_tokens=True)
            return model.info, ids, (await model.logits(ids)).tobytes()

    tiny_gguf(tmp_path / "tiny.gguf", {"": "Q4_0"})
    with Server(tmp_path) as server, monkeypatch.context() as patch:
        if lacking == "tiny.gguf:summary-1":
            patch.delattr(CachedFolder, "memoise")
        source = f"{server.url}tiny.gguf"
        cold, before = asyncio.run(run()), dict(store.data)
    if lacking is None:
        monkeypatch.delattr(gguf, "read_parts")
    elif lacking.startswith("tokenizer"):
        store.damage((cached()[0].id, file_record(lacking)))
    assert (asyncio.run(run()), store.data) == (cold, before)


def test_local_files_only_makes_no_request(server, store, logits, right):
    def refused(**options):
        with pytest.raises(jird.SourceError, match="not completely saved"):
            logits(server.url, local_files_only=True, **options)
        assert server.requests == []

    refused()
    interrupt(server, logits)
    refused()
    logits(server.url)
    server.requests.clear()
    assert logits(server.url, local_files_only=True) == right
    refused(dtype="q4")
    store.damage(next(key for key in store.data if key[1].startswith("piece-")))
    refused()
    for wrong in ({"local_files_only": 1}, {"local_files_only": True, "refresh": True}):
        with pytest.raises(jird.RequestError, match="local_files_only"):
            logits(server.url, **wrong)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_template_that_was_missing_once_is_asked_for_again(browser_hub, store, logits, streamed):
    async def chat(**options):
        with closing(await jird.load("jird/tiny", "q8", device="cpu", **options)) as model:
            messages, had = [{"role": "user", "content": "Hello"}], model.info.chat
            if streamed:
                reply = [event async for event in model.events(messages, max_tokens=2)][-1].reply
            else:
                reply = await model.chat(messages, max_tokens=2)
            return had, model.info.chat, reply.token_ids

    absent = ("tokenizer_config.json", "chat_template.jinja")
    browser_hub.fault = lambda request: Answer(404) if request.path.endswith(absent) else None
    with pytest.raises(jird.RequestError, match="no chat template"):
        asyncio.run(chat())
    browser_hub.fault = lambda request: None
    browser_hub.requests.clear()
    with pytest.raises(jird.RequestError, match="no chat template"):
        asyncio.run(chat(local_files_only=True))
    assert browser_hub.requests == []
    *chats, ids = asyncio.run(chat())
    browser_hub.requests.clear()
    assert (chats, asyncio.run(chat()), browser_hub.requests) == ([False, True], (True, True, ids), [])
    assert [model.complete for model in cached()] == [True]


def test_refresh_asks_for_a_file_that_a_commit_lacked_once(browser_hub, store):
    browser_hub.fault = lambda request: Answer(404) if request.path.endswith(".jinja") else None
    assert not loaded("jird/tiny").chat
    browser_hub.fault = lambda request: None
    browser_hub.cdn.requests.clear()
    assert (loaded("jird/tiny", refresh=True).chat, loaded("jird/tiny").chat) == (True, True)
    assert browser_hub.cdn.requests == []


def test_a_download_does_not_resume_into_another_file(server, store, logits, folder):
    interrupt(server, logits)
    retrain(folder)
    assert logits(server.url) == logits(folder)
    assert [model.complete for model in cached() if model.source == server.url] == [True]


def test_every_damaged_record_is_fetched_again_and_repaired(server, store, logits, right):
    logits(server.url)
    one_piece = next(key for key in store.data if key[1].startswith("piece-"))
    for key in [one_piece, *(key for key in store.data if not key[1].startswith("piece-"))]:
        store.damage(key)
        server.requests.clear()
        assert logits(server.url) == right
        assert server.requests
        assert len(server.weights_asked()) == (key == one_piece)
        logits(server.url)
        assert server.requests == []


@pytest.mark.parametrize("record", ["piece-", file_record(f"{WEIGHTS}:0-8")])
def test_a_damaged_record_is_not_repaired_from_another_file(server, store, logits, folder, record):
    logits(server.url)
    store.damage(next(key for key in store.data if key[1].startswith(record)))
    retrain(folder)
    with pytest.raises(jird.CheckpointError, match="was replaced"):
        logits(server.url)
    assert logits(server.url) == logits(folder)


def test_refresh_replaces_a_model_only_once_the_new_one_is_whole(server, store, logits, right, folder):
    logits(server.url)
    server.requests.clear()
    assert logits(server.url, refresh=True) == right
    assert server.weights_asked() == []
    retrain(folder)
    interrupt(server, logits, refresh=True)
    assert logits(server.url) == right
    fresh = logits(server.url, refresh=True)
    assert (len(cached()), logits(server.url)) == (1, fresh)
    assert fresh == logits(folder) != right


def test_refresh_notices_a_new_small_file(server, store, logits, folder):
    (folder / "generation_config.json").unlink()
    logits(server.url)
    (folder / "generation_config.json").write_text(json.dumps({"top_p": 7}))
    logits(server.url)
    with pytest.raises(jird.CheckpointError, match="top_p"):
        logits(server.url, refresh=True)


def test_refresh_does_not_trust_a_size_alone(server, store, logits, folder):
    def untagged(request):
        answer = server.answer(request)
        answer.headers = {name: value for name, value in answer.headers.items() if name == "Content-Range"}
        return answer

    server.fault = untagged
    logits(server.url)
    retrain(folder)
    assert logits(server.url, refresh=True) == logits(server.url) == logits(folder)


def test_another_dtype_is_not_packed_from_stale_headers(server, store, logits, folder):
    logits(server.url)
    retrain(folder)
    assert logits(server.url, dtype="q4") == logits(folder, dtype="q4")


def test_a_changed_local_file_is_noticed(store, logits, right, folder, monkeypatch):
    logits(folder)
    with monkeypatch.context() as patch:
        patch.delattr(Format, "pack")
        assert logits(folder) == right
    retrain(folder)
    assert logits(folder) != right
    assert (len(cached()), estimate(folder).download_bytes) == (1, 0)


def test_a_local_file_that_is_replaced_while_it_is_read(store, logits, folder):
    with pytest.raises(jird.CheckpointError, match=f"{WEIGHTS} .* was replaced"):
        logits(folder, on_progress=lambda progress: progress.loaded and retrain(folder))
    assert store.data == {}


def test_two_loads_at_once_share_one_entry(server, store, logits, right):
    async def both():
        await asyncio.gather(*(jird.load(server.url, "q8", device="cpu") for _ in range(2)))

    asyncio.run(both())
    server.requests.clear()
    assert (logits(server.url), server.requests, len(cached())) == (right, [], 1)


def test_deleting_a_model_while_it_downloads_frees_it_all(server, store, logits, right):
    async def load():
        def delete_once(progress):
            if progress.loaded and not deletions:
                ((id, _), *_) = store.data
                deletions.append(asyncio.ensure_future(jird.delete_cached(id)))

        deletions = []
        return await jird.load(server.url, "q8", device="cpu", on_progress=delete_once)

    with closing(asyncio.run(load())) as model:
        assert "deleted during the download" in model.info.notices[0]
        assert asyncio.run(model.logits(model.tokenizer.encode("Jird"))).tobytes() == right
    assert store.data == {}


def test_records_that_lost_their_index_are_freed_by_a_listing(server, store, logits):
    logits(server.url)
    logits(server.url, dtype="q4")
    q4, q8 = cached()
    del store.data[q8.id, "manifest"]
    store.data["0" * 16, "manifest"] = b"", b""  # as another tab has it when it begins
    store.data["notes", "device"] = b"", b""
    assert cached() == [q4]
    assert {group for group, _ in store.data} == {q4.id, "0" * 16, "notes"}


def test_a_record_that_the_index_does_not_list_is_counted(server, store, logits):
    logits(server.url)
    (before,) = cached()
    asyncio.run(store.put(before.id, file_record("other.json"), bytes(123)))
    assert cached()[0].nbytes == before.nbytes + 123


@pytest.mark.parametrize("room", [0, 200_000])
def test_a_full_store_is_a_notice(server, store, logits, right, room):
    store.room = room
    with closing(asyncio.run(jird.load(server.url, "q8", device="cpu"))) as model:
        assert "could not be cached" in model.info.notices[0] and "full" in model.info.notices[0]
    assert logits(server.url) == right
    assert not any(model.complete for model in cached())


def test_a_model_stays_in_the_store_that_has_it(server, store, logits, monkeypatch):
    """A browser's update may bring it a better store."""
    logits(server.url)
    better = MemoryStore()
    monkeypatch.setattr(host, "open_stores", lambda: asyncio.sleep(0, [better, store]))
    server.requests.clear()
    logits(server.url)
    assert (server.requests, better.data) == ([], {})
    asyncio.run(jird.delete_cached(cached()[0].id))
    assert store.data == {}
