"""Settings that the real files leave out, each on a small file, and files and arguments that are wrong."""

import base64
import codecs
import json
import random
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from measure_unicode import charsmap

from jird.errors import CheckpointError, RequestError, SourceError, UnsupportedError
from jird.text import Tokenizer
from jird.text.tokenizer.patterns import translate
from text_samples import texts

both_backends = pytest.mark.parametrize("backend", ["python", "auto"])


@cache
def trained_model():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    corpus = texts(0, 300)
    common = [c for c, _ in Counter("".join(corpus)).most_common(150)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=3000,
        special_tokens=["<unk>"],
        limit_alphabet=150,
        initial_alphabet=common,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    for byte in range(0xF0):  # not all of them, so that some characters stay unknown
        model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    return model


def file(model=None, **parts):
    return json.dumps(
        {"version": "1.0", "added_tokens": [], **parts, "model": trained_model() | (model or {})}
    )


def added(content, *flags, token_id=0):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": token_id, "content": content} | {name: name in flags for name in names}


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def metaspace(scheme, splits=True):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def precompiled(table):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}


def sequence(members, *steps):
    return {"type": "Sequence", members: [{"type": s} if isinstance(s, str) else s for s in steps]}


def assert_agrees(data, extra=()):
    ours, oracle = Tokenizer.from_json(data, "python"), tokenizers.Tokenizer.from_str(data)
    rng = random.Random(0)
    for text in texts(1, 300, extra):
        ids = oracle.encode(text).ids
        assert ours.encode(text, add_special_tokens=True) == ids, ascii(text)
        ids += rng.choices(range(oracle.get_vocab_size()), k=3)
        assert ours.decode(ids) == oracle.decode(ids, skip_special_tokens=False)
        assert ours.decode(ids, skip_special_tokens=True) == oracle.decode(ids)


@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("byte_fallback", [False, True])
@pytest.mark.parametrize("unk_token", [None, "<unk>"])
def test_unknown_characters(fuse_unk, byte_fallback, unk_token):
    assert_agrees(file({"fuse_unk": fuse_unk, "byte_fallback": byte_fallback, "unk_token": unk_token}))


@pytest.mark.parametrize(
    "normalizer",
    [
        *({"type": kind} for kind in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]),
        {"type": "Replace", "pattern": {"Regex": r" {2,}|\d"}, "content": r"\1"},
        *({"type": "Strip", "strip_left": left, "strip_right": not left} for left in [False, True]),
        pytest.param(
            precompiled(charsmap({"e\u0301": "é", "a": "", "\r": "r", "\t": " ", "ﬁ": "fi", "\u0323": "."})),
            id="Precompiled",
        ),
        sequence("normalizers", "NFKC", sequence("normalizers", {"type": "Prepend", "prepend": "▁"})),
        *(
            {"type": "BertNormalizer", "clean_text": on, "handle_chinese_chars": not on}
            | {"strip_accents": accents, "lowercase": lowercase}
            for on, accents, lowercase in [(True, None, False), (False, True, False), (True, False, True)]
        ),
    ],
    ids=str,
)
def test_normalizers(normalizer):
    assert_agrees(file({"byte_fallback": True}, normalizer=normalizer))


QWEN3_5 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        *(
            split(r"[\s.]|e", behavior, invert)
            for behavior in ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
            for invert in [False, True]
        ),
        split(QWEN3_5),
        split(r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}|\s++$|\s"),
        split(r"[\p{Lu}\p{Lt}]*\p{Ll}+|^\P{L}|\D\z|(?<=e).|[\p{P}\p{S}||]+|[一-龥\u3040-\u309f]+", "Removed"),
        split(r"(?=e)|\d*"),
        *(metaspace(scheme, splits) for scheme in ["always", "first", "never"] for splits in [False, True]),
        {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True},
        sequence("pretokenizers", split(r"\s", "Removed"), metaspace("always")),
        {"type": "WhitespaceSplit"},
        sequence("pretokenizers", metaspace("first"), {"type": "Digits", "individual_digits": False}),
        {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True},
    ],
    ids=str,
)
def test_pre_tokenizers(pre_tokenizer):
    assert_agrees(file(pre_tokenizer=pre_tokenizer, added_tokens=[added("<s>", "special")]), ["<s>"])


@pytest.mark.parametrize("category", ["L", "Lo", "M", "N", "P", "S", "C", "Cn", "Co", "Zl"])
def test_a_pattern_without_the_astral_planes_matches_alike_below_them(category):
    text, source = "".join(map(chr, range(0x10000))), rf"\p{{{category}}}+"
    assert translate(source, False).findall(text) == translate(source, True).findall(text) != []


STRIP = {"type": "Strip", "content": " ", "start": 2, "stop": 0}


@pytest.mark.parametrize(
    "decoder",
    [
        metaspace("always"),
        metaspace("never"),
        STRIP,
        sequence("decoders"),
        sequence("decoders", "ByteFallback", metaspace("first")),
        sequence("decoders", "ByteFallback", "Fuse", STRIP),
        {"type": "WordPiece", "prefix": "#", "cleanup": False},
        {"type": "WordPiece", "prefix": "##", "cleanup": True},
    ],
    ids=str,
)
def test_decoders(decoder):
    assert_agrees(file({"byte_fallback": True}, decoder=decoder))


def test_bert_post_processor():
    assert_agrees(file(post_processor={"type": "BertProcessing", "cls": ["a", 5], "sep": ["b", 6]}))


def unigram(vocab, **settings):
    return json.dumps({"model": {"type": "Unigram", "unk_id": 0, "vocab": vocab} | settings})


def test_unigram_breaks_ties_alike():
    rng = random.Random(0)
    tokens = [token for token in trained_model()["vocab"] if token == "<unk>" or rng.random() < 0.9]
    assert_agrees(unigram([[token, -rng.randint(1, 3)] for token in tokens]), ["<unk>"])


def test_damaged_sentencepiece_files():
    cases = [unigram(vocab) for vocab in ([], {"a": 0}, [["a"]], [["a", "0"]], [["a", 10**400]])]
    cases += [file(normalizer=precompiled(charsmap({"a": "b"})[:size])) for size in (0, 7, 1000, -1)]
    for data in cases:
        with pytest.raises(CheckpointError, match=r"tokenizer\.json is damaged"):
            Tokenizer.from_json(data, "python").encode("a")


@pytest.mark.parametrize("normalized", ["", "normalized"])
def test_added_tokens(normalized):
    tokens = [
        added("<l>", "lstrip", normalized),
        added("<r>", "rstrip", "special"),
        added("<Both>", "lstrip", "rstrip", "special", normalized),
        added("Word", "single_word", normalized),
        added("<r>>", normalized),
        added("\n\n"),
        added("hello", "normalized"),
        added("]", "single_word", "lstrip"),
    ]
    normalizer = sequence(
        "normalizers", "Lowercase", {"type": "Replace", "pattern": {"String": "?"}, "content": " "}
    )
    data = file(added_tokens=tokens, normalizer=normalizer, pre_tokenizer=metaspace("first"))
    contents = [token["content"] for token in tokens]
    assert_agrees(data, contents + [f" {content}\t " for content in contents])


@pytest.mark.parametrize(
    ("parts", "name"),
    [
        ({"model": {"type": "WordLevel"}}, "WordLevel model"),
        ({"model": {"dropout": 0.1}}, "dropout"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"novelty": 1}}, "novelty"),
        ({"normalizer": sequence("normalizers", "NFC", "Nmt")}, "Nmt normalizer"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts pre-tokenizer"),
        ({"pre_tokenizer": split("a", "Sideways")}, "Sideways"),
        ({"post_processor": {"type": "Reversing"}}, "Reversing post-processor"),
        ({"decoder": {"type": "CTC"}}, "CTC decoder"),
        ({"decoder": sequence("decoders", "Fuse", metaspace("first"))}, "Metaspace decoder after"),
        ({"pre_tokenizer": sequence("pretokenizers", split("a"), metaspace("first"))}, "after another"),
        ({"version": "2.0"}, "2.0"),
        *(
            ({"pre_tokenizer": split(pattern)}, "the pattern")
            for pattern in [
                r"\p{Han}",
                r"\w",
                r"\b",
                "[a&&b]",
                "[[:alpha:]]",
                "a{1,2}+",
                "(?m:.)",
                "(?i:ss)",
                "(",
            ]
        ),
    ],
    ids=str,
)
def test_the_unknown_is_refused_by_name(parts, name):
    with pytest.raises(UnsupportedError, match=name):
        Tokenizer.from_json(file(**parts), "python")


@both_backends
def test_what_neither_back_end_knows_is_named(backend):
    with pytest.raises(UnsupportedError, match="Novel normalizer"):
        Tokenizer.from_json(file(normalizer={"type": "Novel"}), backend)


@both_backends
def test_damaged_files(backend):
    whole = file()
    cases = [b"", b"<!doctype html>", b"\xff\xfe{\x00", "[]", "{}", "[" * 100_000, whole[:-9], whole[:3000]]
    cases += [file({"merges": [["no", "such"]]}), file({"merges": ["a b c"]}), file({"vocab": {"a": "1"}})]
    cases += [file(added_tokens=[7]), file(normalizer="NFC"), file(decoder={"type": "WordPiece"})]
    for data in cases:
        with pytest.raises(CheckpointError, match=r"tokenizer\.json is damaged"):
            Tokenizer.from_json(data, backend)


@both_backends
@pytest.mark.parametrize("layout", [{"indent": 2}, {"separators": (",", ":"), "sort_keys": True}])
def test_any_layout_and_a_byte_order_mark(tmp_path, backend, layout):
    assert len(trained_model()["merges"]) > 2048  # more than one batch
    path = tmp_path / "tokenizer.json"
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(json.loads(file()), ensure_ascii=False, **layout).encode())
    text = "".join(texts(0, 100))
    expected = tokenizers.Tokenizer.from_str(file()).encode(text).ids
    assert Tokenizer.from_file(path, backend).encode(text) == expected
    assert Tokenizer.from_json(path.read_bytes().decode(), backend).encode(text) == expected


@both_backends
def test_wrong_arguments(tmp_path, backend):
    tokenizer = Tokenizer.from_json(file(), backend)
    for call, argument, message in [
        (tokenizer.encode, b"bytes", "must be a str"),
        (tokenizer.encode, ["a", "b"], "must be a str"),
        (tokenizer.encode, "ab\ud83d", r"U\+D83D, at index 2"),
        (tokenizer.token_id, None, "must be a str"),
        (tokenizer.decode, 5, "integers"),
        (tokenizer.decode, [1.0], "integers"),
        (Tokenizer.from_json, {}, "must be a str"),
        (Tokenizer.from_file, None, "path"),
    ]:
        with pytest.raises(RequestError, match=message):
            call(argument)
    with pytest.raises(RequestError, match="backend"):
        Tokenizer.from_json(file(), "rust")
    for path in [tmp_path, tmp_path / "absent.json"]:
        with pytest.raises(SourceError, match=path.name):
            Tokenizer.from_file(path, backend)


@both_backends
def test_ids_without_a_token_decode_to_nothing(backend):
    tokenizer = Tokenizer.from_json(file(), backend)
    assert tokenizer.decode(np.array([-1, 10**6, tokenizer.token_id("e"), 2**40])) == "e"


def test_the_reader_needs_no_package_that_pyodide_lacks():
    script = (
        "import sys; sys.modules.update(tokenizers=None, regex=None); sys.path[:0] = sys.argv[1:]\n"
        "from jird import Tokenizer; print(Tokenizer.from_json(sys.stdin.read()).encode('hello é'))"
    )
    data = file(normalizer={"type": "NFD"}, pre_tokenizer=split(QWEN3_5))
    command = [sys.executable, "-I", "-X", "utf8", "-c", script, Path(__file__).parents[2] / "py"]
    output = subprocess.run(command, input=data.encode(), capture_output=True, check=True).stdout
    assert json.loads(output) == tokenizers.Tokenizer.from_str(data).encode("hello é").ids
