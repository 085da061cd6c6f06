"""The models that `jird serve` was given: found at the start, and each loaded at its first request."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import jird
from jird.cli.terminal import report, say
from jird.errors import JirdError, RequestError, SourceError
from jird.models import find_spec
from jird.openai.routes import unknown_model
from jird.results import Task
from jird.weights.opening import open_checkpoint
from jird.weights.sources import WEIGHTS, open_source


@dataclass(frozen=True)
class ServedModel:
    name: str
    source: str  # as the command line gave it
    task: Task
    folder: Path | None  # whose files the page may load; a file or a URL has none


def find_models(sources: Iterable[str]) -> list[ServedModel]:
    found: dict[str, ServedModel] = {}
    for model in map(_find, dict.fromkeys(sources)):
        if (other := found.setdefault(model.name, model)) is not model:
            raise RequestError(f"{other.source} and {model.source} are both named {model.name}. Rename one.")
    return list(found.values())


class ModelPool:
    """Loads one model at a time, and keeps each until the server stops."""

    def __init__(self, served: Iterable[ServedModel], options: Mapping[str, Any]) -> None:
        self.served, self.options = {model.name: model for model in served}, options
        self._loads: dict[str, asyncio.Task[jird.Model]] = {}
        self._loaded: list[jird.Model] = []
        self._lock = asyncio.Lock()

    async def get(self, name: object) -> jird.Model:
        """The model with this name, or with this source as the command line spelled it."""
        if not (name and isinstance(name, str)):
            raise RequestError(
                f"model must be the name of a model, not {name!r:.100}. /v1/models lists them."
            )
        served = self.served.get(name) or next(
            (each for each in self.served.values() if each.source == name), None
        )
        if served is None:
            raise unknown_model(name, self.served)
        if served.name not in self._loads:
            load = self._loads[served.name] = asyncio.create_task(self._load(served))
            load.add_done_callback(lambda _: self._forget_failure(served.name))
        # The load outlasts a client that hangs up, since others may be waiting for it.
        return await asyncio.shield(self._loads[served.name])

    def close(self) -> None:
        for model in self._loaded:
            model.close()

    async def _load(self, served: ServedModel) -> jird.Model:
        options = dict(self.options)
        options |= {} if served.task == "generate" else {"context": None, "kv_dtype": "auto"}
        options |= {} if served.task == "speak" else {"codec": None}
        async with self._lock:
            try:
                model = await jird.load(served.source, **options)
            except JirdError as error:  # whatever its class, it is no fault of the request
                report(failure := JirdError(f"{served.name} could not be loaded. {error}"))
                raise failure from error
        self._loaded.append(model)
        say(
            "\n".join(
                [f"Loaded {served.name} ({model.info.dtype}, {model.info.device_name})", *model.info.notices]
            )
        )
        return model

    def _forget_failure(self, name: str) -> None:
        """The next request tries again."""
        if self._loads[name].cancelled() or self._loads[name].exception():
            del self._loads[name]


def _find(source: str) -> ServedModel:
    if Path(source).is_dir():
        folder = Path(source).resolve()
        name = folder.name
    elif Path(source).is_file() or source.lower().startswith(("http://", "https://")):
        task = asyncio.run(_task(source))
        last = Path(source if Path(source).is_file() else unquote(urlsplit(source).path))
        name = last.stem if last.suffix.lower() in WEIGHTS else last.name
        return ServedModel(name or urlsplit(source).netloc, source, task, None)
    else:
        folder, name = _download(source), source
    if not (folder / "config.json").is_file():
        raise SourceError(f"{source} has no config.json. Give the folder or Hub id of a checkpoint.")
    with suppress(JirdError):  # whoever loads the model is told what is wrong with it
        return ServedModel(name, source, asyncio.run(_task(source)), folder)
    return ServedModel(name, source, "generate", folder)


async def _task(source: str) -> Task:
    opened = open_source(source)
    try:
        _, checkpoint = await open_checkpoint(opened, False, "auto")
        return (await find_spec(checkpoint)).task
    finally:
        opened.origin.release()


def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        wanted = ["*.json", "*.jinja", "vocab.txt", "model*.safetensors"]
        return Path(snapshot_download(hub_id, allow_patterns=wanted, ignore_patterns="*/*"))
    except (OSError, ValueError) as error:
        raise SourceError(f"{hub_id} is not a folder, and the Hub did not give it: {error}") from error
