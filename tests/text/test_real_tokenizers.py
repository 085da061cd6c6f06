"""Both back ends against the `tokenizers` package, on the files of real models."""

import json
import random
import time
from functools import partial
from timeit import timeit

import pytest
from measure_unicode import TABLES, every_character, measure

from jird.text import ReplyText
from text_samples import texts

BACKENDS = ["python", "auto"]


def added_tokens(oracle):
    return [token.content for _, token in sorted(oracle.get_added_tokens_decoder().items())]


def random_ids(oracle, seed, count):
    """Lists of any ids, with many single bytes and added tokens, and some past the vocabulary."""
    rng = random.Random(seed)
    size = oracle.get_vocab_size()
    pools = [range(size + 50), range(600), sorted(oracle.get_added_tokens_decoder())]
    return [[rng.choice(rng.choice(pools)) for _ in range(rng.randint(0, 16))] for _ in range(count)]


@pytest.mark.parametrize(
    ("backend", "count"),
    [("python", 1500), ("auto", 100), pytest.param("python", 30_000, marks=pytest.mark.full)],
)
def test_generated_text(real, family, oracle, backend, count):
    tokenizer = real(family, backend)
    for index, text in enumerate(texts(count, count, added_tokens(oracle))):
        special = index % 2 == 0
        ids = oracle.encode(text, add_special_tokens=special).ids
        assert tokenizer.encode(text, add_special_tokens=special) == ids, ascii(text)
        assert tokenizer.decode(ids) == oracle.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_decoding_any_ids(real, family, oracle, backend):
    tokenizer = real(family, backend)
    for ids in random_ids(oracle, 1, 1000):
        for skip in (False, True):
            assert tokenizer.decode(ids, skip_special_tokens=skip) == oracle.decode(ids, skip), ids


@pytest.mark.parametrize("backend", BACKENDS)
def test_token_id(real, family, oracle, backend):
    tokenizer = real(family, backend)
    for token in [*added_tokens(oracle), *map(oracle.id_to_token, range(0, 30_000, 7)), "no such token", ""]:
        assert tokenizer.token_id(token) == oracle.token_to_id(token)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_streamed_continuation_equals_the_whole_decoded(real, family, oracle, backend):
    tokenizer = real(family, backend)
    prompt = tokenizer.encode("Once upon a time", add_special_tokens=True)
    encoded = [tokenizer.encode(text) for text in texts(2, 200, added_tokens(oracle))]
    for ids in encoded + random_ids(oracle, 3, 500):
        reply = ReplyText(tokenizer, prompt, start="text")
        pieces = [piece for token_id in ids for piece in reply.push(token_id)] + reply.finish()
        assert all(kind == "text" and text for kind, text in pieces)
        assert oracle.decode(prompt) + "".join(text for _, text in pieces) == oracle.decode(prompt + ids)


@pytest.mark.parametrize("length", [30_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_long_runs_take_linear_time(real, family, oracle, length):
    tokenizer = real(family)
    for unit in ["a", " ", "7", " \n", "<", "\u0301\u0323"]:
        text = unit * (length // len(unit)) + "x"
        # timeit turns the collector off, whose pause depends on what other tests have left in memory.
        seconds = timeit(partial(tokenizer.encode, text), timer=time.process_time, number=1)
        assert seconds < length * 20e-6, ascii(unit)
        assert tokenizer.encode(text) == oracle.encode(text, add_special_tokens=False).ids, ascii(unit)


@pytest.mark.full
def test_every_code_point(real, family, oracle):
    tokenizer = real(family)
    characters = every_character()
    for start in range(0, len(characters), 256):
        text = "".join(f"a{c}1{c} " for c in characters[start : start + 256])
        assert tokenizer.encode(text) == oracle.encode(text, add_special_tokens=False).ids, ascii(text[:5])


@pytest.mark.full
def test_the_unicode_tables_are_those_of_the_package():
    assert json.loads(TABLES.read_bytes()) == measure()
