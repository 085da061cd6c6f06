"""Embeddings against those of sentence-transformers."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling

import jird
import oracles
from jird.embedding.modules import POOLINGS
from jird.graph.pooling import Pool
from kernel_cases import CASES, check, tunings
from sentence_files import SETTINGS, TEXTS, edit, save_embedder

full = pytest.mark.full
pytestmark = pytest.mark.filterwarnings("ignore:Only the start")
SENTENCES = ["The jird digs at dusk.", "", "Où est le CAFÉ ? 東京 🙂", "A rodent burrows\tin the evening. "]


def assert_same(got, want):
    assert got.dtype == np.float32 and got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max(), rtol=0)


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=full)])
@pytest.mark.parametrize("family", SETTINGS)
async def test_each_family(tmp_path, family, device):
    reference = save_embedder(tmp_path, family)
    model = await jird.load(tmp_path, dtype="f32", device=device)
    assert (model.info.context, model.info.notices) == (200, ())
    assert_same(await model.embed(TEXTS), reference.encode(TEXTS))
    assert_same(await model.embed(TEXTS[:4], prompt_name="query"), reference.encode_query(TEXTS[:4]))


async def test_bert_with_the_kernels_of_a_real_gpu(tmp_path, gpu_kernels):
    """The other embedders are language models, which tests/models runs on those kernels."""
    reference, texts = save_embedder(tmp_path, "bert"), ["A jird.", "It digs in sand."]
    with closing(await jird.load(tmp_path, dtype="f32", device="gpu")) as model:
        assert_same(await model.embed(texts), reference.encode(texts))


@full
@pytest.mark.parametrize("family", SETTINGS)
async def test_each_family_with_the_kernels_of_a_real_gpu(tmp_path, family, gpu_kernels):
    reference = save_embedder(tmp_path, family)
    model = await jird.load(tmp_path, dtype="f32", device="gpu")
    assert_same(await model.embed(TEXTS), reference.encode(TEXTS))
    assert list(model._runner.graphs) == [256, 4096]


@pytest.mark.parametrize(
    "more", [[], pytest.param(["Call me Ishmael. " * 12, "A whale! " * 200], marks=full)]
)
async def test_the_real_minilm_with_defaults(minilm, more):
    model, texts = await jird.load(minilm), SENTENCES + more
    assert (model.info.device, model.info.context) == ("gpu", 256)
    want = SentenceTransformer(str(minilm), device="cpu").encode(texts)
    assert cosines(await model.embed(texts), want).min() >= 0.9999


@pytest.mark.parametrize("mode", POOLINGS)
async def test_each_pooling_without_the_prompt(tmp_path, mode):
    reference = save_embedder(tmp_path, "bert", Pooling(66, mode, include_prompt=False), after=[])
    model, want = await jird.load(tmp_path, device="cpu"), reference.encode(TEXTS[:4], prompt="Say: ")
    assert_same(await model.embed(TEXTS[:4], prompt="Say: "), want)
    older = {f"pooling_mode_{POOLINGS[mode]}": True, "word_embedding_dimension": 66, "include_prompt": False}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(older))
    assert_same(await (await jird.load(tmp_path, device="cpu")).embed(TEXTS[:4], prompt="Say: "), want)


async def test_the_other_settings_of_the_files(tmp_path):
    save_embedder(tmp_path, "bert", after=[Dense(66, 21)])
    edit(tmp_path / "sentence_bert_config.json", do_lower_case=True, max_seq_length=50)
    edit(tmp_path / "config_sentence_transformers.json", default_prompt_name="document", truncate_dim=9)
    model, reference = await jird.load(tmp_path, device="cpu"), SentenceTransformer(str(tmp_path))
    assert_same(await model.embed(TEXTS), reference.encode(TEXTS))
    assert_same(await model.embed(TEXTS, prompt=""), reference.encode(TEXTS, prompt=""))


async def test_an_embedder_that_was_saved_to_use_its_chat_template(tmp_path):
    reference, texts = save_embedder(tmp_path, "qwen3", chat=True), TEXTS[:4]
    model = await jird.load(tmp_path, device="cpu")
    assert_same(await model.embed(texts), reference.encode(texts))
    assert_same(await model.embed(texts, prompt_name="query"), reference.encode_query(texts))


async def test_a_plain_bert_with_a_head_and_old_names(bert, tmp_path):
    transformers.BertForMaskedLM.from_pretrained(bert[0]).save_pretrained(tmp_path)
    bert[1].tokenizer.save_pretrained(tmp_path)
    want, file = SentenceTransformer(str(tmp_path)).encode(TEXTS[:4]), tmp_path / "model.safetensors"
    names = {
        name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        for name in load_file(file)
    }
    save_file({names[name]: tensor.clone() for name, tensor in load_file(file).items()}, file)
    model = await jird.load(tmp_path, device="cpu")
    assert_same(await model.embed(TEXTS[:4]), want)
    assert "a head that Jird does not run (cls.predictions" in model.info.notices[0]


@full
@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
async def test_a_copy_made_by_mlx_lm(tmp_path, family):
    """mlx-lm takes only a model with a head, and copies none of the files of sentence-transformers."""
    original, causal, copy = (tmp_path / name for name in ("original", "causal", "copy"))
    shape = {"hidden_size": 128, "intermediate_size": 64, "num_attention_heads": 2, "head_dim": 32}
    reference = save_embedder(original, family, tie_word_embeddings=True, **shape)
    shutil.copytree(original, causal)
    tensors = {f"model.{name}": tensor for name, tensor in load_file(original / "model.safetensors").items()}
    save_file(tensors, causal / "model.safetensors", {"format": "pt"})
    edit(causal / "config.json", rope_theta=1e4 if family == "qwen3" else 1e6, sliding_window_pattern=2)
    job = {"hf_path": str(causal), "mlx_path": str(copy), "ids": [1, 2], "q_bits": 4, "dtype": "float32"}
    oracles.run_with_mlx(Path(oracles.__file__).with_name("mlx_convert.py"), json.dumps([job]))
    shutil.copytree(
        original,
        copy,
        dirs_exist_ok=True,
        ignore=lambda at, names: [n for n in names if Path(at) == original and (copy / n).exists()],
    )
    with np.load(copy.with_suffix(".npz")) as weights:
        for name, parameter in reference[0].auto_model.named_parameters():
            parameter.data = torch.tensor(weights[f"model.{name}"])
    model = await jird.load(copy, dtype="f32", device="gpu")
    assert model.info.dtype == "q4"
    assert_same(await model.embed(TEXTS[:3]), reference.encode(TEXTS[:3]))


async def test_the_layout_that_has_dense_layers_among_the_weights_and_no_folders(tmp_path):
    want = save_embedder(tmp_path, "gemma3_text").encode(TEXTS[:4])
    tensors = {
        f"model.{name}": tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()
    }
    for index in (0, 1):
        tensors[f"dense.{index}.weight"] = load_file(tmp_path / f"{index + 2}_Dense/model.safetensors")[
            "linear.weight"
        ]
    save_file(tensors, tmp_path / "model.safetensors")
    for module in tmp_path.glob("?_*"):
        shutil.rmtree(module)
    assert_same(await (await jird.load(tmp_path, device="cpu")).embed(TEXTS[:4]), want)


async def test_dimensions_and_the_shapes_of_one_text_and_of_none(bert):
    model = await jird.load(bert[0], device="cpu")
    want = bert[1].encode(["Hi"], truncate_dim=10, normalize_embeddings=True)
    assert_same(await model.embed("Hi", dimensions=10), want)
    assert (await model.embed([])).shape == (0, 66)


async def test_normalize_overrides_the_model(bert, tmp_path):
    plain = save_embedder(tmp_path, "bert", after=[])
    raw, unit = plain.encode(TEXTS[:3]), plain.encode(TEXTS[:3], normalize_embeddings=True)
    for folder, default in ((tmp_path, raw), (bert[0], unit)):
        model = await jird.load(folder, device="cpu")
        for normalize, want in ((None, default), (True, unit), (False, raw)):
            assert_same(await model.embed(TEXTS[:3], normalize=normalize), want)


async def test_a_truncated_text_is_named(bert):
    model, notices = await jird.load(bert[0], device="cpu"), []
    await model.embed(["x" * 198, "x" * 199], prompt="", on_notice=notices.append)
    await model.embed(["x" * 198], prompt_name=None, on_notice=notices.append)
    assert len(notices) == 1 and notices[0].startswith("Only the start of texts[1] was read")
    with pytest.warns(UserWarning, match=r"texts\[4\] and 2 more was read, .* 200 tokens"):
        await model.embed(["x" * 300] * 7)


async def test_a_prompt_that_the_model_does_not_define_is_named(bert, tmp_path):
    file, notices = shutil.copytree(bert[0], tmp_path / "copy") / "config_sentence_transformers.json", []
    for prompts in ({"query": "q: ", "document": ""}, {"query": "q: ", "passage": "p: "}, {}):
        edit(file, prompts=prompts)
        model = await jird.load(file.parent, device="cpu")
        await model.embed("a", prompt_name="document", on_notice=notices.append)
    assert len(notices) == 2 and "prompts are query, passage" in notices[0] and "no prompts" in notices[1]


async def test_more_texts_and_longer_ones_than_a_batch_holds(tmp_path):
    reference = save_embedder(tmp_path, "bert", max_position_embeddings=700)
    edit(tmp_path / "sentence_bert_config.json", max_seq_length=700)
    model, reference.max_seq_length = await jird.load(tmp_path, device="cpu"), 700
    texts = [""] * 200 + ["ab" * 300, "c", "d" * 400, "e" * 200]
    assert_same(await model.embed(texts), reference.encode(texts))
    assert list(model._runner.graphs) == [256, 512, 700]


async def test_beside_a_chat_model(bert, tiny):
    embedder = await jird.load(bert[0], device="cpu", context=32)
    chat, hello = await jird.load(tiny[0], device="cpu"), [{"role": "user", "content": "Hello"}]
    texts, alone = TEXTS[5:] * 2, await chat.chat(hello, max_tokens=5, temperature=0)
    bert[1].max_seq_length = 32
    want, bert[1].max_seq_length = bert[1].encode(texts), 200
    vectors, reply = await asyncio.gather(
        embedder.embed(texts), chat.chat(hello, max_tokens=5, temperature=0)
    )
    assert_same(vectors, want)
    assert reply.token_ids == alone.token_ids
    with pytest.raises(jird.RequestError, match="cannot write text"):
        await embedder.chat(hello)
    with pytest.raises(jird.RequestError, match="embed"):
        await chat.embed(texts)
    embedder.close()
    with pytest.raises(jird.RequestError, match="closed"):
        await embedder.embed(texts)


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (None, {}, "list of strings, not NoneType"),
        (["a", 5], {}, r"texts\[1\] must be a string"),
        (["a", "\ud83d"], {}, r"texts\[1\].*lone surrogate"),
        (np.array("a"), {}, "list of strings, not ndarray"),
        (["a"], {"prompt_name": "quarry"}, "prompts are query, document"),
        (["a"], {"prompt_name": "query", "prompt": "x"}, "along with"),
        (["a"], {"dimensions": 67}, "from 1 to 66"),
        (["a"], {"normalize": "yes"}, "normalize must be true or false"),
        (["a"], {"on_notice": 1}, "on_notice must be a function"),
    ],
)
async def test_a_wrong_argument_is_named(bert, texts, options, cause):
    with pytest.raises(jird.RequestError, match=cause):
        await (await jird.load(bert[0], device="cpu")).embed(texts, **options)


def modules(*pairs):
    return json.dumps(
        [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in pairs]
    )


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("modules.json", "[{", "not valid JSON"),
        ("modules.json", modules(("Transformer", ""), ("Pooling", "../1_Pooling")), "a folder beside it"),
        ("modules.json", modules(("Transformer", ""), ("LSTM", "1_LSTM")), "lists Transformer, LSTM"),
        ("modules.json", modules(("Transformer", ""), ("Pooling", "gone")), "no gone/config.json"),
        (
            "modules.json",
            modules(("Transformer", ""), ("Pooling", "1_Pooling"), ("Dense", "d")),
            "no d/model",
        ),
        ("1_Pooling/config.json", '{"pooling_mode": ["cls", "mean"]}', "pooling_mode .* not implement"),
        ("config_sentence_transformers.json", '{"prompts": {"query": 1}}', "prompts.query must be a string"),
    ],
)
async def test_a_wrong_file_is_named(bert, tmp_path, file, text, cause):
    (shutil.copytree(bert[0], tmp_path / "copy") / file).write_text(text)
    with pytest.raises(jird.JirdError, match=cause):
        await jird.load(tmp_path / "copy", device="cpu")


def test_the_command_takes_arguments_or_lines(bert):
    def run(*arguments, lines=b""):
        command = [sys.executable, "-m", "jird", "embed", "--device=cpu", bert[0], *arguments]
        output = subprocess.run(command, input=lines, capture_output=True, check=True).stdout
        return np.array([json.loads(line) for line in output.splitlines()], np.float32)

    assert_same(run("a", "é", "--prompt-name=query"), bert[1].encode_query(["a", "é"]))
    assert_same(run(lines="\ufeffa\r\n\r\né".encode()), bert[1].encode(["a", "", "é"]))


@pytest.mark.parametrize(("function", "group", "width"), [("add", 3, 260), ("add", 18, 7), ("max", 18, 10)])
async def test_the_pooling_kernel(gpu, monkeypatch, function, group, width):
    def pool(b):
        return [Pool(b.x(18, width), group, function, b.cursor((0, 6), (0, 3)) if group < 18 else None)]

    monkeypatch.setitem(CASES, "pool", pool)
    assert await check("pool", gpu, tunings(gpu.adapter)["gpu"]) == ["pool"]
