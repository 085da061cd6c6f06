"""`classify` on a language model, against the log-probabilities that transformers gives each whole label."""

from contextlib import closing

import pytest
import torch
import transformers

import jird
from checkpoints import save_tiny
from jird.generation.classify import ANSWER, QUESTION

TEXTS = ["The senate passed the tax bill.", "Our striker scored twice in the final."]
LABELS = ["sports", "science", "s p", "politics", *(f"topic {number}" for number in range(7))]


def expected(folder, reference, text, labels):
    tokenizer, scores = transformers.AutoTokenizer.from_pretrained(folder), []
    for label in labels:
        question = {"role": "user", "content": QUESTION.format(labels=", ".join(labels), text=text)}
        messages = [question, {"role": "assistant", "content": ANSWER + label}]
        ids = tokenizer.apply_chat_template(messages, continue_final_message=True, return_tensors="pt")[
            "input_ids"
        ]
        with torch.no_grad():
            logprobs = reference(ids).logits[0, :-1].double().log_softmax(-1)
        scores.append(logprobs.gather(1, ids[0, 1:, None]).sum())
    return dict(zip(labels, torch.stack(scores).softmax(0).tolist(), strict=True))


@pytest.mark.parametrize(
    ("family", "device"),
    [("llama", "cpu"), ("qwen3_5_text", "cpu"), pytest.param("llama", "gpu", marks=pytest.mark.full)],
)
async def test_each_whole_label_is_scored(tmp_path, family, device):
    reference = save_tiny(tmp_path, family)
    with closing(await jird.load(tmp_path, dtype="f32", device=device)) as model:
        for text, row in zip(TEXTS, await model.classify(TEXTS, LABELS), strict=True):
            assert row == pytest.approx(expected(tmp_path, reference, text, LABELS), rel=2e-3, abs=0)
            assert list(row.values()) == sorted(row.values(), reverse=True)
        assert not model._decoder.cache.running
        assert not any(each.transient for each in model._decoder.cache.idle)


async def test_a_label_that_begins_another_does_not_take_its_probability(tiny):
    (row,) = await (await jird.load(tiny[0], device="cpu")).classify("Goal!", ["a", "ab", "c"])
    a, ab, c = expected(*tiny, "Goal!", ["a", "ab", "c"]).values()
    assert row == pytest.approx({"a": (a - ab) / (a + c), "ab": ab / (a + c), "c": c / (a + c)}, rel=2e-3)


@pytest.mark.parametrize(
    ("texts", "labels", "cause"),
    [
        ("a", None, "labels"),
        ("a", "yes, no", "labels"),
        ("a", ["yes"], "from 2 to 256 labels"),
        ("a", ["yes", "yes"], r"labels\[1\] is a repeat"),
        (["a", 1], ["yes", "no"], r"texts\[1\]"),
        (["a", "b" * 10**6], ["yes", "no"], r"texts\[1\] is too long"),
    ],
    ids=range(6),
)
async def test_wrong_input_is_named(tiny, texts, labels, cause):
    with pytest.raises(jird.JirdError, match=cause):
        await (await jird.load(tiny[0], device="cpu")).classify(texts, labels)


@pytest.mark.full
async def test_smollm2_knows_politics_from_sports(smollm2):
    labels = ["sports", "politics", "cooking"]
    reference = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    rows = await (await jird.load(smollm2, device="cpu")).classify(TEXTS, labels)
    assert rows == [pytest.approx(expected(smollm2, reference, text, labels), abs=1e-3) for text in TEXTS]
    assert [next(iter(row)) for row in rows] == ["politics", "sports"]
