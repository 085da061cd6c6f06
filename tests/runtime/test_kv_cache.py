"""The q8 KV cache, and contexts long enough to be split over workgroups."""

import numpy as np
import pytest
import torch

import jird
from checkpoints import save_tiny

IDS = np.random.default_rng(1).integers(0, 263, 90).tolist()


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_q8_halves_the_cache_and_keeps_the_distribution(tmp_path, device):
    reference = save_tiny(tmp_path, "qwen3", hidden_size=64, head_dim=128, num_hidden_layers=1)
    with torch.no_grad():
        want = reference(torch.tensor([IDS])).logits[0]
    model = await jird.load(tmp_path, dtype="f16", kv_dtype="q8", device=device)
    for chunk in 16, 1:
        got = torch.tensor(await model._decoder.logits(IDS, chunk))
        assert 0 < (want.softmax(-1) * (want.log_softmax(-1) - got.log_softmax(-1))).sum(-1).mean() < 0.005

    halves = 1024 * 2 * 256 * 2  # context, keys and values, their width, bytes
    plain, small = [await jird.estimate(tmp_path, "f16", device=device, kv_dtype=kv) for kv in ("auto", "q8")]
    assert plain.memory_bytes - small.memory_bytes == halves * 15 // 32
    model._decoder.forget()  # or the cache would grow to keep those too
    await model.logits([1] * 1024)
    assert small.memory_bytes == model.info.memory_bytes


async def test_q8_refuses_narrow_heads(tiny):
    with pytest.raises(jird.UnsupportedError, match="kv_dtype"):
        await jird.load(tiny[0], kv_dtype="q8", device="cpu")


async def test_a_reply_goes_on_across_the_point_where_the_context_is_split(tiny, gpu_kernels):
    model = await jird.load(tiny[0], dtype="f32", device="gpu")
    prompt = model.tokenizer.encode(text := "abcdefghij" * 25)
    assert len(prompt) < model._decoder.backend.tuning.unsplit < len(prompt) + 20
    want = tiny[1].generate(torch.tensor([prompt]), max_new_tokens=30, do_sample=False)[0, len(prompt) :]
    assert (await model.complete(text, max_tokens=30)).token_ids == want.tolist()
