"""What makes a return visit quick must change no result: cached templates, preloading and lazy tables."""

import asyncio
import json
import random

import pytest
import tokenizers
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

import jird
from jird import host
from jird.text import ChatTemplate, Tokenizer, from_compact, preload, to_compact
from jird.text.template import sandbox
from jird.text.tokenizer.patterns import translate
from jird.text.tokenizer.pretokenizers import read_pre_tokenizer
from real_tokenizers import read_tokenizer
from servers import Server

HELLO = [{"role": "user", "content": "Hello"}]
SOURCE = "{% for message in messages %}<{{ message.content | upper }}>{% endfor %}"


@pytest.fixture
def cache(monkeypatch):
    entries = {}

    async def cache_put(name, data):
        entries[name] = data

    monkeypatch.setattr(host, "cache_put", cache_put)
    monkeypatch.setattr(host, "cache_get", lambda name: asyncio.sleep(0, entries.get(name)))
    return entries


@pytest.fixture
def compiled(monkeypatch):
    """The sources that have been compiled."""
    sources, original = [], sandbox.compile_template
    monkeypatch.setattr(sandbox, "compile_template", lambda text: sources.append(text) or original(text))
    return sources


async def cached_template(source):
    template = ChatTemplate.from_config({}, source)
    await template.compile_cached()
    return template


async def test_a_second_load_compiles_no_template(store, cache, compiled, tiny):
    with Server(tiny[0]) as server:
        models = [await jird.load(server.url, device="cpu") for _ in range(2)]
    first, second = [await model.chat(HELLO, max_tokens=5) for model in models]
    assert (first.token_ids, len(compiled)) == (second.token_ids, 1)


@pytest.mark.parametrize("fault", ["empty", "cut", "flipped", "another template", "another release"])
async def test_a_bad_entry_is_rebuilt(cache, compiled, monkeypatch, fault):
    await cached_template(SOURCE)
    ((name, good),) = cache.items()
    other = sandbox.dump_code("other", sandbox.compile_template("other"))
    faulty = {"empty": b"", "cut": good[:-1], "flipped": good.replace(b"upper", b"lower")}
    cache[name] = (faulty | {"another template": other}).get(fault, good)
    if fault == "another release":
        monkeypatch.setattr(sandbox, "_COMPILER", bytes(32))
    compiled.clear()
    for _ in range(2):
        assert (await cached_template(SOURCE)).render(HELLO) == "<HELLO>"
    assert compiled == [SOURCE]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("{% for %}", "damaged"), ("{{ 'a' * 10**9 }}", "built a value"), ("{{ messages.pop() }}", "sandbox")],
)
async def test_a_cached_template_fails_as_a_fresh_one_does(cache, source, cause):
    for template in [await cached_template(source) for _ in range(2)]:
        with pytest.raises(jird.CheckpointError, match=cause):
            template.render(HELLO)


def test_preloading_compiles_the_patterns_of_real_tokenizers():
    translate.cache_clear()
    preload()
    misses = translate.cache_info().misses
    for name in ("smollm2", "qwen3", "llama3_2"):
        read_pre_tokenizer(json.loads(read_tokenizer(name))["pre_tokenizer"])
    translate(PRETOKENIZE_REGEX, True)
    assert translate.cache_info().misses == misses


@pytest.mark.parametrize("seed", range(5))
def test_ids_that_are_sparse_unordered_and_equal_in_their_low_bits(seed):
    rng, tokens, merges = random.Random(seed), list("abcd"), []
    while len(merges) < 40:
        if "".join(pair := rng.choices(tokens, k=2)) not in tokens:
            merges.append(pair)
            tokens.append("".join(pair))
    ids = rng.sample([high << 16 | low for high in range(8) for low in (0, 1, 2, 3, 4, 65535)], len(tokens))
    model = {"type": "BPE", "vocab": dict(zip(tokens, ids, strict=True)), "merges": [*merges, *merges[:3]]}
    file = json.dumps({"model": model})
    oracle = tokenizers.Tokenizer.from_str(file)
    for ours in Tokenizer.from_json(file, "python"), from_compact(to_compact(file.encode())):
        for _ in range(50):
            text = "".join(rng.choices(tokens, k=5))
            assert ours.encode(text) == oracle.encode(text).ids
        assert ours.decode([*ids, 5, 9]) == oracle.decode([*ids, 5, 9])
