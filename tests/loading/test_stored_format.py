"""What a release has stored must open in every later one, with no request.

stored-v1.zip is a cache as OPFS holds it. Never write it again: a change that fails here would make every
user download every model once more. For a new format, keep reading this one, and add another archive.
"""

import asyncio
import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from memory_store import cached

import jird
from jird.host.storage import DIGEST_BYTES
from jird.tasks.survey import Wishes, survey
from jird.weights.sources import open_source


@pytest.fixture
def expected(store):
    with zipfile.ZipFile(Path(__file__).with_name("stored-v1.zip")) as archive:
        for name in archive.namelist():
            if name.startswith("jird-models-v1/"):
                data = archive.read(name)
                store.data[tuple(name.split("/")[1:])] = data[:DIGEST_BYTES], data[DIGEST_BYTES:]
        return json.loads(archive.read("expected.json"))


def test_its_models_are_listed(expected):
    assert [vars(model) for model in cached()] == expected["listed"]


@pytest.mark.parametrize("dtype", ["f32", "f16", "q8", "q4"])
def test_its_models_load(expected, browser_hub, dtype):
    async def run():
        model = await jird.load("jird/stored", dtype, device="cpu")
        ids = model.tokenizer.encode(expected["text"])
        return ids, (await model.logits(ids))[-1]

    ids, logits = asyncio.run(run())
    assert (ids, browser_hub.requests) == (expected["ids"], [])
    np.testing.assert_allclose(logits, expected["logits"][dtype], atol=1e-3)


@pytest.mark.parametrize(("dtype", "digest"), [("q8", "ba0f89a9c8953ae9"), ("q4", "a1d05b152227b445")])
def test_a_real_model_is_cut_into_the_same_pieces(smollm2, dtype, digest):
    """No tensor in the archive is large enough to be cut."""
    found, _ = asyncio.run(survey(open_source(smollm2), Wishes(dtype, "auto", None, "cpu"), False, False))
    assert hashlib.sha256(" ".join(piece.key for piece in found.plan).encode()).hexdigest()[:16] == digest
