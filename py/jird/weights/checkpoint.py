"""A Hugging Face folder: its settings, and the tensors in its one or many safetensors files."""

import asyncio
import json
import re
from dataclasses import dataclass
from typing import Any

from jird.errors import CheckpointError, SourceError, UnsupportedError
from jird.host import Folder
from jird.weights.safetensors import Stored, read_header

INDEX = "model.safetensors.index.json"
MOST_SHARDS = 512
SHARD_NAME = re.compile(r"\w[\w.+ -]*")  # a file beside the index, never a path out of the folder


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    config: dict[str, Any]
    file: str | None  # the weights, if the source named them

    @classmethod
    async def open(cls, folder: Folder, file: str | None) -> "Checkpoint":
        if file and not file.endswith((".safetensors", ".json")):
            raise UnsupportedError(
                f"{file} is not a safetensors file. Give a folder that has config.json and one."
            )
        config = await read_json(folder, "config.json")
        if config is None:
            raise SourceError(f"{folder.label} has no config.json. Check that it names a Hugging Face model.")
        return cls(folder, config, file if file and file.endswith(".safetensors") else None)

    async def read(self, name: str) -> bytes | None:
        """A file that concerns text, such as tokenizer.json, or None if there is none."""
        return await self.folder.read(name)

    async def read_json(self, name: str) -> dict[str, Any] | None:
        return _parse(await self.read(name), name, self.folder)

    async def tensors(self) -> dict[str, Stored]:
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


def _shards(index: dict[str, Any]) -> list[str]:
    places = index.get("weight_map")
    if not isinstance(places, dict):
        raise CheckpointError(f"{INDEX} has no weight_map.")
    for file in places.values():
        if not (isinstance(file, str) and SHARD_NAME.fullmatch(file)):
            raise CheckpointError(f"{INDEX} lists {file!r}, which is not the name of a file beside it.")
    files = sorted(set(places.values()))
    if len(files) > MOST_SHARDS:
        raise CheckpointError(f"{INDEX} lists {len(files)} files; the limit is {MOST_SHARDS}.")
    return files


async def read_json(folder: Folder, name: str) -> dict[str, Any] | None:
    """The object in a JSON file, or None if there is no such file."""
    return _parse(await folder.read(name), name, folder)


def _parse(data: bytes | None, name: str, folder: Folder) -> dict[str, Any] | None:
    if data is None:
        return None
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{name} in {folder.label} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise CheckpointError(f"{name} in {folder.label} must hold a JSON object.")
    return value
