"""Requests that overlap. Each gives what it would alone, whatever the others do."""

import asyncio
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

import jird
from checkpoints import save_lora, save_tiny
from jird.runtime.causal import CausalRunner
from jird.runtime.pace import Pace
from jird.runtime.scheduler import Scheduler

SYSTEM = "You are a patient teacher, who answers each question in one short line. "
SCHEMA = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"eyes": {"enum": ["brown", "blue"]}, "name": {"type": "string", "maxLength": 9}},
        "required": ["eyes", "name"],
        "additionalProperties": False,
    },
    "minItems": 2,
}
FAMILIES = ["llama", "qwen3_5_text", "gemma4_text"]


async def open_model(folder, device="cpu", **options):
    """No token ends its replies."""
    model = await jird.load(folder, dtype="f32", device=device, **options)
    model._text_processor = replace(model._text_processor, stop_ids=frozenset())
    return model


def greedy(reference, model, text, count):
    ids = model.tokenizer.encode(text)
    made = reference.generate(
        torch.tensor([ids]), max_new_tokens=count, do_sample=False, eos_token_id=[-1], pad_token_id=0
    )
    return made[0, len(ids) :].tolist()


def random_request(random):
    """A prompt that may start as others do, and options of any kind."""
    text = SYSTEM[: random.choice([0, 9, len(SYSTEM)])] + "".join(
        random.choice(list("abc "), random.choice([1, 7, 40, 150]))
    )
    sampled = {"temperature": 0.9, "seed": int(random.integers(99))}
    kinds = [
        {},
        sampled | {"top_k": 12, "repetition_penalty": 1.3},
        sampled | {"n": 3},
        sampled | {"logit_bias": {70: 3.0}, "stop": "gg"},
        sampled | {"schema": SCHEMA},
        sampled | {"regex": "[a-f]{5}, [0-9]+"},
        {"logprobs": 3},
        {"beams": 3},
    ]
    return text, {"max_tokens": int(random.integers(1, 28))} | kinds[random.integers(len(kinds))]


def outcome(reply):
    return [(each.token_ids, each.text, each.finish_reason) for each in (reply, *reply.others)]


@pytest.mark.parametrize(
    ("family", "device", "seed"),
    [
        *((family, "cpu", seed) for family in FAMILIES for seed in range(2)),
        ("llama", "gpu", 2),
        *(pytest.param(family, "gpu", 3, marks=pytest.mark.full) for family in FAMILIES),
    ],
)
async def test_a_random_schedule_gives_each_reply_as_numpy_does_alone(tmp_path, family, device, seed):
    save_tiny(tmp_path, family)
    random = np.random.default_rng(seed)
    requests = [random_request(random) for _ in range(14)]
    alone, model = await open_model(tmp_path), await open_model(tmp_path, device)
    model._decoder.step.max_tokens = 16  # so that prefills go in chunks between the steps of others
    tasks = []
    for text, options in requests:
        tasks.append(asyncio.ensure_future(model.complete(text, **options)))
        for _ in range(random.choice([0, 1, 30])):
            await asyncio.sleep(0)
        if random.random() < 0.2:
            tasks[random.integers(len(tasks))].cancel()
    await asyncio.wait(tasks, timeout=300)
    finished = [
        (task.result(), *request)
        for task, request in zip(tasks, requests, strict=True)
        if not task.cancelled()
    ]
    assert len(finished) > 7
    for reply, text, options in finished:
        alone._decoder.forget()
        wanted = await alone.complete(text, **options)
        assert outcome(reply) == outcome(wanted), options
        assert [each.logprob for each in reply.logprobs] == pytest.approx(
            [each.logprob for each in wanted.logprobs], abs=1e-4
        )
    model.close()


@pytest.fixture
def steps(monkeypatch):
    """Counts the tokens that are prefilled, and the steps that decode by the size of their batch."""
    counted = {"prefilled": 0, "sizes": set()}
    forward, batch_graph = CausalRunner.forward, CausalRunner.batch_graph

    def count_chunk(self, graph, sequence, count, prompt):
        counted["prefilled"] += count
        return forward(self, graph, sequence, count, prompt)

    def count_batch(self, batch, loras):
        counted["sizes"].add(batch.size)
        return batch_graph(self, batch, loras)

    monkeypatch.setattr(CausalRunner, "forward", count_chunk)
    monkeypatch.setattr(CausalRunner, "batch_graph", count_batch)
    return counted


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_eight_requests_share_their_steps(tiny, device, steps):
    with closing(await open_model(tiny[0], device)) as model:
        texts = [letter * (3 + index) for index, letter in enumerate("abcdefgh")]
        replies = await asyncio.gather(*(model.complete(text, max_tokens=20) for text in texts))
        assert [reply.token_ids for reply in replies] == [greedy(tiny[1], model, text, 20) for text in texts]
    assert 8 in steps["sizes"]


@pytest.mark.parametrize(
    ("length", "sizes"), [(25, [16, 16]), (90, [64, 16, 16]), (230, [128, 128]), (180, [128, 64])]
)
async def test_a_prompt_goes_in_chunks_that_suit_its_length(tiny, monkeypatch, length, sizes):
    model, forward, seen = await open_model(tiny[0]), CausalRunner.forward, []
    backend, text = model._decoder.backend, (SYSTEM * 4)[:length]
    backend.tuning = replace(backend.tuning, chunk=64, long_chunk=128)

    def note_size(self, graph, *rest):
        seen.append(graph.ids.shape[1])
        return forward(self, graph, *rest)

    monkeypatch.setattr(CausalRunner, "forward", note_size)
    assert (await model.complete(text, max_tokens=4)).token_ids == greedy(tiny[1], model, text, 4)
    assert seen == sizes


@pytest.mark.parametrize(("length", "sizes"), [(5, [1, 2, 3, 4, 5, 6, 3]), (60, [8, 8, 8])])
async def test_submits_start_short_unless_a_prefill_keeps_the_device_busy(tiny, monkeypatch, length, sizes):
    model, submit, seen = await open_model(tiny[0]), Scheduler._submit, []
    monkeypatch.setattr(Pace, "steps", 8)
    monkeypatch.setattr(Scheduler, "_submit", lambda *given: seen.append(given[-1]) or submit(*given))
    await model.complete(SYSTEM[:length], max_tokens=25)
    assert seen == [1, *sizes]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{"n": 4, "temperature": 1}, {"beams": 4}], ids=["n", "beams"])
async def test_forks_feed_the_prompt_once(tmp_path, family, options, steps):
    save_tiny(tmp_path, family)
    await (await open_model(tmp_path)).complete(SYSTEM, max_tokens=12, **options)
    assert steps["prefilled"] <= len(SYSTEM) + 3 and 4 in steps["sizes"]


@pytest.mark.parametrize("family", FAMILIES)
async def test_several_chats_stay_cached_and_share_their_system_prompt(tmp_path, family):
    save_tiny(tmp_path, family)
    model = await open_model(tmp_path)
    chats = [[{"role": "system", "content": SYSTEM}, {"role": "user", "content": 30 * q}] for q in "xyz"]
    first = [await model.chat(chat, max_tokens=5) for chat in chats]
    assert [reply.usage.cached_tokens > len(SYSTEM) for reply in first] == [False, True, True]
    for chat, reply in zip(chats, first, strict=True):
        again = await model.chat(chat, max_tokens=5)
        assert again.usage.cached_tokens >= reply.usage.prompt_tokens - len("_assistant\n")
        assert again.token_ids == reply.token_ids


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_memory_grows_with_use_and_compiles_nothing(tmp_path, device):
    reference = save_tiny(tmp_path, max_position_embeddings=50_000)
    with closing(await open_model(tmp_path, device)) as model:
        assert model.info.context == 32768
        await model.complete("Hello", max_tokens=3)
        before, programs = model.info.memory_bytes, dict(model._decoder.programs)
        assert before == (await jird.load(tmp_path, "f32", context=600, device=device)).info.memory_bytes
        text = "abcdefghij" * 50
        assert (await model.complete(text, max_tokens=40)).token_ids == greedy(reference, model, text, 40)
        assert model.info.memory_bytes > before and model._decoder.programs == programs


async def with_rows(folder, rows):
    model = await open_model(folder)
    await model._decoder.cache.limit(rows * model._decoder.cache.rows.unit_bytes)
    return model


async def test_idle_sequences_are_evicted_least_recently_used_first(tiny):
    model = await with_rows(tiny[0], 1400)  # of which idle sequences may keep a half

    async def cached(letter):
        return (await model.complete(letter * 300, max_tokens=1)).usage.cached_tokens

    assert [await cached(letter) for letter in "abac"] == [0, 0, 299, 0]
    assert await cached("a") == 299 and await cached("b") < 100


async def test_requests_that_do_not_fit_together_take_turns(tiny):
    model = await with_rows(tiny[0], 300)
    texts = [letter * 120 for letter in "abc"]
    replies = await asyncio.gather(*(model.complete(text, max_tokens=90) for text in texts))
    assert [reply.token_ids for reply in replies] == [greedy(tiny[1], model, text, 90) for text in texts]
    assert not any(reply.notices for reply in replies)


async def test_a_reply_that_outgrows_the_memory_ends_with_a_notice(tiny):
    model = await with_rows(tiny[0], 200)
    reply = await model.complete("a" * 180, max_tokens=90)
    assert (reply.finish_reason, reply.token_ids) == ("length", greedy(tiny[1], model, "a" * 180, 21))
    assert "Memory ran out" in reply.notices[0]
    with pytest.raises(jird.ContextError, match=r"201 tokens.*only 200"):
        await model.complete("b" * 201)
    assert (await model.complete("c", max_tokens=5)).token_ids == greedy(tiny[1], model, "c", 5)


async def test_a_long_prefill_reports_progress_and_can_be_stopped(tiny, steps):
    model, seen = await open_model(tiny[0]), []
    model._decoder.step.max_tokens = 16

    def stop_midway(progress):
        seen.append((progress.phase, progress.loaded, progress.total))
        if progress.loaded == 64:
            request.cancel()

    request = asyncio.ensure_future(model.complete("ab" * 400, on_progress=stop_midway))
    await asyncio.wait([request], timeout=60)
    assert request.cancelled() and seen == [("prefill", loaded, 800) for loaded in (16, 32, 48, 64)]
    assert steps["prefilled"] < 128
    assert (await model.complete("ab" * 400, max_tokens=1)).usage.cached_tokens >= 64


async def test_an_error_in_one_request_touches_no_other(tiny):
    model = await open_model(tiny[0])
    model._decoder.step.max_tokens = 16
    good, bad = await asyncio.gather(
        model.complete("Hello", max_tokens=30),
        model.complete("x" * 99, on_progress=lambda _: 1 / 0),
        return_exceptions=True,
    )
    assert isinstance(bad, ZeroDivisionError) and good.token_ids == greedy(tiny[1], model, "Hello", 30)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_each_request_has_its_own_adapter(tiny, tmp_path, device):
    loras = {name: save_lora(tmp_path / name, tiny[1], seed) for seed, name in enumerate(["one", "two"])}
    references = {"": tiny[1]} | {name: merged for name, (_, _, merged) in loras.items()}

    async def attach_and_ask(name):
        await model.attach(loras[name][0])
        return await model.complete(SYSTEM, max_tokens=12)

    with closing(await open_model(tiny[0], device)) as model:
        attached = await asyncio.gather(*map(attach_and_ask, loras))
        named = await asyncio.gather(*(model.complete(SYSTEM, max_tokens=12, adapter=n) for n in references))
        assert [reply.adapter for reply in (*attached, *named)] == ["one", "two", None, "one", "two"]
        for reply in (*attached, *named):
            assert reply.token_ids == greedy(references[reply.adapter or ""], model, SYSTEM, 12)
        with pytest.raises(jird.RequestError, match=r"no adapter 'three'.*'one', 'two'"):
            await model.complete("a", adapter="three")


async def test_idle_sequences_stop_the_growth_at_four_of_the_longest(tiny, monkeypatch):
    monkeypatch.setattr("jird.runtime.kv_cache.IDLE_BYTES", 0)
    model = await open_model(tiny[0])
    texts = [letter * 300 for letter in "abcdefghijklmnop"]
    for text in texts:
        await model.complete(text, max_tokens=1)
    assert 4 * 300 <= model._decoder.cache.rows.capacity < len(texts) * 300
    cached = [
        (await model.complete(text, max_tokens=1)).usage.cached_tokens for text in (texts[-4], texts[0])
    ]
    assert cached == [299, 0]
