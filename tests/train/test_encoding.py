"""Long texts and long chats: the tokens that one call would give, in linear time and memory."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from jird import RequestError, train
from jird.text import ChatTemplate, Tokenizer
from jird.text.processor import TextProcessor
from jird.text.tokenizer.learn import learn_tokenizer
from jird.train import encoding, scratch
from jird.train.encoding import encode_chat, encode_text
from shared_files import shared
from training_cases import TINY, chat

BOOK = (Path(__file__).parents[2] / "web/page/static/extras/samples/moby-dick.txt").read_text("utf-8")
WORDS = [*BOOK[:900].split(), "  ", "\n\n", "物語" * 40, "😀", "1234567", "<s>"]
CHARACTERS = Tokenizer.from_json(learn_tokenizer([], "char", 300, scratch.SPECIAL))
REWRITING = (
    "{% for m in messages %}{{ '~' if loop.last and m.role == 'assistant' }}{{ m.content }}|{% endfor %}"
)
NUMBERING = "{% for m in messages %}{{ loop.index }}. {{ m.content }}\n{% endfor %}"
PEAK = """
import asyncio, resource, sys
from jird import RequestError, train
def peak(file):
    options = {"size": "tiny", "tokenizer": sys.argv[3], "device": "cpu"}
    asyncio.run(train.start(file, out=file + ".run", **options)).close()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(-peak(sys.argv[1]) + peak(sys.argv[2]))
"""


def processor(source):
    return TextProcessor(CHARACTERS, ChatTemplate.from_config({}, source), frozenset({0, 2}), {})


def decoded(rows):
    return [(CHARACTERS.decode(~row[row < 0]), CHARACTERS.decode(row[row >= 0])) for row in rows]


def long_chat(turns):
    return chat(*(f"Turn {turn}." for turn in range(turns)))


@pytest.mark.parametrize("kind", ["bytes", "metaspace", "prepend"])
def test_a_text_in_pieces_has_the_tokens_of_the_whole(kind, monkeypatch):
    monkeypatch.setattr(encoding, "PIECE", 700)
    text = " ".join(random.Random(1).choices(WORDS, k=3000))
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    if kind == "prepend":  # as Llama 2, which has no pre-tokenizer
        theirs.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        theirs.pre_tokenizer = pre_tokenizers.ByteLevel() if kind == "bytes" else pre_tokenizers.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=250, special_tokens=["<s>", "</s>"], max_token_length=8
    )
    theirs.train_from_iterator([text], trainer)
    theirs.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 0), ("</s>", 1)])
    ours = TextProcessor(Tokenizer.from_json(theirs.to_str()), None, frozenset({7}), {})
    sizes, pieces = zip(*encode_text(text, ours), strict=True)
    assert sum(sizes) == len(text) > 20 * max(sizes)
    assert [token for piece in pieces for token in piece] == [*theirs.encode(text).ids, 7]


async def test_encoding_reports_its_progress(tmp_path):
    reports = []
    (await train.start([{"text": BOOK[:120_000]}], out=tmp_path, **TINY, on_progress=reports.append)).close()
    done = [each.loaded / each.total for each in reports if each.phase == "data" and each.total]
    assert done == sorted(done) and done[0] < done[-1] == 1


@pytest.mark.full
@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_a_long_text_takes_under_20_bytes_for_each_of_its_own(tmp_path, kind):
    (short := tmp_path / "short.txt").write_text(BOOK[:5000], "utf-8")
    (long := tmp_path / "long.txt").write_text(
        BOOK * 22 + "😀\n", "utf-8"
    )  # which makes each character 4 bytes
    grown = int(subprocess.check_output([sys.executable, "-c", PEAK, short, long, kind]))
    assert grown < 20 * long.stat().st_size


@pytest.mark.parametrize("source", [scratch.CHAT_TEMPLATE, REWRITING])
def test_a_chat_is_rendered_in_linear_time(source, monkeypatch):
    rendered, render = [], ChatTemplate.render
    monkeypatch.setattr(
        ChatTemplate,
        "render",
        lambda self, turns, **given: rendered.append(len(turns)) or render(self, turns, **given),
    )
    counts = []
    for turns in (100, 200):
        rendered.clear()
        tokens = sum(map(len, encode_chat(long_chat(turns), processor(source), 40)))
        counts.append([sum(rendered), tokens])
    assert (np.divide(*counts[::-1]) < 2.3).all()


@pytest.mark.parametrize("source", [scratch.CHAT_TEMPLATE, NUMBERING])
def test_a_long_chat_is_the_templates_own_text(source):
    (row,) = encode_chat(messages := long_chat(40), text_processor := processor(source), 40)
    whole = text_processor.template.render(messages, add_generation_prompt=False)
    assert CHARACTERS.decode(np.maximum(row, ~row)) == whole
    assert "Turn 39." in (learned := decoded([row])[0][1]) and "Turn 38." not in learned


def test_a_rewritten_reply_keeps_the_turns_that_the_context_can_reach():
    rows = decoded(encode_chat(long_chat(40), processor(REWRITING), 40))
    for turn, (prompt, reply) in zip(range(1, 40, 2), rows, strict=True):
        whole = "".join(f"Turn {each}.|" for each in range(turn))
        assert (prompt[-40:], reply) == (whole[-40:], f"~Turn {turn}.|")
    assert prompt == whole


@pytest.mark.full
def test_real_templates_give_what_they_give_for_the_whole_chat(monkeypatch):
    messages, compared = [{"role": "system", "content": "Hi."}, *long_chat(22)], 0
    for file in sorted(shared("models/templates").glob("*.jinja")):
        monkeypatch.undo()
        try:
            quick = decoded(encode_chat(messages, processor(file.read_text("utf-8"))))
        except RequestError:  # such as one that takes no system message
            continue
        monkeypatch.setattr(encoding, "RECENT_REPLIES", 100)
        assert quick == decoded(encode_chat(messages, processor(file.read_text("utf-8")))), file.name
        compared += 1
    assert compared > 5


def test_a_call_is_written_out_for_a_template_that_would_drop_it():
    call = {"name": "add", "arguments": {"a": 1}}
    messages = [*chat("Add."), {"role": "assistant", "content": "", "tool_calls": [{"function": call}]}]
    ((_, reply),) = decoded(encode_chat(messages, processor(scratch.CHAT_TEMPLATE)))
    assert reply == json.dumps(call) + "<|im_end|>"
