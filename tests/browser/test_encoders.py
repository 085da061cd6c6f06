"""`rerank`, `classify` and `tag` through jird.js, against transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import encoder_files as files
from encoder_files import TAGS, real, reference_logits, reference_spans, save_encoder

full = pytest.mark.full
RERANK = "const scores = await model.rerank(...given); return scores instanceof Float32Array && [...scores]"
TAG = """return (await model.tag(given)).map((spans, index) =>
    spans.map(({ text, label, start, end }) => [text, label, given[index].slice(start, end)]))"""
EMBED = "return (await model.embed(given)).map((vector) => [...vector])"


@pytest.fixture(scope="module")
def lab(open_lab):
    with open_lab("chromium") as lab:
        yield lab


def load(lab, folder, device):
    lab.run(
        "window.model?.close(); window.model = await jird.load(...given)",
        [f"/{folder.name}/", {"device": device}],
    )


@pytest.fixture
def load_real(lab, web_root):
    """Loads a published model on the GPU, and gives what transformers makes of it."""

    def load_it(name, kind=""):
        load(lab, shutil.copytree(real(name), web_root / name.partition("/")[2]), "gpu")
        model = getattr(transformers, f"AutoModel{kind}").from_pretrained(real(name))
        return model, transformers.AutoTokenizer.from_pretrained(real(name))

    yield load_it
    lab.clear()


def spans_of(reference, texts):
    return [
        [[text, label, text] for text, label, *_ in spans] for spans in reference_spans(*reference, texts)
    ]


def test_rerank_and_tag(lab, web_root):
    texts = ["🙂 the jird digs 🙂 and Ada is digging", "東京 a b c"]
    reference = save_encoder(web_root / "reranks", "bert", labels=["score"])
    load(lab, web_root / "reranks", "cpu")
    want = reference_logits(*reference, ["who digs?"] * 2, texts)[:, 0]
    np.testing.assert_allclose(lab.run(RERANK, ["who digs?", texts]), want, atol=1e-4)

    reference = save_encoder(web_root / "tags", "distilbert", "TokenClassification", TAGS)
    load(lab, web_root / "tags", "cpu")
    assert lab.run(TAG, texts) == spans_of(reference, texts) != [[], []]


@full
def test_the_real_reranker(lab, load_real):
    query, texts = "How many people live in Berlin?", ["How to bake bread?", "Berlin has 3.5 million people."]
    want = reference_logits(*load_real(files.RERANKER, "ForSequenceClassification"), [query] * 2, texts)
    np.testing.assert_allclose(lab.run(RERANK, [query, texts]), want[:, 0], atol=2e-2)


@full
def test_the_real_classifier(lab, load_real):
    texts = ["I loved this film!", "A waste of time."]
    want = reference_logits(*load_real(files.SENTIMENT, "ForSequenceClassification"), texts).softmax(-1)
    rows = lab.run("return await model.classify(given)", texts)
    np.testing.assert_allclose([[row["NEGATIVE"], row["POSITIVE"]] for row in rows], want, atol=2e-3)


@full
def test_the_real_tagger(lab, load_real):
    texts, reference = ["🙂 Wolfgang Mozart left Salzburg."], load_real(files.NER, "ForTokenClassification")
    assert lab.run(TAG, texts) == spans_of(reference, texts) != [[]]


@full
def test_the_real_mpnet(lab, load_real):
    load_real(files.MPNET)
    want = SentenceTransformer(str(real(files.MPNET)), device="cpu").encode(
        texts := ["The jird digs.", "Où ?"]
    )
    np.testing.assert_allclose(lab.run(EMBED, texts), want, atol=5e-4)


@full
def test_the_real_roberta(lab, load_real):
    model, tokenizer = load_real(files.ROBERTA)
    with torch.no_grad():
        want = model(**tokenizer(text := "The jird digs at dusk.", return_tensors="pt"))[0].mean(1).numpy()
    np.testing.assert_allclose(lab.run(EMBED, [text]), want, atol=1e-3 * np.abs(want).max())
