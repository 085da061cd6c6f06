"""The server behind /v1: who may use it, its limits, its queue and its loading of models."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import openai
import pytest

import jird
from api_server import ASK, connect, serving_api, wait_until
from chat_models import save_chat_model, save_endless
from jird.cli import api
from jird.cli.access import Access
from jird.cli.served import find_models

CHAT = "/v1/chat/completions"
HELLO = {"model": "endless", "messages": ASK, "max_tokens": 9}
SONG = {"model": "endless", "messages": [{"role": "user", "content": "Sing!"}]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, scripted):
    folder = tmp_path_factory.mktemp("served")
    save_endless(scripted, folder / "endless")
    save_chat_model(folder / "talker")
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with serving_api(folder / "endless", folder / "talker") as running:
        yield running


def send(port, path=CHAT, body=HELLO, method="POST", **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection


def outcome(connection):
    """The status, and the code of an error, which must have OpenAI's shape."""
    with closing(connection):
        response = connection.getresponse()
        body = response.read()
    if response.status == 200:
        return 200, None
    error = json.loads(body)["error"]
    openai.types.ErrorObject.model_validate(error, strict=True)
    return response.status, error["code"]


def test_a_model_loads_once_at_its_first_request(folder, capfd):
    with serving_api(folder / "endless", folder / "talker") as served, ThreadPoolExecutor() as pool:
        assert len(served.client.models.list().data) == 2 and "Loaded" not in capfd.readouterr().err
        assert set(pool.map(outcome, [send(served.port) for _ in range(4)])) == {(200, None)}
        assert [line.split()[1] for line in capfd.readouterr().err.splitlines()] == ["endless"]


def test_a_model_that_fails_to_load_is_tried_again(folder, tmp_path):
    weights = shutil.copytree(folder / "endless", tmp_path / "endless") / "model.safetensors"
    weights.rename(tmp_path / "aside")
    with serving_api(weights.parent) as served:
        with pytest.raises(openai.InternalServerError, match="endless could not be loaded"):
            served.client.chat.completions.create(**HELLO)
        (tmp_path / "aside").rename(weights)
        assert outcome(send(served.port)) == (200, None)


def test_a_request_names_only_a_model_of_the_command_line(served, folder, scripted):
    for name in str(scripted), "../talker", f"{folder}/endless/../talker", f"http://127.0.0.1:{served.port}/":
        assert outcome(send(served.port, body=HELLO | {"model": name})) == (404, "model_not_found")
    assert outcome(send(served.port, body=HELLO | {"model": str(folder / "endless")})) == (200, None)


def test_a_file_is_named_by_its_stem_and_two_models_cannot_share_a_name(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "talker", "zip", folder / "talker")
    with serving_api(archive) as served:
        assert outcome(send(served.port, body=HELLO | {"model": "talker"})) == (200, None)
    with pytest.raises(jird.RequestError, match="both named talker"):
        find_models([archive, str(folder / "talker")])


def test_the_server_fetches_no_image(served):
    address = f" HTTP://127.0.0.1:{served.port}/v1/models"
    for path, key, part in [
        ("chat/completions", "messages", {"type": "image_url", "image_url": {"url": address}}),
        ("responses", "input", {"type": "input_image", "image_url": address}),
    ]:
        with pytest.raises(openai.BadRequestError, match="fetches no addresses"):
            body = {"model": "talker", key: [{"role": "user", "content": [part]}]}
            served.client.post(path, cast_to=object, body=body)


def test_concurrent_clients_get_the_replies_that_they_would_get_alone(served):
    def ask(seed):
        body = {"model": "talker", "prompt": f"Story {seed}", "temperature": 1, "seed": seed}
        return "".join(each["choices"][0]["text"] for each in served.chunks("completions", **body))

    alone = list(map(ask, range(6)))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == alone and len(set(alone)) == 6


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, SONG),
        (CHAT, SONG | {"stream": True}),
        ("/v1/responses", {"model": "endless", "input": "Sing!"}),
    ],
)
def test_a_client_that_hangs_up_ends_its_reply(served, path, body):
    def is_singing():
        return served.api.requests > 0 and bool(served.model("endless")._decoder._serving)

    served.client.chat.completions.create(**HELLO)  # which loads the model
    with closing(send(served.port, path, body)):
        wait_until(is_singing)
    wait_until(lambda: served.api.requests == 0 and not served.model("endless")._decoder._serving)


def test_stopping_the_server_ends_its_replies_quietly(folder, capfd):
    with serving_api(folder / "endless") as served:
        connection = send(served.port, body=SONG | {"stream": True})
        response = connection.getresponse()
        assert response.readline().startswith(b"data: ")
    connection.close()
    assert served.api.requests == 0 and "ERROR" not in capfd.readouterr().err


def test_a_full_queue_gives_429_until_clients_leave(served):
    with ExitStack() as clients:
        for _ in range(api.MAX_REQUESTS):
            clients.enter_context(closing(send(served.port, body=SONG)))
        wait_until(lambda: served.api.requests == api.MAX_REQUESTS)
        with pytest.raises(openai.RateLimitError) as raised:
            served.client.chat.completions.create(**HELLO)
        assert raised.value.response.headers["Retry-After"] == "1"
        assert served.client.models.list().data
    wait_until(lambda: served.api.requests == 0)
    assert outcome(send(served.port)) == (200, None)


def test_a_body_past_the_limit_gives_413_however_it_is_sent(served):
    refused, size = (413, "request_too_large"), api.LARGEST_BODY
    assert (
        outcome(send(served.port, body=None, **{"Content-Length": size + 1})) == refused
    )  # before any of it
    assert outcome(send(served.port, body=iter([b" " * size, b"{}"]))) == refused  # in chunks
    with pytest.raises(openai.APIStatusError, match="at most 50 MB"):
        served.client.audio.transcriptions.create(model="talker", file=("a.wav", bytes(size)))


def test_a_body_that_stalls_or_breaks_off_gives_up_its_place(served, monkeypatch):
    with closing(send(served.port, body=b"{", **{"Content-Length": 9})):
        wait_until(lambda: served.api.requests == 1)
    wait_until(lambda: served.api.requests == 0)
    monkeypatch.setattr(api, "UPLOAD_TIMEOUT", 0.05)
    assert outcome(send(served.port, body=b"{", **{"Content-Length": 9})) == (408, "request_timeout")


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000], ids=range(5))
def test_a_body_that_is_no_json_object_gives_400(served, body):
    assert outcome(send(served.port, body=body)) == (400, None)


@pytest.mark.parametrize(
    ("method", "path"), [("GET", CHAT), ("GET", "/v1/responses/resp_1"), ("POST", "/v1/")]
)
def test_another_route_gives_404(served, method, path):
    assert outcome(send(served.port, path, None, method)) == (404, "unknown_url")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "elsewhere.example"}, (400, "invalid_host")),
        ({"Host": "localhost.example"}, (400, "invalid_host")),
        ({"Origin": "https://site.example"}, (403, "invalid_origin")),
        ({"Origin": "null"}, (403, "invalid_origin")),
        ({"Origin": "http://localhost:5173", "Host": "localhost"}, (200, None)),
    ],
)
def test_on_loopback_only_this_computers_names_and_pages_are_answered(served, headers, expected):
    assert outcome(send(served.port, **headers)) == expected


def test_a_local_page_may_send_openais_headers(served):
    asked = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,x-stainless-os",
    }
    for origin, status in ("http://localhost:5173", 200), ("https://site.example", 400):
        with closing(send(served.port, CHAT, None, "OPTIONS", Origin=origin, **asked)) as connection:
            assert connection.getresponse().status == status


@pytest.mark.parametrize("public", [False, True])
def test_the_key_is_required_and_with_a_host_it_replaces_the_other_checks(folder, public):
    mounts = {"/models/endless": folder / "endless"}
    with serving_api(folder / "endless", access=Access("sesame", public), mounts=mounts) as served:
        for headers in {}, {"Authorization": "Bearer sésame"}, {"Authorization": "sesame"}:
            assert outcome(send(served.port, **headers)) == (401, "invalid_api_key")
        with connect(served.port, "wrong") as client, pytest.raises(openai.AuthenticationError):
            client.models.list()
        assert served.client.chat.completions.create(**HELLO).choices
        foreign = {"Host": "box.example", "Origin": "https://site.example", "Authorization": "Bearer sesame"}
        assert outcome(send(served.port, **foreign))[0] == (200 if public else 400)
        file = served.port, "/models/endless/config.json", None, "GET"
        assert outcome(send(*file))[0] == (401 if public else 200)
        assert outcome(send(*file, Authorization="Bearer sesame"))[0] == 200
