"""Every public call refuses an unknown option in the same words."""

import inspect
from contextlib import closing

import pytest

import jird
from jird import documents


async def test_an_unknown_option_is_refused_with_the_list(tiny):
    index = await documents.open_index()
    with closing(await jird.load(tiny[0], device="cpu")) as model:
        for call, listed in (
            (model.embed, "The options are prompt_name, prompt, dimensions, normalize, on_notice.$"),
            (model.classify, "labels, on_notice"),
            (model.rerank, "on_notice"),
            (model.tag, "takes none"),
            (model.transcribe, "sample_rate, language, on_segment, timestamps"),
            (model.complete, "max_tokens, temperature"),
            (model.inspect, "top, start"),
            (model.lens, "top"),
            (model.attach, "name"),
            (model.logits, "takes none"),
            (model.tokenizer.encode, "add_special_tokens"),
            (model.tokenizer.decode, "skip_special_tokens"),
            (jird.load, "dtype, context"),
            (jird.estimate, "dtype, context"),
            (documents.read, "name, on_progress"),
            (index.search, "top"),
        ):
            with pytest.raises(jird.RequestError, match=f"There is no option colour. .*{listed}"):
                await call("a", colour=1)
        assert (await model.logits(token_ids=[1, 2])).shape[0] == 2
    assert inspect.iscoroutinefunction(jird.load) and "dtype" in inspect.signature(jird.load).parameters
