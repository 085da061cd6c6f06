"""Speculation by prompt lookup changes how soon a reply's tokens come, and not which they are."""

import asyncio
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import jird
from checkpoints import save_lora, save_tiny
from jird.errors import DeviceError
from jird.runtime import pace
from jird.runtime.pace import Pace
from jird.runtime.prompt import Prompt
from jird.runtime.prompt_lookup import PromptLookup
from jird.runtime.scheduler import Scheduler

TEXT = "Once upon a time"
SAMPLED = {"temperature": 1.0, "seed": 3, "max_tokens": 150}


def test_a_draft_follows_the_longest_match():
    line = list(range(100, 110))
    lookup = PromptLookup([*line, 1, *range(200, 230), *line, 2, 3, 4])
    assert lookup.draft([*[0] * 40, *line[2:]], [], 3) == [1, 200, 201]
    assert lookup.draft([*range(200, 230), *line[:4]], line[4:], 8) == [2, 3, 4]
    assert lookup.draft([*[0] * 40, *line[3:]], [], 8) == []


def test_speculation_pauses_while_it_costs_more_than_it_saves(monkeypatch):
    clock, device = [0.0], Pace()
    monkeypatch.setattr(pace, "perf_counter", lambda: clock[0])

    def run(tokens, draft_seconds):
        """On a device that takes 10 ms for a step. Returns the seconds."""
        start = clock[0]
        for _ in range(tokens // 8):
            drafted = device.may_speculate
            clock[0] += draft_seconds if drafted else 0.08
            if drafted:
                device.note_draft()
            device.note_tokens(8)
        return clock[0] - start

    assert run(8000, 0.02) == pytest.approx(20, abs=0.3)
    assert 80 < run(8000, 0.16) < 83
    assert run(8000, 0.02) < 24


async def open_model(folder, device):
    """No token ends its replies, and it has not begun to speculate."""
    model = await jird.load(folder, dtype="f32", device=device)
    model._text_processor = replace(model._text_processor, stop_ids=frozenset())
    return model


@pytest.fixture
def speculate(monkeypatch):
    """A random model copies nothing, so its drafts come from a given text. Lists the tokens of each."""
    given = []
    monkeypatch.setattr(Pace, "may_speculate", property(lambda self: self.batch == 8))
    collect = Scheduler._collect

    async def count(self):
        drafted, before = self.in_flight[0].drafted, self.delivered
        await collect(self)
        given.extend([self.delivered - before] * drafted)

    monkeypatch.setattr(Scheduler, "_collect", count)

    def start(model, reply, edits=()):
        source = [token + (index in edits) for index, token in enumerate(reply.token_ids)]
        monkeypatch.setattr("jird.generation.generate.PromptLookup", lambda _: PromptLookup(source))
        backend = model._decoder.backend
        backend.tuning = replace(backend.tuning, speculates=True)
        model._decoder.forget()
        return given

    return start


@pytest.mark.parametrize(
    ("family", "device"),
    [
        ("llama", "cpu"),
        ("llama", "gpu"),
        ("gpt2", "cpu"),
        *(pytest.param(family, "gpu", marks=pytest.mark.full) for family in ("gpt2", "qwen3", "qwen3_moe")),
    ],
)
async def test_a_reply_is_the_same_with_right_and_wrong_drafts(tmp_path, speculate, family, device):
    save_tiny(tmp_path, family)
    options = SAMPLED | {"logprobs": 2, "logit_bias": {70: 2.0}, "top_k": 50}
    with closing(await open_model(tmp_path, device)) as model:
        wanted = await model.complete(TEXT, **options)
        given = speculate(model, wanted, edits=(77, 149))
        reply = await model.complete(TEXT, **options)
    assert reply.token_ids == wanted.token_ids
    logprobs = [[each.logprob for each in one.logprobs] for one in (reply, wanted)]
    assert logprobs[0] == pytest.approx(logprobs[1], abs=1e-4)
    assert 8 in given and min(given) < 8 and sum(given) > 30


@pytest.mark.parametrize("seed", range(6))
async def test_a_reply_that_stops_in_a_draft_leaves_a_sound_cache(tiny, speculate, seed):
    random, model = np.random.default_rng(seed), await open_model(tiny[0], "cpu")
    options = SAMPLED | {"regex": "[a-z]{140}"} if seed % 2 else SAMPLED
    wanted = await model.complete(TEXT, **options)
    last = next(
        i
        for i in range(random.integers(60, 80), 140)
        if seed % 2 or wanted.token_ids.index(wanted.token_ids[i]) == i
    )
    given = speculate(model, wanted, edits=(last, *random.integers(90, 140, 2)))
    if not seed % 2:  # the token that the draft has wrong ends the reply
        model._text_processor = replace(model._text_processor, stop_ids=frozenset([wanted.token_ids[last]]))
    reply = await model.complete(TEXT, **options)
    assert reply.token_ids == wanted.token_ids[: None if seed % 2 else last + 1] and given
    cached = model._decoder.cache.idle[-1]
    ids = [*cached.tokens, 5]
    async with model._decoder.sequence(Prompt(ids), len(ids)) as sequence:
        assert sequence.length == len(ids) - 1
        kept = [
            await model._decoder.cache.read(cache, sequence) for cache in model._decoder.step.caches.values()
        ]
    model._decoder.forget()
    await model.logits(ids[:-1])
    for cache, rows in zip(model._decoder.step.caches.values(), kept, strict=True):
        np.testing.assert_allclose(
            rows, await model._decoder.cache.read(cache, model._decoder.cache.idle[-1]), atol=1e-4
        )


async def test_others_may_join_and_leave_during_speculation(tiny, tmp_path, speculate):
    model = await open_model(tiny[0], "cpu")
    await model.attach(save_lora(tmp_path / "one", tiny[1], 0)[0])
    options = SAMPLED | {"max_tokens": 400}
    wanted, other = (
        await model.complete(TEXT, **options),
        await model.complete("Hi", max_tokens=9, adapter=""),
    )
    given = speculate(model, wanted, edits=(200,))
    task = asyncio.ensure_future(model.complete(TEXT, **options))
    while not given:
        await asyncio.sleep(0)
    assert (await model.complete("Hi", max_tokens=9, adapter="")).token_ids == other.token_ids
    before = len(given)
    await model.logits([1, 2, 3])
    assert (await task).token_ids == wanted.token_ids and len(given) > before


async def test_drafts_that_do_not_fit_in_memory_are_given_up(tiny, speculate, monkeypatch):
    model = await open_model(tiny[0], "cpu")
    wanted = await model.complete(TEXT, **SAMPLED)
    given = speculate(model, wanted)

    async def refuse(*_):
        raise DeviceError("The GPU is out of memory.")

    monkeypatch.setattr(model._decoder.backend, "compile", refuse)
    assert (await model.complete(TEXT, **SAMPLED)).token_ids == wanted.token_ids
    assert not given and model._decoder.pace.batch == 4


async def test_a_model_may_be_closed_while_its_draft_program_compiles(tiny, caplog):
    model = await open_model(tiny[0], "gpu")
    decoder = model._decoder
    assert not decoder.precompile(outputs := decoder.draft_graph(decoder.batch(8), None).outputs)
    await asyncio.sleep(0)
    model.close()
    await asyncio.wait(decoder._precompiling.values(), timeout=100)
    assert decoder.precompile(outputs) and not caplog.records


@pytest.mark.parametrize(("family", "penalty"), [("llama", 1.2), ("qwen3_5_text", 1), ("gemma3_text", 1)])
async def test_penalties_and_state_rule_speculation_out(tmp_path, speculate, family, penalty):
    save_tiny(tmp_path, family)
    model, options = await open_model(tmp_path, "cpu"), SAMPLED | {"repetition_penalty": penalty}
    wanted = await model.complete(TEXT, **options)
    given = speculate(model, wanted)
    assert (await model.complete(TEXT, **options)).token_ids == wanted.token_ids and not given
