"""GGUF as people download it: in parts, and from a repository that has a file for each quantisation."""

import pytest

import jird
import oracles
from gguf_files import split, tiny_gguf
from jird.weights.gguf.choice import choose, model_files
from jird.weights.sources import open_source
from memory_store import cached

SETTINGS = {"num_hidden_layers": 1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ggufs")
    return {
        name: tiny_gguf(folder / f"tiny-{name}.gguf", {"": kind}, **SETTINGS).source
        for name, kind in {"Q4_K_M": "Q4_0", "Q8_0": "Q8_0"}.items()
    }


@pytest.fixture
def repository(files, tmp_path):
    """Like unsloth's: with a config.json, a vision encoder, and the large file in parts in a folder."""
    (folder := tmp_path / "repository").mkdir()
    (folder / "Q8_0").mkdir()
    (folder / "Tiny.q4_k_m.gguf").write_bytes(files["Q4_K_M"].read_bytes())
    split(files["Q8_0"], folder / "Q8_0/Tiny-Q8_0")
    for name in ("mmproj-Q8_0.gguf", "config.json"):
        (folder / name).write_text("{}")
    return folder


def test_parts_give_what_the_whole_file_does(files, tmp_path, logits):
    first, second, third = split(files["Q8_0"], tmp_path / "tiny")
    assert logits(first) == logits(files["Q8_0"])
    with pytest.raises(jird.SourceError, match=r"part 2 of 3.*-00001-of-00003.gguf"):
        logits(second)
    third.write_bytes(second.read_bytes())
    with pytest.raises(jird.CheckpointError, match=r"00003.gguf is not part 3"):
        logits(first)
    third.unlink()
    with pytest.raises(jird.SourceError, match=r"has no tiny-00003-of-00003.gguf.*all its parts"):
        logits(first)


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]])
def test_the_parts_of_llama_gguf_split(files, tmp_path, logits, flags):
    oracles.llama_cpp(
        "llama-gguf-split", "--split-max-tensors", "4", *flags, files["Q8_0"], tmp_path / "tiny"
    )
    assert logits(min(tmp_path.glob("tiny-*.gguf"))) == logits(files["Q8_0"])


@pytest.mark.parametrize("host", ["browser", "native"])
def test_a_repository_gives_the_quantisation_that_is_named(request, host, store, repository, files, logits):
    hub = request.getfixturevalue(f"{host}_hub")
    hub.push("jird/tiny-GGUF", repository)
    sources = {"jird/tiny-GGUF": "Q4_K_M", "hf.co/jird/tiny-GGUF:q8_0": "Q8_0"}
    want = {source: logits(files[name]) for source, name in sources.items()}
    assert {source: logits(source) for source in sources} == want
    assert {"jird/tiny-GGUF", "jird/tiny-GGUF:Q8_0"} <= {model.source for model in cached()}
    hub.requests.clear()
    assert {source: logits(source) for source in sources} == want and hub.requests == []
    with pytest.raises(
        jird.SourceError, match=r"no Q5_K_M file. Choose one of Q8_0, Q4_K_M, as in jird/tiny"
    ):
        logits("jird/tiny-GGUF:Q5_K_M")


def test_a_quantisation_of_a_repository_of_safetensors(browser_hub, logits):
    with pytest.raises(jird.SourceError, match=r"jird/tiny has no GGUF file. Omit :Q4_0"):
        logits("jird/tiny:q4_0")


@pytest.mark.parametrize(
    ("given", "revision"),
    [("a/b:Q4_0", "main"), ("a/b:q4_0", "refs/pr/1"), ("https://hf.co/a/b:latest", "v2")],
)
def test_the_name_of_a_source_opens_the_same_source(given, revision):
    first = open_source(given, revision)
    again = open_source(first.name)
    assert (again.name, again.quantisation) == (first.name, first.quantisation)
    assert again.origin.repository == first.origin.repository


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (["m-f16.gguf", "m-bf16.gguf"], "F16", "m-f16.gguf"),
        (["m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-IQ4_XS.gguf"], "Q4_K", "m-Q4_K.gguf"),
        (["m-Q2_K_XL.gguf", "m-UD-Q2_K_XL.gguf"], "UD-Q2_K_XL", "m-UD-Q2_K_XL.gguf"),
        (["Qwen3-0.6B_Q8_0.gguf", "Qwen3-0.6B_Q4_0.gguf"], "Q8_0", "Qwen3-0.6B_Q8_0.gguf"),
        (["model.gguf", "mmproj.gguf", "../other.gguf"], None, "model.gguf"),
        (["a-Q4_0.gguf", "b-Q4_0.gguf"], "B-Q4_0.GGUF", "b-Q4_0.gguf"),
    ],
)
def test_the_ways_that_files_are_named(names, wanted, chosen):
    assert choose("a/b", model_files(names), wanted) == chosen


def test_two_files_of_one_quantisation_are_not_guessed_between():
    with pytest.raises(jird.SourceError, match=r"several Q4_K_M files.*a/b:a-Q4_K_M.gguf"):
        choose("a/b", ["a-Q4_K_M.gguf", "b-Q4_K_M.gguf"], None)
