"""`classify`, `rerank` and `tag` on tiny encoders, against transformers."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import astuple

import numpy as np
import pytest
import torch

import jird
from encoder_files import CONTEXT, FAMILIES, TAGS, reference_logits, reference_spans, save_encoder
from jird.embedding.spans import join_spans, windows
from sentence_files import edit

full = pytest.mark.full
pytestmark = pytest.mark.filterwarnings("ignore:Only the start")
TEXTS = ["the jird digs", "", "Ada, in 東京: café [PAD] 🙂 digging!", "long " * 35, "longer " * 900]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For each task: (folder, model, tokenizer)."""
    kinds = {"classify": {}, "rerank": {"labels": ["LABEL_0"]}}
    kinds["tag"] = {"head": "TokenClassification", "labels": TAGS}
    folders = {task: tmp_path_factory.mktemp(task) for task in kinds}
    return {task: (at, *save_encoder(at, "bert", **kinds[task])) for task, at in folders.items()}


def assert_rows(got, want, labels="abc"):
    assert all(list(row.values()) == sorted(row.values(), reverse=True) for row in got)
    np.testing.assert_allclose([[row[label] for label in labels] for row in got], want, atol=2e-5)


def assert_spans(got, want):
    assert [[astuple(span)[:4] for span in spans] for spans in got] == [
        [s[:4] for s in each] for each in want
    ]
    scores = [span.score for spans in got for span in spans]
    assert len(scores) > 3 and scores == pytest.approx([s[4] for each in want for s in each], abs=2e-5)


async def check_family(folder, family, device):
    reference = save_encoder(folder, family)
    with closing(await jird.load(folder, dtype="f32", device=device)) as model:
        assert (model.info.task, model.info.context, model.info.notices) == ("classify", CONTEXT, ())
        assert_rows(await model.classify(TEXTS), reference_logits(*reference, TEXTS).softmax(-1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=full)])
@pytest.mark.parametrize("family", FAMILIES)
async def test_each_family_classifies(tmp_path, family, device):
    await check_family(tmp_path, family, device)


@full
@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
async def test_with_the_kernels_of_a_real_gpu(tmp_path, family, gpu_kernels):
    await check_family(tmp_path, family, "gpu")


@pytest.mark.parametrize("family", FAMILIES)
async def test_each_family_tags(tmp_path, family):
    reference, tokenizer = save_encoder(tmp_path, family, "TokenClassification", TAGS)
    if not hasattr(reference.config, "type_vocab_size"):
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    texts = ["the jird digs, and Ada is digging too.", "", "In 東京 a café: 1843 b c d e f g", "x"]
    got = await (await jird.load(tmp_path, device="cpu")).tag(texts)
    assert_spans(got, reference_spans(reference, tokenizer, texts))


@pytest.mark.parametrize(
    ("settings", "function"),
    [
        ({"problem_type": "multi_label_classification"}, torch.sigmoid),
        ({"problem_type": "regression"}, lambda logits: logits),
        ({"labels": ["a"]}, torch.sigmoid),
        (
            {"classifier_pooling": "mean"}
            | dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
            lambda logits: logits.softmax(-1),
        ),
    ],
)
async def test_the_settings_of_a_head(tmp_path, settings, function):
    reference = save_encoder(tmp_path, "modernbert", **settings)
    got = await (await jird.load(tmp_path, device="cpu")).classify(TEXTS[:3])
    assert_rows(got, function(reference_logits(*reference, TEXTS[:3])), settings.get("labels", "abc"))


@pytest.mark.parametrize("query", ["who digs?", "q " * 78, "q " * 100, "query " * 40])
async def test_a_pair_has_token_types_and_loses_its_longer_part_first(saved, query):
    folder, *reference = saved["rerank"]
    model, texts, notices = await jird.load(folder, device="cpu"), [*TEXTS, "t " * 79, "t " * 100], []
    scores = await model.rerank(query, texts, on_notice=notices.append)
    assert model.info.task == "rerank" and scores.dtype == np.float32
    np.testing.assert_allclose(scores, reference_logits(*reference, [query] * 7, texts)[:, 0], atol=2e-5)
    assert len(notices) == 1 and "texts[4]" in notices[0]


async def test_no_texts(saved):
    classifier, reranker, tagger = [await jird.load(each[0], device="cpu") for each in saved.values()]
    assert await classifier.classify([]) == await tagger.tag([]) == []
    assert (await reranker.rerank("a", [])).shape == (0,) and await tagger.tag(" ") == [[]]


async def test_a_long_text_is_tagged_to_its_end(saved):
    folder, reference, tokenizer = saved["tag"]
    letters = np.random.default_rng(0).choice(list("abcdefgh"), 400).tolist()
    (spans,) = await (await jird.load(folder, device="cpu")).tag(" ".join(letters))
    want = []
    for window, kept in windows(400, CONTEXT - 2):
        best = reference_logits(reference, tokenizer, " ".join(letters[window]))[0, 1:].argmax(-1)
        want += [TAGS[best[row]][2:] for row in kept]
    got = [""] * 400
    for span in spans:
        got[span.start // 2 : span.end // 2 + 1] = [span.label] * len(span.text.split())
    assert got == want and any(got[380:])


def test_windows_use_each_token_once_and_away_from_a_cut():
    for tokens in range(70):
        for size in range(1, 30):
            parts = [(range(tokens)[window], kept) for window, kept in windows(tokens, size)]
            assert [seen[row] for seen, kept in parts for row in kept] == list(range(tokens))
            assert all(kept.start >= size // 8 for _, kept in parts[1:])


def test_the_other_tagging_schemes(saved):
    tags = ["S-A", "B-A", "I-A", "E-A", "I-A", "U-B", "B-B", "L-B", "O", "NOUN", "NOUN"]
    tokenizer, text = jird.Tokenizer.from_file(saved["tag"][0] / "tokenizer.json"), "a b c d e f g h i j k"
    offsets = [(2 * index, 2 * index + 1) for index in range(11)]
    spans = join_spans(text, tokenizer, tokenizer.encode(text), offsets, np.eye(11), tags)
    want = [("a", "A"), ("b c d", "A"), ("e", "A"), ("f", "B"), ("g h", "B"), ("j k", "NOUN")]
    assert [(span.text, span.label) for span in spans] == want


async def test_a_model_does_only_its_own_task(saved):
    classifier, reranker, tagger = [await jird.load(each[0], device="cpu") for each in saved.values()]
    assert [(await jird.estimate(each[0], device="cpu")).task for each in saved.values()] == list(saved)
    for call, cause in (
        (reranker.embed("a"), "made to rerank, and cannot embed text"),
        (classifier.rerank("a", "b"), "cannot rerank. Load a cross-encoder"),
        (tagger.classify("a"), "made to tag words, and cannot classify"),
        (classifier.classify("a", ["x", "y"]), "labels are fixed: a, b, c"),
        (reranker.rerank(["a"], "b"), "query must be a str"),
        (tagger.tag(["a", None]), r"texts\[1\] must be a string"),
        ((await jird.load(saved["rerank"][0], device="cpu", context=4)).rerank("a", "b"), "no room"),
    ):
        with pytest.raises(jird.RequestError, match=cause):
            await call


async def test_a_head_that_the_config_does_not_name_gets_a_notice(tmp_path):
    save_encoder(tmp_path, "roberta")
    edit(tmp_path / "config.json", architectures=None)
    info = (await jird.load(tmp_path, device="cpu")).info
    assert info.task == "embed" and "a head that Jird does not run (classifier." in info.notices[0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"id2label": {"0": "a", "2": "b", "3": "c"}}, "id2label must be a name for each number from 0 to 2"),
        ({"id2label": {"0": "a", "1": "a", "2": "c"}}, "a different name"),
        ({"id2label": {"0": "a", "1": "b"}}, r"classifier.weight has shape \[3, 66\]"),
        ({"architectures": ["BertForQuestionAnswering"]}, "picks an answer from a text .* Qwen/Qwen3"),
    ],
)
async def test_a_wrong_head_is_named(tmp_path, settings, cause):
    save_encoder(tmp_path, "bert")
    edit(tmp_path / "config.json", **settings)
    with pytest.raises(jird.JirdError, match=cause):
        await jird.load(tmp_path, device="cpu")


@full
def test_the_commands(saved):
    def run(task, *arguments, lines=b""):
        command = [sys.executable, "-m", "jird", task, "--device=cpu", saved[task][0], *arguments]
        done = subprocess.run(command, input=lines, capture_output=True, check=True)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()

    rows, said = run("classify", lines="\r\n".join(["a"] * 257 + TEXTS).encode())
    assert_rows(rows[257:], reference_logits(*saved["classify"][1:], TEXTS).softmax(-1))
    assert said.startswith("With line 257 as texts[0]: Only the start of texts[5] was read")
    want = reference_logits(*saved["rerank"][1:], ["who?"] * 4, TEXTS[:4])[:, 0]
    ranked, _ = run("rerank", "who?", *TEXTS[:4])
    assert [each["text"] for each in ranked] == [TEXTS[index] for index in want.argsort(descending=True)]
    text = "the jird digs, and Ada is digging too. a b c d"
    (spans,), _ = run("tag", text)
    assert_spans([[jird.Span(**span) for span in spans]], reference_spans(*saved["tag"][1:], [text]))
