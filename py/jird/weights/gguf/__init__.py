"""A GGUF file, or the parts of one, presented as the folder that transformers would have saved."""

import json
from typing import Any, Self

import numpy as np

from jird.errors import CheckpointError
from jird.io.files import Folder
from jird.weights.config import Config
from jird.weights.gguf.architectures import ROPE_TENSORS
from jird.weights.gguf.blocks import QUANTISED
from jird.weights.gguf.model import read_config, rename
from jird.weights.gguf.parts import read_parts
from jird.weights.gguf.vocabulary import GgufVocabulary
from jird.weights.tensors import FLOATS, TensorInfo, read_whole

MAX_FREQUENCIES = 1024
SUMMARY = "summary-1"  # It is cached: raise the number when a header should give another summary.


class Gguf:
    """A header is mostly vocabulary, which a warm start does not need. It reads a summary of the rest."""

    config: dict[str, Any]
    tensors: dict[str, TensorInfo]
    _files: dict[str, Any]

    def __init__(self, folder: Folder, file: str) -> None:
        self._folder, self._file = folder, file
        self._vocabulary: GgufVocabulary | None = None

    @classmethod
    async def open(cls, folder: Folder, file: str) -> Self:
        self = cls(folder, file)
        summary = json.loads(await folder.memoise(f"{file}:{SUMMARY}", self._summarise))
        tensors = {
            name: TensorInfo(
                part[0] if part else file, dtype, tuple(shape), start, stop, QUANTISED.get(dtype)
            )
            for name, (dtype, shape, start, stop, *part) in summary["tensors"].items()
        }
        self.config, self._files = summary["config"], summary["files"]
        self.tensors = rename(tensors, self.config)
        return self

    async def tokenizer(self) -> dict[str, Any]:
        """The contents of tokenizer.json."""
        if self._vocabulary is None:
            await self._summarise()
        assert self._vocabulary
        return self._vocabulary.tokenizer()

    async def read(self, name: str) -> bytes | None:
        found = await self.tokenizer() if name == "tokenizer.json" else self._files.get(name)
        return None if found is None else _encode(found)

    async def _summarise(self) -> bytes:
        header = await read_parts(self._folder, self._file)
        metadata = Config(header.metadata, file=self._file)
        ropes = (name for name in ROPE_TENSORS if name in header.tensors)
        divisors = {name: await _divisors(self._folder, name, header.tensors[name]) for name in ropes}
        config = read_config(metadata, header.tensors, divisors)
        self._vocabulary = GgufVocabulary(metadata)
        files = {
            "tokenizer_config.json": self._vocabulary.tokenizer_config(),
            "generation_config.json": self._vocabulary.generation_config(),
        }
        tensors = {
            name: (t.dtype, t.shape, t.start, t.stop, *{t.file} - {self._file})
            for name, t in header.tensors.items()
        }
        return _encode({"config": config, "tensors": tensors, "files": files})


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


async def _divisors(folder: Folder, name: str, tensor: TensorInfo) -> list[float]:
    """A scaling of RoPE's frequencies, which a file has as a tensor."""
    if tensor.dtype not in FLOATS or len(tensor.shape) > 1 or tensor.shape[0] > MAX_FREQUENCIES:
        raise CheckpointError(f"In {tensor.file}, {name} is not a short vector of floats.")
    return list(
        FLOATS[tensor.dtype].widen(np.frombuffer(await read_whole(folder, tensor), np.uint8)).tolist()
    )
