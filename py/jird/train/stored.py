"""Stored runs: listing, merging, exporting and deleting them."""

import os
import zipfile
from collections.abc import AsyncGenerator
from contextlib import suppress
from math import prod

import numpy as np

from jird import host
from jird.errors import JirdError, RequestError
from jird.graph import F32, Array
from jird.runtime.lora import match_modules, matrices
from jird.train.base import BaseModel
from jird.train.results import Metrics, RunInfo
from jird.train.run_directory import RunDirectory, RunRecord
from jird.weights.archive import Tail
from jird.weights.opening import read_adapter
from jird.weights.sources import open_source

Name = str | os.PathLike[str]


async def runs() -> list[RunInfo]:
    """The runs in a browser's storage, or in the folders of the working directory. Newest first."""
    found = []
    for folder in await host.directories():
        with suppress(JirdError):
            found.append(await RunDirectory(folder.label).info())
    return sorted(found, key=lambda info: -info.updated)


async def history(name: Name) -> list[Metrics]:
    """A run's log points, up to its last checkpoint."""
    directory = RunDirectory(name)
    await directory.require_record()
    manifest = await directory.manifest()
    return [Metrics(**each) for each in (manifest.history if manifest else ())]


async def remove(name: Name) -> None:
    """Deletes a run with its checkpoint and its saved model, if it is still there."""
    directory = RunDirectory(name)
    if await directory.start.names():
        async with directory.lock.writing():
            await directory.delete()


async def merge(adapter: Name, *, out: Name, base: Name | None = None, token: str | None = None) -> str:
    """Saves a model with an adapter added into its weights, and gives what `jird.load` takes to open it."""
    directory = RunDirectory(out)
    async with directory.lock.writing():
        await directory.require_free()
        await _merge(adapter, directory, base, token)
    return directory.root.source


async def _merge(adapter: Name, directory: RunDirectory, base: Name | None, token: str | None) -> None:
    model = await BaseModel.open(open_source(adapter if base is None else base, token=token))
    try:
        checkpoint = model.checkpoint
        lora = (
            checkpoint.adapters.get(checkpoint.active or "")
            if base is None
            else await read_adapter(adapter, token)
        )
        if lora is None:
            raise RequestError(f"{adapter} is a model with no adapter. Name the adapter to merge.")
        model.require_floats()
        weights = matrices(model.network(F32))
        changed = {
            weights[module].name: (weights[module], *pair)
            for module, pair in match_modules(lora, weights).factors.items()
        }

        async def read(name: str) -> Array:
            weight, a, b = changed[name]
            change = b * lora.scale @ a
            return np.asarray(await model.read(name) + (change.T if weight.transposed else change))

        files = await model.text_files()
        parameters = sum(prod(tensor.shape) for tensor in model.tensors.values())
        await directory.begin(RunRecord(str(model.name), False, parameters), {})
        await model.save(directory, 0, files, changed, read)
    finally:
        model.folder.origin.release()


async def archive(name: Name) -> AsyncGenerator[bytes, None]:
    """A run's saved model as a zip, a member at a time."""
    directory, sink = RunDirectory(name), Tail()
    await directory.require_record()
    if not (saved := await directory.saved()):
        raise RequestError(f"The run {name} has saved no model yet. Resume it, then let it end or pause it.")
    with zipfile.ZipFile(sink, "w") as zipped:
        for file in await directory.model_files():
            zipped.writestr(file, await directory.file(directory.root, file))
            yield sink.take()
        if await directory.saved() != saved:
            raise RequestError(f"The run {name} saved a newer model meanwhile. Download it again.")
    yield sink.take()
