"""A user's model trains, resumes, loads, generates and is inspected, by the public calls."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import jird
import torch_nn
from jird import nn, train
from nn_models import CONTEXT, bigram, everything
from training_oracle import full

DATA = [{"text": "the quick brown fox jumps over the lazy dog. " * 40}]
OPTIONS = {"size": "tiny", "tokenizer": "char", "context": CONTEXT, "batch": 4, "sample_tokens": 4}


class Mine(nn.Module):
    def __init__(self, vocab, activation=nn.gelu, inner=48):
        self.embed, self.norm, self.drop = nn.Embedding(vocab, 32), nn.LayerNorm(32), nn.Dropout(0.1)
        self.attention, self.activation = nn.Attention(32, heads=4), activation
        self.up, self.down, self.head = nn.Linear(32, inner), nn.Linear(inner, 32), nn.Linear(32, vocab)

    def forward(self, ids):
        x = self.embed(ids)
        x = x + self.drop(self.attention(self.norm(x)))
        return self.head(x + self.down(self.activation(self.up(x))))


async def trained(out, arch, stop=None, **options):
    run = await train.start(DATA, out=out, arch=arch, **OPTIONS | {"device": "cpu"} | options)
    await run.train(stop)
    run.close()
    return run


@pytest.mark.parametrize("device", ["cpu", full("gpu")])
async def test_it_learns_writes_and_is_inspected(tmp_path, device):
    run = await trained(tmp_path, Mine, steps=80, device=device)
    assert run.info.model == "Mine" and run.history[-1].loss < 0.1
    model = await jird.load(tmp_path, arch=Mine, device=device)
    assert (await model.complete("the quick", max_tokens=50, temperature=0)).text == DATA[0]["text"][9:59]
    assert not [notice for notice in model.info.notices if "config.json" in notice]
    seen = await model.inspect("the lazy")
    assert seen.hidden_states.shape == (2, 8, 32) and seen.predictions[-1].candidates[0].text == " "
    assert np.allclose(seen.attention[0].sum(-1), 1) and seen.attention[0].shape == (4, 8, 8)
    model.close()


@pytest.mark.parametrize("device", ["cpu", full("gpu")])
@pytest.mark.parametrize(("define", "layers"), [(everything, 4), (bigram, 0)])
async def test_pytorch_reads_the_saved_weights(tmp_path, define, layers, device):
    await trained(tmp_path, define(nn), steps=3, dropout=0.1, layer_drop=0.1)
    model = await jird.load(tmp_path, arch=define(nn), device=device)
    twin = define(torch_nn)(json.loads((tmp_path / "config.json").read_text())["vocab_size"])
    torch_nn.fill(twin, load_file(tmp_path / "model.safetensors"))
    ids = model.tokenizer.encode("the lazy dog. the quick brown fox")
    wanted = twin(torch.tensor([ids]))[0].detach()
    assert np.abs(await model.logits(ids) - wanted.numpy()).max() < 1e-4
    seen = await model.inspect(ids)
    assert len(seen.attention) == layers
    assert [each.candidates[0].id for each in seen.predictions] == wanted.argmax(-1).tolist()
    model.close()


async def test_a_resumed_run_is_the_same_run(tmp_path):
    await trained(tmp_path / "whole", Mine, steps=9)
    await trained(tmp_path / "parts", Mine, 3, steps=9)
    assert (await trained(tmp_path / "parts", Mine, 3, steps=9)).info.step == 6
    run = await train.resume(tmp_path / "parts", arch=Mine)
    await run.train()
    run.close()
    whole, parts = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts"))
    assert whole == parts


async def test_the_class_must_be_given_and_must_fit(tmp_path, tiny):
    await trained(tmp_path, Mine, 1, steps=2)
    edited, wider = partial(Mine, activation=nn.relu), partial(Mine, inner=50)
    for call, message in [
        (lambda: jird.load(tmp_path), "its files hold no code"),
        (
            lambda: jird.load(tmp_path, arch=wider),
            r"up.weight is \[50, 32\] in Mine, and \[48, 32\] in the saved",
        ),
        (lambda: jird.load(tmp_path, arch=bigram(nn)), "scores.weight is .* and absent in the saved"),
        (lambda: jird.load(tmp_path, arch="Mine"), "must be the class"),
        (lambda: jird.load(tiny[0], arch=Mine), "This is a llama model"),
        (lambda: train.resume(tmp_path), "give its class: arch=Mine"),
        (lambda: train.resume(tmp_path, arch=edited), "Mine has changed"),
        (lambda: trained(tmp_path, edited, steps=2), "Mine has changed"),
        (lambda: trained(tmp_path / "new", Mine, width=64), "width is for a preset"),
        (lambda: train.start(DATA, out=tmp_path / "new", base=tmp_path), "cannot be the base"),
    ]:
        with pytest.raises(jird.JirdError, match=message):
            await call()
    assert (await trained(tmp_path, Mine, steps=2)).info.step == 2, "no refusal has harmed the run"
    (await jird.load(tmp_path, arch=edited, device="cpu")).close()  # the same weights, for an ablation


async def test_the_stored_config_and_digest_do_not_change(tmp_path):
    """Otherwise a run of an earlier release could not be resumed."""
    await trained(tmp_path, everything(nn), steps=1)
    assert json.loads((tmp_path / "config.json").read_text()) == {
        "model_type": "jird_nn",
        "jird_nn_version": 1,
        "architectures": ["Everything"],
        "forward_digest": "70f5fe6b3a0a59cfc0b5f7fc5738183a3d8f24470d41fa6fe636932296e88000",
        "vocab_size": 246,
        "max_position_embeddings": CONTEXT,
        "dtype": "float32",
    }


async def test_an_estimate_counts_the_parameters():
    estimate = await train.estimate(arch=bigram(nn), vocab=300, device="cpu")
    assert estimate.parameters == 300 * 300
