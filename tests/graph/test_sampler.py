"""The sampler on both back ends, against the logits processors of transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf

from jird.compiler import GpuBackend, NumPyBackend
from jird.compiler.synthetic import Synthetic
from jird.graph import Cursor, Sample, Sampler, Sampling, SelectBeams, Slot
from jird.graph.sampling import MAX_ALTERNATIVES, MAX_STEPS

SETTINGS = [
    Sampling(1.0),
    Sampling(0.6, top_k=20, top_p=0.95),
    Sampling(3.0, top_k=5),
    Sampling(1.3, top_k=90),  # more than there are slices
    Sampling(1.0, top_k=10**6, top_p=0.7),
    Sampling(2.0, min_p=0.3),
    Sampling(1.5, top_k=40, top_p=0.8, min_p=0.1),
    Sampling(5.0, top_p=0.0),
]


@pytest.fixture(params=["numpy", "gpu"])
def backend(request, gpu):
    return GpuBackend(gpu) if request.param == "gpu" else NumPyBackend()


async def results(backend, logits, samplings, count, prompt=(), generated=(), bias=None, banned=None):
    """So many steps for each row of logits, as [plane, row, step, 2]."""
    batch, size = logits.shape
    x, cursor, sampler = Slot((batch, 1, size), np.float32), Cursor(batch), Sampler.of(batch, size)
    sample = Sample(x, cursor, next_ids := Slot((batch, 1), np.int32), sampler)
    run = await backend.compile([sample])
    backend.write(x, logits)
    backend.write(sampler.settings, np.stack([each.pack() for each in samplings]))
    backend.write(sampler.counts, Sampler.token_counts(size, prompt, generated))
    backend.write(cursor, np.array([[0, 1]] * batch))
    if bias is not None:
        backend.write(sampler.bias, bias)
        backend.write(
            sampler.banned, sampler.pack_banned(~sum(1 << int(token) for token in np.flatnonzero(banned)))
        )
    reads = []
    for first in range(1, count + 1, MAX_STEPS):
        positions = np.arange(first, min(first + MAX_STEPS, count + 1))
        await run(len(positions))
        planes = await backend.read(sample, 0, int(np.prod(sample.shape)))
        reads.append(planes.reshape(sample.shape)[:, :, positions % MAX_STEPS])
    planes = np.concatenate(reads, axis=2)
    assert (planes[0, :, :, 0] == np.arange(1, count + 1)).all()
    assert (await backend.read(cursor, 0, 2 * batch)).tolist() == [count, 1] * batch
    assert (await backend.read(next_ids, 0, batch)).tolist() == planes[0, :, -1, 1].tolist()
    return planes


async def samples(backend, logits, sampling, count, *history, **changes):
    """So many tokens in a row, each from the same logits."""
    return (await results(backend, logits[None], [sampling], count, *history, **changes))[0, 0, :, 1].tolist()


def random_logits(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size, np.float32) * 3


def probabilities(logits, sampling):
    warpers = [hf.TemperatureLogitsWarper(sampling.temperature)]
    warpers += [hf.TopKLogitsWarper(sampling.top_k)] if sampling.top_k else []
    warpers += [hf.TopPLogitsWarper(sampling.top_p), hf.MinPLogitsWarper(sampling.min_p)]
    return hf.LogitsProcessorList(warpers)(None, torch.tensor(logits)[None]).softmax(-1)[0].numpy()


@pytest.mark.parametrize("sampling", SETTINGS)
async def test_distribution(backend, sampling):
    logits, count = random_logits(1001), 1500
    expected = probabilities(logits, sampling) * count
    seen = np.bincount(await samples(backend, logits, sampling, count), minlength=len(logits))

    assert not seen[expected == 0].any()
    assert seen[expected > 12].all()
    common = expected > 5
    seen, expected = (np.append(x[common], x[~common].sum()) for x in (seen, expected))
    chi_square = ((seen - expected) ** 2 / np.maximum(expected, 1e-9)).sum()
    assert chi_square < len(seen) + 4 * (2 * len(seen)) ** 0.5


@pytest.mark.parametrize("sampling", SETTINGS)
async def test_a_seed_samples_the_same_on_both_back_ends(gpu, sampling):
    logits = random_logits(151_937, seed=1)
    sampling = replace(
        sampling, seed=2**32 - 5, repetition_penalty=1.2, presence_penalty=0.3, frequency_penalty=0.1
    )
    prompt = np.argsort(logits)[-30::3].tolist()
    on_gpu, on_cpu = [
        await samples(b, logits, sampling, 12, prompt) for b in (GpuBackend(gpu), NumPyBackend())
    ]
    assert on_gpu == on_cpu


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(1000.0), SETTINGS[1]])
@pytest.mark.parametrize("allowed", [3, 500])
async def test_a_bias_and_a_mask_act_as_changes_to_the_logits(backend, sampling, allowed):
    logits, bias = random_logits(1001), random_logits(1001, seed=1)
    banned = np.random.default_rng(2).permutation(1001) >= allowed
    got = await samples(backend, logits, sampling, 20, bias=bias, banned=banned)
    assert got == await samples(NumPyBackend(), np.where(banned, -1e20, logits + bias), sampling, 20)
    assert not banned[got].any()


async def test_seeds_differ(backend):
    first, second = [
        await samples(backend, np.zeros(99, np.float32), Sampling(1.0, seed=s), 20) for s in (1, 2)
    ]
    assert sum(a == b for a, b in zip(first, second, strict=True)) < 4


@pytest.mark.parametrize("shift", [0, -20])
async def test_repetition_penalty(backend, shift):
    logits = random_logits(77) + shift
    ids = np.argsort(logits)[-3:].tolist()
    got = await samples(backend, logits, Sampling(repetition_penalty=1.7), 25, ids[:2], ids[2:])
    for _ in range(25):
        scores = hf.RepetitionPenaltyLogitsProcessor(1.7)(torch.tensor([ids]), torch.tensor(logits)[None])
        ids.append(int(scores.argmax()))
    assert got == ids[3:]


async def test_presence_and_frequency_count_generated_tokens_only(backend):
    logits = np.array([0, 5, 4.4, 3.3, -1], np.float32)
    assert await samples(backend, logits, Sampling(presence_penalty=2), 5, prompt=[1, 1]) == [1, 2, 3, 1, 1]
    assert await samples(backend, logits, Sampling(frequency_penalty=1), 6, prompt=[1, 1]) == [
        1,
        2,
        1,
        2,
        3,
        1,
    ]


async def test_greedy_takes_the_first_of_equals_and_sees_the_least_lead(backend):
    logits = np.full(9000, -1, np.float32)
    logits[[8999, 4000, 70]] = 0.5
    assert await samples(backend, logits, Sampling(), 1) == [70]
    logits[8999] = np.nextafter(np.float32(0.5), np.float32(1))
    assert await samples(backend, logits, Sampling(), 1) == [8999]


@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
async def test_a_broken_logit_gives_no_token(backend, broken):
    logits = random_logits(500)
    logits[321] = broken
    for sampling in SETTINGS[1], Sampling():
        assert await samples(backend, logits, sampling, 1) == [Sample.FAILED]


async def test_each_sequence_of_a_batch_samples_as_it_would_alone(backend):
    logits = np.stack([random_logits(1001, seed) for seed in range(len(SETTINGS))])
    samplings = [replace(each, seed=seed, frequency_penalty=0.5) for seed, each in enumerate(SETTINGS)]
    together = (await results(backend, logits, samplings, 11))[0, :, :, 1].tolist()
    alone = [await samples(NumPyBackend(), *pair, 11) for pair in zip(logits, samplings, strict=True)]
    assert together == alone


@pytest.mark.parametrize(("size", "alternatives"), [(1001, 0), (20_011, 5), (333, MAX_ALTERNATIVES)])
async def test_log_probabilities_are_those_of_the_raw_logits(backend, size, alternatives):
    logits = np.stack([random_logits(size), random_logits(size, 1) * 9 + 300])
    sampling = Sampling(2.0, top_k=7, repetition_penalty=1.5, alternatives=alternatives)
    planes = await results(backend, logits, [sampling] * 2, 3)
    tokens, bits = planes[1 : 2 + alternatives].transpose(3, 1, 2, 0)
    want = torch.tensor(logits).log_softmax(-1)
    assert (tokens[..., 0] == planes[0, :, :, 1]).all()
    assert (tokens[..., 1:] == want.topk(alternatives).indices.numpy()[:, None]).all()
    want = np.take_along_axis(want.numpy()[:, None], tokens, axis=-1)
    np.testing.assert_allclose(np.ascontiguousarray(bits).view(np.float32), want, atol=5e-5)


@pytest.mark.parametrize(("beams", "places", "stops"), [(2, 2, 0), (3, 4, 15), (8, 8, 2)])
async def test_the_best_alternatives_become_the_next_beams(backend, beams, places, stops):
    values, size, shared, position = Synthetic(beams), 45, 9, 171
    cursor = values.paged_cursor(200, *[(position - 1, 1)] * beams, *[(0, 0)] * (places - beams))
    logits, ids = values.normal(places, 1, size), values.slot(np.zeros((places, 1), np.int32))
    sampler = values.sampler(size, *[Sampling(alternatives=beams + stops)] * places)
    select = SelectBeams(Sample(values.slot(logits), cursor, ids, sampler))
    scores, stop_ids = values.normal(beams) / 2, list(range(0, 3 * stops, 3))
    values.slots[select.state] = select.pack(shared, stop_ids, scores)
    planes = (await values.run(backend, [select]))[0][:, :beams, position % MAX_STEPS]

    totals = torch.tensor(logits[:beams, 0]).log_softmax(-1) + torch.tensor(scores)[:, None]
    totals[:, stop_ids] = -torch.inf
    best = totals.flatten().topk(beams)
    parents, tokens = np.divmod(best.indices.numpy(), size)
    assert planes[1, :, 0].tolist() == tokens.tolist() == (await backend.read(ids, 0, beams)).tolist()
    assert planes[1, :, 1].view(np.float32).tolist() == parents.tolist()
    state = await backend.read(select.state, select.state.width - places, beams)
    np.testing.assert_allclose(state.view(np.float32), best.values, atol=1e-5)
    tables = values.slots[cursor][:, cursor.HEADER :].copy()
    tables[:beams, shared:position] = tables[parents, shared:position]
    moved = (await backend.read(cursor, 0, places * cursor.width)).reshape(places, -1)
    assert (moved[:, cursor.HEADER :] == tables).all()
