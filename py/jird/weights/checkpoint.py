"""A checkpoint's settings and tensors: a Hugging Face folder of safetensors files, or one GGUF file."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jird.errors import CheckpointError, SourceError, UnsupportedError
from jird.io.files import Folder, to_bytes
from jird.weights.adapter import LoraAdapter
from jird.weights.config import Config, parse_object, read_json
from jird.weights.experts import stack_experts
from jird.weights.gguf import Gguf
from jird.weights.gptq import Gptq
from jird.weights.mlx import Mlx
from jird.weights.safetensors import read_header
from jird.weights.tensors import TensorInfo

INDEX = "model.safetensors.index.json"
MAX_SHARDS = 512
SHARD_NAME = re.compile(r"\w[\w.+ -]*")  # a file beside the index, never a path out of the folder


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    config: dict[str, Any]
    file: str | None  # the weights, if the source named them
    gguf: Gguf | None = None
    adapters: Mapping[str, LoraAdapter] = field(default_factory=dict)  # that came with it
    active: str | None = None  # the adapter that is meant to be used

    @classmethod
    async def open(cls, folder: Folder, file: str | None) -> "Checkpoint":
        if (checkpoint := await cls.find(folder, file)) is None:
            raise no_config(folder)
        return checkpoint

    @classmethod
    async def find(cls, folder: Folder, file: str | None) -> "Checkpoint | None":
        if file and file.lower().endswith(".gguf"):
            gguf = await Gguf.open(folder, file)
            return cls(folder, gguf.config, file, gguf)
        if file and not file.endswith((".safetensors", ".json")):
            raise UnsupportedError(
                f"{file} is not a safetensors or GGUF file. Give one, or a folder that has config.json."
            )
        config = await read_json(folder, "config.json")
        if config is None:
            return None
        return cls(folder, config, file if file and file.endswith(".safetensors") else None)

    async def read(self, name: str) -> bytes | None:
        """A file that concerns text, such as tokenizer.json, or None if there is none."""
        return await (self.gguf or self.folder).read(name)

    async def read_json(self, name: str) -> dict[str, Any] | None:
        return parse_object(await self.read(name), name, self.folder)

    async def tensors(self) -> dict[str, TensorInfo]:
        """The tensors by transformers' names. A quantised module is one tensor, its `weight`."""
        if self.gguf:
            return self.gguf.tensors
        method = read_quantisation(Config(self.config))
        tensors = await self._safetensors()
        if method:
            await method.join(tensors, self.folder)
        elif name := next((name for name in tensors if name.endswith((".qweight", ".scales"))), None):
            raise CheckpointError(
                f"The checkpoint has {name}, so it is quantised, but config.json does not say how. "
                "Add its quantization_config."
            )
        stack_experts(tensors)
        return tensors

    async def has_own_head(self, tensors: dict[str, TensorInfo]) -> bool:
        """Whether lm_head differs from the embedding. Training changes every row, so a few suffice."""
        head, table = (
            next((stored for name, stored in tensors.items() if name.endswith(ends)), None)
            for ends in ("lm_head.weight", ("embed_tokens.weight", "wte.weight"))
        )
        if not (head and table):
            return False
        starts = (self.folder.read_range(t.file, t.start, min(t.start + 4096, t.stop)) for t in (head, table))
        first, second = [to_bytes(await start or b"") for start in starts]
        return first != second

    async def _safetensors(self) -> dict[str, TensorInfo]:
        file = self.file or "model.safetensors"
        if (tensors := await read_header(self.folder, file)) is not None:
            return tensors
        index = None if self.file else await read_json(self.folder, INDEX)
        if index is None:
            raise SourceError(
                f"{self.folder.label} has no {file}. Jird reads weights in the safetensors format."
            )
        files = _shards(index)
        tensors = {}
        for file, header in zip(
            files, await asyncio.gather(*(read_header(self.folder, f) for f in files)), strict=True
        ):
            if header is None:
                raise SourceError(f"{self.folder.label} has no {file}, which {INDEX} lists.")
            tensors |= {
                name: stored for name, stored in header.items() if index["weight_map"].get(name, file) == file
            }
        return tensors


def no_config(folder: Folder) -> SourceError:
    return SourceError(
        f"{folder.label} has no config.json. Check that it names a Hugging Face model; "
        "for GGUF, name the file itself."
    )


def read_quantisation(config: Config) -> Mlx | Gptq | None:
    settings = config.section("quantization" if config.get("quantization") else "quantization_config")
    if not settings.values:
        return None
    # Only MLX writes no quant_method.
    return Gptq(settings) if settings.choice("quant_method", None, "gptq", "awq") else Mlx(settings)


def _shards(index: dict[str, Any]) -> list[str]:
    places = index.get("weight_map")
    if not isinstance(places, dict):
        raise CheckpointError(f"{INDEX} has no weight_map.")
    for file in places.values():
        if not (isinstance(file, str) and SHARD_NAME.fullmatch(file)):
            raise CheckpointError(f"{INDEX} lists {file!r}, which is not the name of a file beside it.")
    files = sorted(set(places.values()))
    if len(files) > MAX_SHARDS:
        raise CheckpointError(f"{INDEX} lists {len(files)} files; the limit is {MAX_SHARDS}.")
    return files
