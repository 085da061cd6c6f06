"""From a source to its checkpoint, also where the source is an adapter or another program's archive."""

import os
from contextlib import suppress
from dataclasses import replace

from jird import host
from jird.errors import RequestError, SourceError
from jird.io.files import UnavailableOrigin
from jird.io.hub import HUB
from jird.weights import genai
from jird.weights.adapter import SETTINGS, LoraAdapter
from jird.weights.cache import CachedFolder
from jird.weights.checkpoint import INDEX, Checkpoint, no_config
from jird.weights.config import read_json
from jird.weights.gguf import choice
from jird.weights.gguf.parts import first_part
from jird.weights.sources import HUB_ID, HUB_PAGE, QUANTISED_ID, Source, open_source

CHOSEN = "gguf:chosen"  # in the cache, the name of a repository's file


async def open_checkpoint(
    source: Source, refresh: bool, dtype: str = "auto"
) -> tuple[CachedFolder, Checkpoint]:
    """An adapter's folder stands for its base, with that adapter active."""
    folder = await CachedFolder.open(source, refresh, dtype)
    if checkpoint := await Checkpoint.find(folder, await _weights_file(source, folder)):
        return folder, await _converted(folder, checkpoint)
    if await folder.origin.read(SETTINGS) is None:
        raise no_config(folder)
    adapter = await LoraAdapter.read(folder.origin)
    base = await _base(source, adapter, refresh)
    folder = await CachedFolder.open(base, refresh, dtype)
    checkpoint = await _converted(folder, await Checkpoint.open(folder, await _weights_file(base, folder)))
    return folder, replace(checkpoint, adapters={"default": adapter}, active="default")


async def read_adapter(source: object, token: str | None) -> LoraAdapter:
    if not (isinstance(source, str | os.PathLike) or host.picked_files(source)):
        raise RequestError(f"adapter must be a Hub id, a URL, a path or a name, not {source!r:.200}.")
    origin = open_source(source, token=token).origin
    try:
        return await LoraAdapter.read(origin)
    finally:
        origin.release()


async def _weights_file(source: Source, folder: CachedFolder) -> str | None:
    """The file that the source names or, in a repository of GGUF files, chooses. The choice is cached."""
    if isinstance(source.origin, UnavailableOrigin):
        return _cached_weights(folder)
    if source.file or (folder.cached_without(CHOSEN) and not source.quantisation):
        return source.file

    async def choose_gguf() -> bytes | None:
        files = await folder.origin.list_files(enough=None if source.quantisation else ".safetensors")
        models = choice.model_files(files)
        if source.quantisation or (models and not any(file.endswith(".safetensors") for file in files)):
            return choice.choose(folder.label, models, source.quantisation).encode()
        return None

    if chosen := await folder.derive(CHOSEN, choose_gguf):
        return chosen.decode()
    folder.forget(CHOSEN)
    return None


def _cached_weights(folder: CachedFolder) -> str | None:
    """The file of weights that a model was cached from, unless it had several."""
    present = [name for name, stat in folder.origin.version.items() if stat and "/" not in name]
    files = {first_part(name) for name in present if name.lower().endswith((".safetensors", ".gguf"))}
    return files.pop() if len(files) == 1 and INDEX not in present else None


async def _base(source: Source, adapter: LoraAdapter, refresh: bool) -> Source:
    """A file from elsewhere does not get to choose an address, or a path on this computer."""
    if base := adapter.base:
        own = not source.origin.cacheable  # it was trained in this browser
        on_hub = HUB_ID.fullmatch(base) or (base.startswith(HUB) and HUB_PAGE.fullmatch(base[len(HUB) :]))
        if own or on_hub or QUANTISED_ID.fullmatch(base) or (source.origin.on_disk and "://" not in base):
            with suppress(SourceError):  # such as a folder that has moved
                return open_source(base, token=source.token, refresh=refresh)
        if address := await _on_this_site(base):
            return open_source(address, refresh=refresh)
    raise SourceError(
        f"{source.origin.label} is an adapter for {base or 'a model that it does not name':.200}. "
        "Load that model, and give this one as its `adapter`."
    )


async def _on_this_site(base: str) -> str | None:
    """The site's own copy of a base: its catalogue has that address, or that folder beside the page."""
    models = await host.site_models()
    for source in sorted(models, key=len, reverse=True):
        path, address = source.removeprefix(".").strip("/"), models[source].rstrip("/")
        if base.rstrip("/") == address or (
            source.startswith((".", "/")) and base.rstrip("/").endswith(f"/{path}")
        ):
            return models[source]
    return None


async def _converted(folder: CachedFolder, checkpoint: Checkpoint) -> Checkpoint:
    if not genai.is_own_config(checkpoint.config):
        return checkpoint
    folder.origin = genai.ConvertedFolder(folder.origin)
    config, listing = [await read_json(folder, name) or {} for name in (genai.CONFIG, genai.ADAPTERS)]
    adapters = {name: await LoraAdapter.read(folder, f"{i}/") for i, name in enumerate(listing["names"])}
    return Checkpoint(folder, config, genai.WEIGHTS, adapters=adapters, active=listing["active"])
