"""What encoders need of a tokenizer: vocab.txt, pairs and offsets, against transformers and tokenizers."""

import asyncio
import json
import random

import pytest
import tokenizers
import transformers

import encoder_files as files
import jird
from encoder_files import WORDS, real
from jird.embedding.spans import _words
from jird.text.tokenizer.postprocessors import read_template
from jird.text.tokenizer.tokenizer import backend_of
from jird.text.tokenizer.vocab_txt import read_vocab_txt
from jird.weights.opening import open_checkpoint
from jird.weights.sources import open_source

BACKENDS = ("auto", "python")
PIECES = [
    "the",
    "jird",
    "Ada",
    "digging",
    "CAFÉ",
    "cafe\u0301",
    "東京",
    "🙂",
    "🙂🙂x",
    "ﬁ",
    "İ",
    "½",
    "…",
    "한글",
    "\u1112\u1161",
]
PIECES += [
    *" " * 8,
    "  ",
    "\n",
    "\t",
    "\xa0",
    "\u200b",
    "\0",
    ",",
    ".",
    "'s",
    "-",
    "42",
    "€",
    "[MASK]",
    "<mask>",
    "[SEP]",
    "</s>",
]


def texts(count):
    generator = random.Random(0)
    return ["".join(generator.choices(PIECES, k=generator.randrange(12))) for _ in range(count)]


def tokenizer_json(folder):
    async def read():
        _, checkpoint = await open_checkpoint(open_source(folder), False)
        return await checkpoint.read("tokenizer.json") or await read_vocab_txt(checkpoint)

    return asyncio.run(read())


def write(folder, vocabulary=None, **settings):
    (folder / "config.json").write_text('{"model_type": "bert"}')
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "vocab.txt").write_bytes(
        vocabulary or "\n".join([*WORDS, "\u2028", "<s>", "</s>", ""]).encode()
    )
    return folder


def check(folder, count):
    reference, data = transformers.AutoTokenizer.from_pretrained(folder), tokenizer_json(folder)
    native, ours = (jird.Tokenizer.from_json(data, backend) for backend in BACKENDS)
    for text in texts(count):
        pair = reference([text], ["jird digs"], return_token_type_ids=True)
        places = []
        for tokenizer in (native, ours):
            assert tokenizer.encode(text, True) == reference.encode(text), text
            ids, offsets = backend_of(tokenizer).encode_with_offsets(text)
            filled = read_template(backend_of(tokenizer).post_processor(), 2).fill(
                ids, tokenizer.encode("jird digs")
            )
            assert filled[0] == pair.input_ids[0], text
            assert isinstance(reference, transformers.MPNetTokenizer) or filled[1] == pair.token_type_ids[0]
            places.append(_words(text, tokenizer, ids, offsets))
        assert places[0] == places[1], ascii(text)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": False},
        {"do_lower_case": True, "strip_accents": False, "tokenize_chinese_chars": False},
    ],
)
def test_a_vocab_txt(tmp_path, settings):
    check(write(tmp_path, **settings), 150)


def test_tokens_that_were_added_beside_a_vocab_txt(tmp_path):
    write(tmp_path, unk_token="the", additional_special_tokens=["<mask>"])
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<mask>": len(WORDS) + 4, "42": len(WORDS) + 3}))
    check(tmp_path, 100)


@pytest.mark.full
@pytest.mark.parametrize(
    "name", [files.NER, files.SENTIMENT, files.MPNET, files.ROBERTA, files.XLM_R, files.MODERNBERT]
)
def test_a_real_tokenizer(name):
    check(real(name), 2000)


@pytest.mark.parametrize("kind", ["BertProcessing", "RobertaProcessing"])
def test_the_older_post_processors(tmp_path, kind):
    reference = tokenizers.Tokenizer.from_buffer(tokenizer_json(write(tmp_path)))
    reference.post_processor = getattr(tokenizers.processors, kind)(("[SEP]", 3), ("[CLS]", 2))
    want = reference.encode("the jird", "digs")
    for backend in BACKENDS:
        tokenizer = jird.Tokenizer.from_json(reference.to_str(), backend)
        template = read_template(backend_of(tokenizer).post_processor(), 2)
        assert template.fill(tokenizer.encode("the jird"), tokenizer.encode("digs")) == (
            want.ids,
            want.type_ids,
        )


def test_a_vocab_txt_as_an_editor_saves_it(tmp_path):
    clean = tokenizer_json(write(tmp_path, "\n".join(WORDS).encode()))
    assert tokenizer_json(write(tmp_path, "\r\n".join([*WORDS, ""]).encode("utf-8-sig"))) == clean


@pytest.mark.parametrize(
    ("vocabulary", "settings", "cause"),
    [
        ("[UNK]".encode("utf-16"), {}, "vocab.txt is not UTF-8"),
        (b"a\nb", {}, r"vocab.txt lacks its unk_token, '\[UNK\]'"),
        (None, {"tokenizer_class": "BertJapaneseTokenizer"}, "for a BertJapaneseTokenizer"),
        (None, {"do_lower_case": "no"}, "tokenizer_config.json, do_lower_case must be true or false"),
    ],
)
def test_a_wrong_vocab_txt_is_named(tmp_path, vocabulary, settings, cause):
    with pytest.raises(jird.JirdError, match=cause):
        tokenizer_json(write(tmp_path, vocabulary, **settings))
