"""Embeddings."""

import base64
from typing import Any

from jird.errors import UnsupportedError
from jird.model import Model
from jird.openai.fields import holds_token_ids, one_of, read_fields


async def create(model: Model, body: dict[str, Any]) -> dict[str, Any]:
    given = read_fields(body, ["input", "dimensions", "encoding_format", "prompt_name", "normalize"], {})
    if holds_token_ids(given.get("input")):
        raise UnsupportedError(
            "input must be text, since token ids would be those of another tokenizer. "
            "In LangChain, set check_embedding_ctx_length=False."
        )
    packed = one_of(given, "encoding_format", "float", "base64") == "base64"
    options, notices = (
        {key: given.get(key) for key in ("prompt_name", "dimensions", "normalize")},
        list[str](),
    )
    embedded = await model._embed(given.get("input"), **options, on_notice=notices.append)
    rows = [base64.b64encode(row.tobytes()).decode() if packed else row.tolist() for row in embedded.vectors]
    return {
        "object": "list",
        "model": body["model"],
        "data": [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)],
        "usage": {"prompt_tokens": embedded.tokens, "total_tokens": embedded.tokens},
        **({"notices": notices} if notices else {}),
    }
