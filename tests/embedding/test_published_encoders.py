"""Published encoders on their real weights, against transformers."""

from contextlib import closing
from dataclasses import astuple

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import encoder_files as files
import jird
from encoder_files import real, reference_logits, reference_spans
from jird.embedding.embedder import EmbeddingNetwork
from jird.layers.packed import EncodedText

pytestmark = pytest.mark.full
devices = pytest.mark.parametrize("device", ["cpu", "gpu"])
TEXTS = ["The jird digs at dusk.", "Où est le CAFÉ ? 東京 🙂", ""]
LONG = "Call me Ishmael. Some years ago, never mind how long precisely, I thought I would sail about. " * 7


def reference(name, kind):
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(real(name))
    return model, transformers.AutoTokenizer.from_pretrained(real(name))


@devices
async def test_the_reranker(device):
    query = "How many people live in Berlin?"
    texts = ["How to bake bread?", "Berlin has 3.5 million inhabitants.", "Berlin is known for its museums."]
    with closing(await jird.load(files.RERANKER, device=device)) as model:
        scores = await model.rerank(query, texts)
    want = reference_logits(*reference(files.RERANKER, "ForSequenceClassification"), [query] * 3, texts)
    np.testing.assert_allclose(scores, want[:, 0], atol=1e-4 if device == "cpu" else 2e-2)
    assert scores.argsort().tolist() == [0, 2, 1]


@devices
async def test_the_sentiment_classifier(device):
    texts = ["I loved this film!", "A waste of time.", "It is a film, I suppose."]
    with closing(await jird.load(files.SENTIMENT, device=device)) as model:
        rows = await model.classify(texts)
    want = reference_logits(*reference(files.SENTIMENT, "ForSequenceClassification"), texts).softmax(-1)
    got = [[row["NEGATIVE"], row["POSITIVE"]] for row in rows]
    np.testing.assert_allclose(got, want, atol=1e-5 if device == "cpu" else 2e-3)


@devices
async def test_the_tagger_that_has_only_a_vocab_txt(device):
    texts = ["🙂 Wolfgang Amadeus Mozart left Salzburg for the Süddeutsche Zeitung.", "No name."]
    with closing(await jird.load(files.NER, device=device)) as model:
        got = await model.tag(texts)
    want = reference_spans(*reference(files.NER, "ForTokenClassification"), texts)
    assert [astuple(span) for span in got[0]] == [(*s[:4], pytest.approx(s[4], abs=1e-3)) for s in want[0]]
    assert [span.text for span in got[0]] == ["Wolfgang Amadeus Mozart", "Salzburg", "Süddeutsche Zeitung"]
    assert got[1] == want[1] == []


@devices
async def test_mpnet(device):
    texts = TEXTS + [LONG] * (device == "cpu")
    with closing(await jird.load(files.MPNET, device=device)) as model:
        got = await model.embed(texts)
    want = SentenceTransformer(str(real(files.MPNET)), device="cpu").encode(texts)
    np.testing.assert_allclose(got, want, atol=2e-6 if device == "cpu" else 5e-4)


@pytest.mark.parametrize("name", [files.ROBERTA, files.XLM_R, files.MODERNBERT])
async def test_the_hidden_state_of_each_token(name, monkeypatch):
    monkeypatch.setattr(EmbeddingNetwork, "__call__", lambda self, s: self.body.last_hidden_state(s.ids, s))
    (body, tokenizer), texts = reference(name, ""), [*TEXTS, LONG]
    with closing(await jird.load(name, device="cpu")) as model, torch.no_grad():
        assert "a head that Jird does not run" in model.info.notices[0]
        got = await model._runner.encode(EncodedText(model.tokenizer.encode(text, True)) for text in texts)
        want = torch.cat([body(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts]).numpy()
    np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


async def test_e5_is_told_to_spell_its_prompt():
    name = "intfloat/e5-small-v2"
    with closing(await jird.load(name, device="cpu")) as model:
        with pytest.warns(UserWarning, match='no prompts.*"query: "'):
            await model.embed("a", prompt_name="query")
        got = await model.embed(TEXTS, prompt="query: ")
    np.testing.assert_allclose(
        got, SentenceTransformer(str(real(name))).encode(TEXTS, prompt="query: "), atol=2e-6
    )
