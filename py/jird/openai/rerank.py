"""Reranking. OpenAI has no such route, so this follows Cohere, Jina and vLLM."""

from collections.abc import Mapping

from jird.errors import RequestError
from jird.graph.elementwise import sigmoid
from jird.model import Model
from jird.openai.fields import Json, one_of, read_fields
from jird.text.texts import read_texts


async def create(model: Model, body: Json) -> Json:
    given = read_fields(body, ["query", "documents", "top_n", "return_documents"], {})
    documents = given.get("documents")
    if isinstance(documents, list):
        documents = [each.get("text") if isinstance(each, Mapping) else each for each in documents]
    texts, notices = read_texts(documents, "documents"), list[str]()
    if type(top := given.get("top_n", 0)) is not int or top < 0:
        raise RequestError(f"top_n must be a whole number of 0 or more, not {top!r:.100}.")
    with_documents = one_of(given, "return_documents", True, False)

    logits = await model._rerank(given.get("query"), texts, notices.append)
    scores = sigmoid(logits.rows[:, 0].astype(float)).tolist()
    results = [
        {"index": index, "relevance_score": scores[index]}
        | ({"document": {"text": texts[index]}} if with_documents else {})
        for index in sorted(range(len(texts)), key=lambda index: -scores[index])[: top or None]
    ]
    usage = {"prompt_tokens": logits.tokens, "total_tokens": logits.tokens}
    return {"model": body["model"], "results": results, "usage": usage} | (
        {"notices": notices} if notices else {}
    )
