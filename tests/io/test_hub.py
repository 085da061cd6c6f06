"""Hub ids and addresses, against an imitation: as a browser reads them, and through huggingface_hub."""

import asyncio
import shutil
import time
from itertools import count, groupby
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

import jird
from faults import WEIGHTS, at_pieces, retrain
from jird.io import retry
from jird.weights.sources import open_source
from memory_store import cached
from servers import Answer

HUB = "https://huggingface.co"


@pytest.fixture(params=["browser", "native"])
def hub(request):
    if request.param == "browser":
        request.getfixturevalue("store")
    return request.getfixturevalue(f"{request.param}_hub")


@pytest.fixture
def newer(folder, tmp_path):
    retrain(copy := shutil.copytree(folder, tmp_path / "newer"))
    return copy


@pytest.mark.parametrize(
    ("given", "name", "file"),
    [
        ("a/b", "a/b", None),
        (f"{HUB}/a/b", "a/b", None),
        (f"{HUB}/a/b/?library=transformers#usage", "a/b", None),
        ("hf.co/a/b", "a/b", None),
        (f"{HUB}/a/b/tree/main", "a/b", None),
        (f"{HUB}/gpt2/tree/main", "gpt2", None),
        (f"{HUB}/a/b/blob/main/README.md", "a/b", None),
        (f"{HUB}/a/b/resolve/main/", "a/b", None),
        (f"{HUB}/a/b/tree/v1.0/4bit", f"{HUB}/a/b/tree/v1.0/4bit", None),
        (f"{HUB}/a/b/blob/v1.0/4bit/config.json", f"{HUB}/a/b/tree/v1.0/4bit", None),
        (f"{HUB}/a/b/tree/refs/pr/7", f"{HUB}/a/b/tree/refs%2Fpr%2F7", None),
        (f"{HUB}/a/b/blob/main/m%20Q4.gguf", f"{HUB}/a/b/blob/main/m%20Q4.gguf", "m Q4.gguf"),
        (f"{HUB}/a/b/resolve/main/q/m.GGUF?download=true", f"{HUB}/a/b/blob/main/q/m.GGUF", "m.GGUF"),
        (f"{HUB}/spaces/a/b/resolve/main/m", f"{HUB}/spaces/a/b/resolve/main/m/", None),
        ("https://example.org", "https://example.org/", None),
        ("https://example.org/a model/config.json#top", "https://example.org/a%20model/", None),
        ("https://example.org/m.gguf?key=1", "https://example.org/m.gguf?key=1", "m.gguf"),
    ],
)
def test_the_ways_to_spell_a_source(given, name, file):
    """Opening a source makes no request."""
    for spelling in (given, name):
        source = open_source(spelling)
        assert (source.name, source.file) == (name, file)


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": f"{HUB}/a/b/tree/main/%2E%2E/c"},
        {"source": "a/b", "revision": "../c"},
        {"source": "a/b", "token": "hf_a\nb"},
    ],
)
def test_a_source_cannot_lead_elsewhere(arguments):
    with pytest.raises(jird.JirdError, match=r"URL of a model|revision must|token must"):
        open_source(**arguments)


def test_a_warm_start_makes_no_request_and_refresh_finds_a_new_commit(hub, logits, right, newer):
    assert logits("jird/tiny") == right
    hub.push("jird/tiny", newer)
    hub.requests.clear()
    hub.cdn.requests.clear()
    assert logits(f"{HUB}/jird/tiny/tree/main") == right
    assert hub.requests == hub.cdn.requests == []
    assert logits("jird/tiny", refresh=True) == logits("jird/tiny") == logits(newer) != right


def test_refresh_fetches_no_weights_when_nothing_is_new(hub, logits, right):
    logits("jird/tiny")
    hub.cdn.requests.clear()
    assert logits("jird/tiny", refresh=True) == right
    assert hub.cdn.requests == []


def test_a_push_during_the_load_changes_nothing(hub, logits, right, newer):
    hub.cdn.fault = lambda request: hub.push("jird/tiny", newer) and None
    assert logits("jird/tiny") == right


def test_a_branch_and_a_folder(hub, logits, newer, tmp_path):
    shutil.copytree(newer, tmp_path / "repository/small")
    commit = hub.push("jird/tiny", newer, "next")
    hub.push("jird/many", tmp_path / "repository")
    assert logits("jird/tiny", revision="next") == logits(newer)
    assert logits("jird/tiny", revision=commit) == logits(newer)
    assert logits(f"{HUB}/jird/many/blob/main/small/{WEIGHTS}") == logits(newer)


def test_an_estimate_fetches_no_weights(hub, logits, folder):
    before = asyncio.run(jird.estimate("jird/tiny", "q8", device="cpu"))
    header = 8 + int.from_bytes((folder / WEIGHTS).read_bytes()[:8], "little")
    assert before.download_bytes == (folder / WEIGHTS).stat().st_size - header
    assert sum(len(request.span or ()) for request in hub.cdn.requests) == header
    logits("jird/tiny")
    assert asyncio.run(jird.estimate("jird/tiny", "q8", device="cpu")).download_bytes == 0


def test_the_token_goes_to_the_hub_alone(hub, logits, right, server):
    hub.gated["jird/tiny"] = "hf_secret"
    with pytest.raises(jird.SourceError, match=r"jird/tiny is gated.*access token"):
        logits("jird/tiny")
    assert logits("jird/tiny", token="hf_secret") == logits(server.url, token="hf_secret") == right
    elsewhere = [*hub.cdn.requests, *server.requests]
    assert hub.cdn.requests and not any("hf_secret" in f"{each.headers}{each.query}" for each in elsewhere)


@pytest.mark.parametrize(
    ("source", "revision", "message"),
    [("jird/absent", "main", "jird/absent was not found"), ("jird/tiny", "v9", "no revision v9")],
)
def test_what_is_missing_is_named(hub, logits, source, revision, message):
    with pytest.raises(jird.SourceError, match=message):
        logits(source, revision=revision)
    assert cached() == []


def test_a_refusal_by_the_hub_is_named(native_hub, logits):
    native_hub.fault = lambda request: Answer(403, headers={"X-Error-Message": "Not in this region"})
    with pytest.raises(
        jird.SourceError, match=r"refused config.json.*403: Not in this region.*token may read"
    ):
        logits("jird/tiny", token="hf_secret")


def test_the_imitation_binds_an_address_to_its_range(imitation):
    url = f"{imitation.url}jird/tiny/resolve/main/{WEIGHTS}"
    with urlopen(Request(url, headers={"Range": "bytes=0-7"})) as response:
        assert len(response.read()) == 8
    with pytest.raises(HTTPError, match="403"):
        urlopen(Request(response.url, headers={"Range": "bytes=8-15"}))


def test_a_file_is_resolved_once_and_without_range(browser_hub, logits, right):
    assert logits("jird/tiny") == right
    assert (browser_hub.resolved(WEIGHTS), browser_hub.refused) == ([None], [])
    assert len(browser_hub.cdn.weights_asked()) > 6


def test_any_other_host_that_redirects_is_resolved_after_its_first_range(imitation, logits, right):
    assert logits(f"{imitation.url}jird/tiny/resolve/main/") == right
    assert (imitation.resolved(WEIGHTS), imitation.refused) == ([range(8), None], [])


def test_an_address_that_expires_is_resolved_once_more(browser_hub, logits, right):
    def expire(request):
        browser_hub.signature += 1

    at_pieces(browser_hub.cdn, 6, answer=expire)
    assert logits("jird/tiny") == right
    assert (browser_hub.resolved(WEIGHTS), set(browser_hub.refused)) == ([None, None], {403})


def test_addresses_that_cannot_be_shared_are_given_up(browser_hub, logits, right):
    browser_hub.cdn.fault = lambda request: (
        Answer(403) if request.span and "range" not in request.query else None
    )
    assert logits("jird/tiny") == right
    assert browser_hub.resolved(WEIGHTS).count(None) == 2


def stalls(progress):
    return [key for key, _ in groupby(each.stalled for each in progress)]


def test_a_rate_limit_is_waited_out_as_its_header_says(browser_hub, logits, right):
    def start_window(request):
        if request.path.endswith(WEIGHTS) and not browser_hub.refused:
            browser_hub.resolves, browser_hub.window_start = browser_hub.limit, time.monotonic() - 299.1

    browser_hub.fault, progress = start_window, []
    assert logits("jird/tiny", on_progress=progress.append) == right
    assert (browser_hub.refused, stalls(progress)) == ([429], [None, "rate_limit", None])
    assert 0.5 < max(each.wait_seconds for each in progress) <= 1


@pytest.mark.parametrize("ends", [True, False])
def test_a_rate_limit_that_hides_its_window_is_polled_for_all_of_it(
    browser_hub, logits, right, monkeypatch, ends
):
    """Time runs a hundred times as fast: the window outlasts the retries of any other failure."""
    monkeypatch.setattr(retry, "RATE_LIMIT_WINDOW", 1)
    refusals, progress = count(), []
    browser_hub.fault = lambda request: (
        Answer(429) if request.path.endswith(WEIGHTS) and not (ends and next(refusals) >= 11) else None
    )
    if ends:
        assert logits("jird/tiny", on_progress=progress.append) == right
        waits = [each.wait_seconds for each in progress if each.stalled == "rate_limit"]
        assert len(waits) == 11 > len(retry.BACKOFF) and waits[0] > 0.5 > waits[-1]
    else:
        with pytest.raises(jird.SourceError, match=r"too many requests.*again later"):
            logits("jird/tiny")
        assert len(browser_hub.resolved(WEIGHTS)) == 13


def test_a_retry_is_reported_with_the_bytes_so_far(browser_hub, logits):
    at_pieces(browser_hub.cdn, 7, answer=lambda request: Answer(503))
    logits("jird/tiny", on_progress=(progress := []).append)
    assert stalls(progress) == [None, "retry", None]
    assert all(each.phase == "weights" and each.loaded > 0 for each in progress if each.stalled)
    assert browser_hub.resolved(WEIGHTS) == [None]


@pytest.mark.parametrize("squashed", [False, True])
def test_a_download_resumes_at_its_own_commit_while_that_exists(
    browser_hub, store, logits, right, newer, squashed
):
    at_pieces(browser_hub.cdn, *range(7, 999), answer=lambda request: Answer(500))
    with pytest.raises(jird.SourceError):
        logits("jird/tiny", token="hf_secret")
    browser_hub.cdn.fault = lambda request: None
    if squashed:
        browser_hub.branches.clear()
    browser_hub.push("jird/tiny", newer)
    assert logits("jird/tiny") == (logits(newer) if squashed else right)
    assert not any(b"hf_secret" in data for _, data in store.data.values())


def test_a_mirror_that_names_no_commit(browser_hub, store, logits, right, newer):
    browser_hub.fault = lambda request: Answer(404) if request.path.startswith("/api/") else None
    assert logits("jird/tiny") == right
    browser_hub.push("jird/tiny", newer)
    assert logits("jird/tiny", refresh=True) == logits(newer)
