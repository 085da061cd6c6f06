"""Requests: how they end, what they reuse, and how they share a model."""

import asyncio
import json
import shutil

import pytest
import torch

import jird
from jird.generation import generate

HELLO = [{"role": "user", "content": "Hello"}]
OTHER = [{"role": "user", "content": "Help me with something else"}]
IM_END = 257


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def model(request, tiny):
    model = asyncio.run(jird.load(tiny[0], dtype="f32", context=200, device=request.param))
    yield model
    model.close()


@pytest.fixture
def greedy(tiny):
    def tokens(messages, count):
        text = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
        prompt = jird.Tokenizer.from_file(tiny[0] / "tokenizer.json").encode(text + "<|im_start|>assistant\n")
        ids = tiny[1].generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
        return ids[0, len(prompt) :].tolist()

    return tokens


def edited(folder, target, **files):
    """A copy of the model, with keys set in some of its JSON files."""
    shutil.copytree(folder, target, dirs_exist_ok=True)
    for name, settings in files.items():
        path = target / f"{name}.json"
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))
    return target


async def test_chat_events_and_stream_agree(model, greedy):
    reply = await model.chat(HELLO, max_tokens=40)
    assert reply.token_ids == greedy(HELLO, 40)
    assert reply.text == model.tokenizer.decode(reply.token_ids, skip_special_tokens=True)
    assert (reply.finish_reason, reply.usage.completion_tokens, reply.usage.prompt_tokens) == (
        "length",
        40,
        24,
    )
    *deltas, done = [event async for event in model.events(HELLO, max_tokens=40)]
    assert "".join(delta.text for delta in deltas) == done.reply.text == reply.text
    assert [piece async for piece in model.stream(HELLO, max_tokens=40)] == [delta.text for delta in deltas]


async def test_a_follow_up_prefills_only_what_is_new(model, greedy, monkeypatch):
    first = await model.chat(HELLO, max_tokens=1)
    fed, feed = [], model._decoder.forward
    monkeypatch.setattr(model._decoder, "forward", lambda *given: fed.append(given[2]) or feed(*given))
    turns = [*HELLO, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "More"}]
    second = await model.chat(turns, max_tokens=9)
    assert second.usage.cached_tokens == first.usage.prompt_tokens
    assert sum(fed) == second.usage.prompt_tokens - first.usage.prompt_tokens
    assert second.token_ids == greedy(turns, 9)

    turns[0] = {"role": "user", "content": "Help"}
    third = await model.chat(turns, max_tokens=9)
    assert third.usage.cached_tokens == len("_user\nHel")
    assert third.token_ids == greedy(turns, 9)


async def test_generated_tokens_are_reused_too(model):
    prompt = model.tokenizer.encode("Once")
    reply = await model.complete("Once", max_tokens=20)
    assert model._decoder.cache.match([*prompt, *reply.token_ids, 5], None)[1] == len(prompt) + 19


async def test_a_stop_string_ends_the_text_and_never_shows(model, greedy):
    whole = (await model.chat(HELLO, max_tokens=60)).text
    stop = next(whole[i : i + 2] for i in range(5, len(whole)) if whole[i : i + 2].isascii())
    reply = await model.chat(HELLO, max_tokens=60, stop=["never there", stop])
    assert (reply.text, reply.finish_reason) == (whole[: whole.index(stop)], "stop")
    assert "".join([piece async for piece in model.stream(HELLO, max_tokens=60, stop=stop)]) == reply.text
    assert (await model.chat(OTHER, max_tokens=9)).token_ids == greedy(OTHER, 9), "steps ran past the stop"


@pytest.mark.parametrize("file", ["config", "generation_config", "tokenizer_config", "special_tokens_map"])
async def test_every_file_can_name_a_stop_token(tiny, tmp_path, greedy, file):
    tokens = greedy(HELLO, 12)
    end = next(i for i in range(3, 12) if tokens[i] not in tokens[:i] and tokens[i] < 256)
    vocabulary = json.loads((tiny[0] / "tokenizer.json").read_text())["model"]["vocab"]
    name = next(name for name, token in vocabulary.items() if token == tokens[end])
    settings = (
        {"eos_token_id": [IM_END, tokens[end]]}
        if file in ("config", "generation_config")
        else {"eos_token": name}
    )
    model = await jird.load(edited(tiny[0], tmp_path, **{file: settings}), device="cpu")
    reply = await model.chat(HELLO, max_tokens=12)
    assert (reply.token_ids, reply.finish_reason) == (tokens[: end + 1], "stop")
    assert reply.text == model.tokenizer.decode(tokens[:end], skip_special_tokens=True)


async def test_defaults_come_from_the_generation_config(tiny, tmp_path, greedy):
    settings = {"temperature": 1.7, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.3}
    config = settings | {"do_sample": True, "max_new_tokens": 15}
    tuned = await jird.load(edited(tiny[0], tmp_path, generation_config=config), device="cpu")
    plain = await jird.load(tiny[0], device="cpu")
    sampled = (await tuned.chat(HELLO, seed=3)).token_ids
    assert sampled == (await plain.chat(HELLO, seed=3, max_tokens=15, **settings)).token_ids
    assert sampled != (await tuned.chat(HELLO)).token_ids != greedy(HELLO, 15)
    assert (await tuned.chat(HELLO, temperature=0, repetition_penalty=1)).token_ids == greedy(HELLO, 15)


async def test_the_penalty_sees_a_prompt_of_many_chunks(model, tiny):
    text = "abc, " * 30
    prompt = torch.tensor([model.tokenizer.encode(text)])
    want = tiny[1].generate(prompt, max_new_tokens=25, do_sample=False, repetition_penalty=1.6)[0, 150:]
    assert (await model.complete(text, max_tokens=25, repetition_penalty=1.6)).token_ids == want.tolist()


async def test_the_edge_of_the_context(model):
    reply = await model.complete("x" * 195, max_tokens=50)
    assert (len(reply.token_ids), reply.finish_reason) == (5, "length")
    assert len((await model.complete("x" * 199)).token_ids) == 1
    with pytest.raises(jird.ContextError, match=r"200 tokens.*context of 200"):
        await model.complete("x" * 200)
    assert (await model.logits([1] * 200)).shape == (200, 263)
    with pytest.raises(jird.ContextError, match="201"):
        await model.logits([1] * 201)
    assert (await model.chat(HELLO, max_tokens=0)).token_ids == []


@pytest.mark.parametrize("phase", ["prefill", "first token", "decode"])
async def test_the_request_after_an_abort_is_right(model, greedy, monkeypatch, phase):
    """The abort comes while the request waits for the device, with so many tokens queued and known."""
    messages = [{"role": "user", "content": phase[0] + "long " * 26}]
    decoder, wait = model._decoder, model._decoder.wait
    queued, known = {
        "prefill": (range(1, 150), [150]),
        "first token": (range(150, 189), [150]),
        "decode": (range(155, 195), range(155, 189)),
    }[phase]
    aborted_at = []

    def abort_and_wait(read):
        running = decoder.cache.running
        if not aborted_at and any(each.length in queued and len(each.tokens) in known for each in running):
            aborted_at.append(phase)
            request.cancel()
        return wait(read)

    await model.chat(HELLO, max_tokens=1)  # so that the cache holds little of the prompt
    monkeypatch.setattr(decoder.step, "max_tokens", 16)  # so that the prefill takes several steps
    monkeypatch.setattr(decoder, "wait", abort_and_wait)
    request = asyncio.ensure_future(model.chat(messages, max_tokens=45))
    await asyncio.wait([request], timeout=120)
    assert request.cancelled() and aborted_at
    reply = await model.chat(messages, max_tokens=9)
    assert (reply.token_ids, reply.usage.prompt_tokens) == (greedy(messages, 9), 150)


async def test_an_abandoned_stream_yields_and_can_be_resumed(model, greedy, monkeypatch):
    monkeypatch.setattr(generate, "READER_TIMEOUT", 0)
    options = {"max_tokens": 90, "temperature": 1.0, "seed": 4, "frequency_penalty": 0.5}
    whole = await model.chat(HELLO, **options)
    events = model.events(HELLO, **options)
    first = await anext(events)
    assert (await model.chat(OTHER, max_tokens=9)).token_ids == greedy(OTHER, 9)
    *deltas, done = [event async for event in events]
    assert done.reply.token_ids == whole.token_ids
    assert "".join(delta.text for delta in [first, *deltas]) == whole.text


async def test_replies_make_way_for_other_work(model, greedy):
    alone = await model.logits([3, 4, 5])
    a, logits, b = await asyncio.gather(
        model.chat(HELLO, max_tokens=30), model.logits([3, 4, 5]), model.chat(OTHER, max_tokens=30)
    )
    assert (a.token_ids, b.token_ids) == (greedy(HELLO, 30), greedy(OTHER, 30))
    assert (logits == alone).all()


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_closing_fails_what_is_under_way(tiny, device):
    model = await jird.load(tiny[0], device=device)
    with pytest.raises(jird.RequestError, match="closed"):
        async for _ in model.stream(HELLO, max_tokens=500):
            model.close()
    for request in model.logits([1]), model.chat(HELLO):
        with pytest.raises(jird.RequestError, match="closed"):
            await request


async def test_a_prefill_that_fails_in_part_gives_no_tokens_and_is_not_reused(tiny, greedy, monkeypatch):
    model = await jird.load(tiny[0], device="cpu")
    messages = [{"role": "user", "content": "long " * 20}]
    decoder, failures = model._decoder, []
    feed = decoder.forward

    async def drop_the_first_chunk(graph, sequence, count, prompt):
        if sequence.length:
            await feed(graph, sequence, count, prompt)
        else:
            failures.append(jird.DeviceError("invalid"))
            sequence.length = count

    async def check():
        if failures:
            raise failures.pop()

    with monkeypatch.context() as patch, pytest.raises(jird.DeviceError, match="invalid"):
        patch.setattr(decoder, "forward", drop_the_first_chunk)
        patch.setattr(decoder.backend, "check", check)
        await anext(model.stream(messages))
    assert (await model.chat(messages, max_tokens=9, tools=[])).token_ids == greedy(messages, 9)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_p": 1.5},
        {"top_k": 2.5},
        {"max_tokens": True},
        {"repetition_penalty": 0},
        {"seed": "1"},
        {"stop": [""]},
        {"stop": 3},
        {"thinking": "no"},
        {"max_token": 3},
    ],
)
async def test_a_bad_option_is_named(model, options):
    with pytest.raises(jird.RequestError, match=next(iter(options))):
        await model.chat(HELLO, **options)


async def test_bad_prompts(model):
    for ids, cause in (
        ([263], "no token 263"),
        ([-1], "no token -1"),
        ([1.0], "whole"),
        ([[1]], "flat"),
        (3, "list"),
    ):
        with pytest.raises(jird.RequestError, match=cause):
            await model.logits(ids)
    with pytest.raises(jird.RequestError, match="empty"):
        await model.complete("")
    assert (await model.logits([])).shape == (0, 263)
