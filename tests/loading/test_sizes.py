"""Sizes are known before the weights are fetched, and a refusal says what would fit."""

import asyncio

import pytest

import jird
from jird import host


@pytest.fixture
def room(monkeypatch):
    def set_room(budget, limit):
        monkeypatch.setattr(host, "memory_budget", lambda on_gpu: budget)
        monkeypatch.setattr(host, "memory_limit", lambda on_gpu: limit)

    return set_room


def estimate(source, **options):
    return asyncio.run(jird.estimate(source, **options))


@pytest.mark.parametrize("options", [{}, {"dtype": "q4", "context": 100}, {"device": "cpu"}])
def test_an_estimate_is_what_a_load_then_does(server, options):
    expected = estimate(server.url, **options)
    assert server.weights_asked() == []
    model = asyncio.run(jird.load(server.url, **options))
    fetched = sum(stop - start for start, stop in server.weights_asked())
    assert model.info.memory_bytes <= expected.memory_bytes
    asyncio.run(model.complete("a" * (model.info.context - 1)))  # which fills the KV cache
    assert expected == jird.Estimate(model.info.dtype, model.info.context, fetched, model.info.memory_bytes)
    model.close()
    assert model.info.memory_bytes == 0


@pytest.mark.parametrize("dtype", ["q8", "q4"])
def test_a_refusal_names_what_fits(server, room, dtype):
    limit = estimate(server.url, dtype=dtype, context=512).memory_bytes
    room(limit, limit)
    with pytest.raises(jird.DeviceError, match=f'needs .* MB at f32, .*It fits with dtype="{dtype}"'):
        asyncio.run(jird.load(server.url, dtype="f32", context=1024))
    assert server.weights_asked() == []
    assert estimate(server.url, dtype=dtype, context=1024).memory_bytes <= limit


def test_a_refusal_suggests_no_model_that_would_not_fit(smollm2, room):
    room(10**7, 10**7)
    with pytest.raises(jird.DeviceError, match=r"at q4, .*Choose a smaller model\.$"):
        estimate(smollm2)


def test_a_budget_that_is_only_a_guess_refuses_nothing(folder, room):
    room(1000, None)
    chosen = estimate(folder)
    assert (chosen.dtype, chosen.context) == ("q4", 1024)
    assert estimate(folder, dtype="f32").dtype == "f32"
