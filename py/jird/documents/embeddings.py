"""Passages' embeddings, and the stored form of an index."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jird.documents.files import DataError
from jird.documents.passages import Passage, halves
from jird.io.files import parse_json

if TYPE_CHECKING:
    from jird.model import Model

Vectors = NDArray[np.float32]

FORMAT, VERSION = "jird-index", 1
BYTES_PER_TOKEN = 4
# A model is recognised by its embedding of this text, whatever address, device or precision it has.
PROBE = "A jird digs its burrow in the desert, and stores 12 kinds of seed there."
SAME_MODEL = 0.97  # the least cosine


async def embed_passages(model: "Model", passages: Sequence[Passage]) -> Vectors:
    """Unit vectors [passages, 2, width] of each passage's halves, rounded as they are stored.

    One vector would blur a passage's details. A half too long for the model is the mean of its parts.
    """
    pairs = [halves(passage.text) for passage in passages]
    rows = {text: row for row, text in enumerate(dict.fromkeys(chain(*pairs)))}
    parts, starts = list[str](), list[int]()
    for text in rows:
        count = math.ceil(len(text.encode()) / (BYTES_PER_TOKEN * model.info.context))
        size = math.ceil(len(text) / count)
        starts.append(len(parts))
        parts += (text[start : start + size] for start in range(0, len(text), size))
    vectors = np.add.reduceat(await _embed(model, parts, "document"), starts)
    order = np.array([[rows[text] for text in pair] for pair in pairs])
    return np.asarray(_normalised(vectors).astype(np.float16)[order], np.float32)


async def embed_query(model: "Model", query: str) -> Vectors:
    vector: Vectors = _normalised(await _embed(model, [query], "query"))[0]
    return vector


async def _embed(model: "Model", texts: list[str], prompt_name: str) -> Vectors:
    """Any model may be given, so one that has no such prompt deserves no notice."""
    return await model.embed(texts, prompt_name=prompt_name, on_notice=lambda _: None)


def _normalised(vectors: Any) -> Vectors:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12), np.float32)


@dataclass(frozen=True)
class Fingerprint:
    """Tells embedding models apart."""

    family: str
    vector: Vectors

    @classmethod
    async def of(cls, model: "Model") -> "Fingerprint":
        return cls(model.info.family, await embed_query(model, PROBE))

    def matches(self, other: "Fingerprint") -> bool:
        return self.vector.shape == other.vector.shape and bool(self.vector @ other.vector >= SAME_MODEL)

    def __str__(self) -> str:
        return f"a {self.family} model of {len(self.vector)} dimensions"


@dataclass(frozen=True)
class SavedIndex:
    """JSON, with vectors as little-endian f16 in base64. An index of keywords alone has no model."""

    passages: list[Passage]
    model: Fingerprint | None
    vectors: Vectors  # [passages, 2, width]

    def encode(self) -> bytes:
        model = self.model and {"family": self.model.family, "fingerprint": _pack(self.model.vector)}
        body = {"model": model, "passages": list(map(asdict, self.passages)), "vectors": _pack(self.vectors)}
        return json.dumps({"format": FORMAT, "version": VERSION, **body}, ensure_ascii=False).encode()

    @classmethod
    def decode(cls, data: bytes) -> "SavedIndex":
        try:
            saved = parse_json(data)
            if saved["format"] != FORMAT:
                raise ValueError(f"its format is not {FORMAT}")
            if saved["version"] != VERSION:
                raise DataError(
                    f"The index is of version {saved['version']!r:.20}, and this release reads {VERSION}. "
                    "Update Jird, or index the files again."
                )
            passages, model = [Passage(**each) for each in saved["passages"]], saved["model"]
            if not all(isinstance(passage.text, str) for passage in passages):
                raise ValueError("a passage has no text")
            model = Fingerprint(model["family"], _unpack(model["fingerprint"])) if model else None
            width = len(model.vector) if model else 0
            return cls(passages, model, _unpack(saved["vectors"]).reshape(len(passages), 2, width))
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"This is not a saved index, or it is damaged ({error!s:.100}). Index the files again."
            ) from None


def _pack(vectors: Vectors) -> str:
    return base64.b64encode(vectors.astype("<f2").tobytes()).decode()


def _unpack(text: str) -> Vectors:
    return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32)
