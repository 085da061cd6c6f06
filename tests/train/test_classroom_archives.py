"""The archives of @genai-fi/nanogpt, against what that library computed from them."""

import json
import zipfile
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy

import jird
from jird import train
from jird.train.encoding import encode_chat
from servers import Server
from shared_files import SHARED, shared
from training_cases import TEXTS, assert_close, logits, trained

ARCHIVES = SHARED / "nanogpt"
LORA = ARCHIVES / "v2_bpe_lora.zip"


@pytest.fixture(scope="module", autouse=True)
def require_archives():
    shared("nanogpt")


def expected(name):
    return json.loads((ARCHIVES / "expected.json").read_text())[name]


def edited(folder, name, **changes):
    """A sample, unzipped, with keys of its JSON files changed."""
    zipfile.ZipFile(ARCHIVES / name).extractall(folder)
    for file, values in changes.items():
        path = folder / f"{file}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | values))
    return folder


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["v1_char.zip", "v2_char.zip", "v2_bpe_lora.zip"])
async def test_ids_logits_and_greedy_tokens(name, device):
    case = expected(name)
    with closing(await jird.load(ARCHIVES / name, dtype="f32", device=device)) as model:
        assert model.info.notices == ()
        assert model.tokenizer.encode(case["prompt"], add_special_tokens=True) == case["token_ids"]
        for each in case["encode_cases"]:
            assert model.tokenizer.encode(each["text"]) == each["ids"]
        assert_close((await model.logits(case["token_ids"]))[-1], case["last_logits"])
        reply = await model.complete(case["prompt"], max_tokens=len(case["greedy_next"]))
        assert reply.token_ids == case["greedy_next"]

        framed = case["chat_case"]  # which ends in an <eos> that no prompt has
        (tokens,) = encode_chat(framed["messages"], model._text_processor)
        assert np.maximum(tokens, ~tokens).tolist() == framed["tokens"][:-1]
        assert (tokens >= 0).tolist() == framed["mask"][:-1]


@pytest.mark.parametrize("name", ["v1_char.zip", "v2_bpe_lora.zip"])
async def test_greedy_tokens_with_the_kernels_of_a_real_gpu(name, short_gpu_kernels):
    case = expected(name)
    with closing(await jird.load(ARCHIVES / name, dtype="f32", device="gpu")) as model:
        reply = await model.complete(case["prompt"], max_tokens=len(case["greedy_next"]))
    assert reply.token_ids == case["greedy_next"]


async def test_its_adapter_is_detached_attached_and_merged(tmp_path):
    case = expected(LORA.name)
    ids, adapted = case["token_ids"], case["last_logits"]
    with closing(await jird.load(LORA, device="cpu", adapter=False)) as model:
        assert (model.adapters, model.adapter) == (["demo"], None)
        assert np.abs((await model.logits(ids))[-1] - adapted).max() > 0.01
        await model.attach("demo")
        assert_close((await model.logits(ids))[-1], adapted)
    assert_close((await logits(await train.merge(LORA, out=tmp_path), ids))[-1], adapted)


async def test_it_opens_unzipped_and_from_a_server(tmp_path):
    case = expected("v1_char.zip")
    with Server(ARCHIVES) as server:
        for source in (edited(tmp_path, "v1_char.zip"), server.url + "v1_char.zip"):
            assert_close((await logits(source, case["token_ids"]))[-1], case["last_logits"])


async def test_it_is_fine_tuned_and_keeps_its_tokeniser(tmp_path):
    run = await trained(TEXTS, tmp_path, base=ARCHIVES / "v2_char.zip", steps=8, lr=3e-3, device="cpu")
    assert run.history[-1].validation_loss < run.history[0].validation_loss
    with closing(await jird.load(tmp_path, device="cpu")) as model:
        case = expected("v2_char.zip")
        assert model.tokenizer.encode(case["prompt"], add_special_tokens=True) == case["token_ids"]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("v1_char.zip", {"config": {"useRope": False}}, "learned positions"),
        ("v2_char.zip", {"config": {"model_type": "GenAI_NanoGPT_v3"}}, "GenAI_NanoGPT_v3"),
        ("v2_char.zip", {"config": {"num_hidden_layers": 3}}, "no tensor model.layers.2"),
        ("v2_char.zip", {"config": {"num_attention_heads": 3}}, "twice num_attention_heads"),
        ("v2_char.zip", {"meta": {"reference": "https://example.org/base.zip"}}, "changes to another model"),
        ("v2_char.zip", {"tokeniser": {"vocab": [1, 2]}}, "tokeniser.json is damaged"),
        ("v2_bpe_lora.zip", {"config": {"loraConfig": None, "loraName": None}}, "adapter=False"),
    ],
)
async def test_what_cannot_be_recovered_is_refused(tmp_path, name, changes, message):
    with pytest.raises(jird.JirdError, match=message):
        await jird.load(edited(tmp_path, name, **changes), device="cpu")


async def test_half_precision_and_no_weights_at_all(tmp_path):
    file, case = edited(tmp_path, "v2_char.zip") / "model.safetensors", expected("v2_char.zip")
    halves = {name: array.astype(np.float16) for name, array in safetensors.numpy.load_file(file).items()}
    safetensors.numpy.save_file(halves, file)
    assert_close((await logits(tmp_path, case["token_ids"]))[-1], case["last_logits"], 0.02)
    safetensors.numpy.save_file({}, file)
    with pytest.raises(jird.CheckpointError, match="untrained"):
        await jird.load(tmp_path, device="cpu")
