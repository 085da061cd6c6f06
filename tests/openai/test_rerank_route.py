"""/v1/rerank, in the form of Cohere's and Jina's."""

import openai
import pytest

from api_server import serving_api
from encoder_files import reference_logits, save_encoder

TEXTS = ["the jird digs", "Ada", "a b c d", "digging " * 200]


def test_documents_come_back_best_first(tmp_path):
    reference = save_encoder(tmp_path / "ranker", "bert", labels=["score"])
    want = reference_logits(*reference, ["who?"] * 4, TEXTS)[:, 0].sigmoid()
    with serving_api(tmp_path / "ranker") as served:

        def post(**body):
            return served.client.post(
                "rerank", cast_to=object, body={"model": "ranker", "query": "who?"} | body
            )

        answer = post(documents=[*TEXTS[:3], {"text": TEXTS[3]}], top_n=3)
        assert answer["results"] == [
            {
                "index": i,
                "relevance_score": pytest.approx(float(want[i]), abs=1e-5),
                "document": {"text": TEXTS[i]},
            }
            for i in want.argsort(descending=True)[:3].tolist()
        ]
        assert "texts[3]" in answer["notices"][0]
        assert post(documents=["a"], return_documents=False)["results"][0].keys() == {
            "index",
            "relevance_score",
        }
        for wrong, cause in ({"documents": [1]}, "documents"), ({"documents": ["a"], "top_n": -1}, "top_n"):
            with pytest.raises(openai.BadRequestError, match=cause):
                post(**wrong)
