"""A beam search whose steps the GPU takes ahead of it finds what transformers finds."""

import asyncio
from dataclasses import replace

import pytest
import torch

import jird
from checkpoints import save_lora, save_tiny
from jird.runtime.beam_lookahead import BeamLookahead

TEXT = "Once upon a time"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    reference = save_tiny(folder := tmp_path_factory.mktemp("model"))
    model = asyncio.run(jird.load(folder, dtype="f32", device="gpu"))
    yield model, reference
    model.close()


@pytest.fixture
def runs(monkeypatch):
    """For each time that the search asked, whether the GPU ran ahead."""
    ran, run = [], BeamLookahead.run

    async def note(*arguments):
        ran.append(bool(sequences := await run(*arguments)))
        return sequences

    monkeypatch.setattr(BeamLookahead, "run", note)
    return ran


async def compare(model, reference, beams, stops=(), count=26, **options):
    model._text_processor = replace(model._text_processor, stop_ids=frozenset(stops))
    reply = await model.complete(TEXT, beams=beams, n=beams, max_tokens=count, **options)
    ids = model.tokenizer.encode(TEXT)
    wanted = reference.generate(
        torch.tensor([ids]),
        do_sample=False,
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=count,
        eos_token_id=list(stops) or [-1],
        pad_token_id=0,
    )[:, len(ids) :].tolist()
    ends = [next((i + 1 for i, token in enumerate(row) if token in stops), count) for row in wanted]
    assert [each.token_ids for each in (reply, *reply.others)] == [
        row[:end] for row, end in zip(wanted, ends, strict=True)
    ]
    cache = model._decoder.cache
    assert not any(each.transient for each in (*cache.running, *cache.idle))
    return reply


@pytest.mark.parametrize("beams", [3, 4, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 8))])
async def test_eight_steps_take_one_read(pair, runs, beams):
    reply = await compare(*pair, beams, logprobs=2)
    assert runs == [False, True, True, True, True]  # the prompt's step, and then 25
    with torch.no_grad():
        logits = pair[1](torch.tensor([pair[0].tokenizer.encode(TEXT) + reply.token_ids[:-1]])).logits
    wanted = logits[0, -26:].log_softmax(-1)[range(26), reply.token_ids]
    assert [each.logprob for each in reply.logprobs] == pytest.approx(wanted.tolist(), abs=1e-4)


async def test_the_gpu_passes_over_stop_tokens_as_the_search_does(pair, runs):
    tokens = (await compare(*pair, 3)).token_ids
    runs.clear()
    reply = await compare(*pair, 3, stops={tokens[5], tokens[12], tokens[20]})
    assert all(runs[1:]) and len(runs) <= 5
    assert "stop" in [each.finish_reason for each in (reply, *reply.others)]


async def test_a_wrong_guess_only_costs_a_step(pair, runs, monkeypatch):
    """Here the GPU is told that the worst beam is the best."""
    step = BeamLookahead._step

    def misled(self, batch, graph, beams, scores, steps):
        return step(self, batch, graph, beams, [9.0 * i for i in range(len(scores))], steps)

    monkeypatch.setattr(BeamLookahead, "_step", misled)
    await compare(*pair, 3)
    assert len(runs) > 5


async def test_a_search_with_company_steps_with_it(pair, runs):
    alone = await pair[0].complete("Hello", max_tokens=200)
    _, other = await asyncio.gather(compare(*pair, 3, count=5), pair[0].complete("Hello", max_tokens=200))
    assert not any(runs) and other.token_ids == alone.token_ids


async def test_a_cancelled_search_leaves_nothing_behind(pair, runs):
    task = asyncio.ensure_future(compare(*pair, 4, count=900))
    while len(runs) < 2 or not pair[0]._decoder.cache.running:
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    await compare(*pair, 4)


@pytest.mark.full
async def test_the_beams_have_their_adapter(pair, runs, tmp_path):
    folder, _, merged = save_lora(tmp_path / "one", pair[1], 0)
    await pair[0].attach(folder)
    await compare(pair[0], merged, 3)
    await compare(*pair, 3, adapter="")
    assert sum(runs) == 8
