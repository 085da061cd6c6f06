"""The stored format of a run, which docs/training.md describes. Every later release must read it.

A checkpoint's manifest is written last, and the one before is deleted after that. So one is always complete.
"""

import json
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from jird import host
from jird.errors import CheckpointError, RequestError, UnsupportedError
from jird.graph import Array
from jird.io.directory import Directory
from jird.io.files import parse_json
from jird.train.lock import RunLock
from jird.train.results import RunInfo
from jird.weights import safetensors

VERSION = 1
RUN, RECORD, SAVED, MANIFEST = "jird-run", "run.json", "saved.json", "checkpoint.json"
DIVERGED = "diverged.json"
CHECKPOINT = re.compile(r"jird-checkpoint-(\d+)")
PART_BYTES = 64 << 20  # of a file of tensors, which is in memory while it is written
TEXT_FILES = (
    *("tokenizer.json", "tokeniser.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("chat_template.jinja", "generation_config.json", "preprocessor_config.json", "processor_config.json"),
)
MODEL_FILE = re.compile(
    rf"(adapter_)?(config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)|{'|'.join(TEXT_FILES)}"
)


@dataclass(frozen=True)
class RunRecord:
    """What is fixed when a run starts. A merged model has one too, with no settings."""

    model: str
    adapter: bool
    parameters: int
    nbytes: int = 0  # of the files beside it
    settings: dict[str, Any] = field(default_factory=dict)
    request: str = ""  # a digest of the data, and of the options that cannot change
    chats: bool = False  # whether the data has any
    notices: list[str] = field(default_factory=list)
    created: float = field(default_factory=time.time)
    data: str = ""  # the names of the first few files


@dataclass(frozen=True)
class CheckpointManifest:
    step: int
    settings: dict[str, Any]
    history: list[dict[str, Any]]  # the metrics of each log point
    recent: list[list[float]]  # the loss, accuracy and gradient norm of each step since the last log point
    parts: list[str] = field(default_factory=list)
    nbytes: int = 0
    created: float = field(default_factory=time.time)


@dataclass(frozen=True)
class SavedModel:
    step: int | None  # None while the model's files are being written
    nbytes: int = 0


@dataclass(frozen=True)
class Divergence:
    checkpoint: int  # the step of the last one before it. A later one shows that the run has recovered.
    advised_lr: float


Document = TypeVar("Document", RunRecord, CheckpointManifest, SavedModel, Divergence)


class RunDirectory:
    """A run's folder: the saved model at the top, and a folder each for its start and its checkpoint."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        if not isinstance(name, str | os.PathLike) or not os.fspath(name) or "\0" in os.fspath(name):
            raise RequestError(f"A run is named by its folder, or in a browser by a string, not by {name!r}.")
        self.root = host.open_directory(name)
        self.start = self.root / RUN
        self.lock = RunLock(self.root)

    async def record(self) -> RunRecord | None:
        return await _read(self.start, RECORD, RunRecord)

    async def require_record(self) -> RunRecord:
        if (record := await self.record()) is None:
            raise RequestError(f"There is no run named {self.root.label}. The list of runs has each name.")
        return record

    async def begin(self, record: RunRecord, files: Mapping[str, bytes]) -> None:
        """Starts afresh. It replaces a run that had got nowhere, and nothing else."""
        await self.require_free()
        await self.delete()
        for name, data in files.items():
            await self.start.put(name, data)
        await _write(self.start, RECORD, record)

    async def require_free(self) -> None:
        unfinished = await _read(self.start, SAVED, SavedModel) == SavedModel(None)
        if await self.manifest() or (not unfinished and await self.model_files()):
            raise RequestError(
                f"{self.root.label} already holds a model, or a run with other data or options. "
                "Choose another name for this one, or delete that."
            )

    async def manifest(self) -> CheckpointManifest | None:
        """The manifest of the last complete checkpoint."""
        for step in sorted(await self._steps(), reverse=True):
            if manifest := await _read(self._checkpoint(step), MANIFEST, CheckpointManifest):
                return manifest
        return None

    async def write_checkpoint(
        self, manifest: CheckpointManifest, sizes: Mapping[str, int], read: Callable[[str], Awaitable[Array]]
    ) -> None:
        folder = self._checkpoint(manifest.step)
        parts = {f"state-{index}.safetensors": names for index, names in enumerate(in_parts(sizes))}
        for file, names in parts.items():
            await folder.put(file, safetensors.encode({name: await read(name) for name in names}))
        whole = replace(manifest, parts=list(parts), nbytes=sum(sizes.values()))
        await _write(folder, MANIFEST, whole)
        for step in await self._steps():
            if step < manifest.step:
                await self._checkpoint(step).delete()

    async def read_checkpoint(self, manifest: CheckpointManifest) -> AsyncIterator[tuple[str, Array]]:
        for file in manifest.parts:
            for entry in safetensors.decode(
                file, await self.file(self._checkpoint(manifest.step), file)
            ).items():
                yield entry

    async def file(self, folder: Directory, name: str) -> bytes:
        if (data := await folder.get(name)) is None:
            raise CheckpointError(
                f"The run {self.root.label} has lost its {name}. Delete it, and start again."
            )
        return data

    async def saved(self) -> SavedModel | None:
        saved = await _read(self.start, SAVED, SavedModel)
        return saved if saved and saved.step is not None else None

    async def begin_save(self) -> None:
        """Marks the saved model as incomplete, until `save` has written its last file."""
        await _write(self.start, SAVED, SavedModel(None))

    async def save(self, step: int, files: Mapping[str, bytes], other_bytes: int = 0) -> None:
        for name, data in files.items():
            await self.root.put(name, data)
        await _write(self.start, SAVED, SavedModel(step, other_bytes + sum(map(len, files.values()))))

    async def note_divergence(self, divergence: Divergence) -> None:
        await _write(self.start, DIVERGED, divergence)

    async def model_files(self) -> list[str]:
        return sorted(filter(MODEL_FILE.fullmatch, await self.root.names()))

    async def info(self) -> RunInfo:
        record, manifest, saved = await self.require_record(), await self.manifest(), await self.saved()
        step, diverged = manifest.step if manifest else 0, await _read(self.start, DIVERGED, Divergence)
        losses = [each["loss"] for each in manifest.history[-1:]] if manifest else []
        return RunInfo(
            name=self.root.label,
            source=self.root.source if saved else None,
            model=record.model,
            adapter=record.adapter,
            step=step,
            steps=record.settings.get("steps", 0),
            context=record.settings.get("context", 0),
            parameters=record.parameters,
            nbytes=sum(each.nbytes for each in (record, manifest, saved) if each),
            updated=(manifest or record).created,
            saved_step=saved.step if saved else None,
            notices=tuple(record.notices),
            data=record.data,
            loss=losses[0] if losses else None,
            advised_lr=diverged.advised_lr if diverged and diverged.checkpoint == step else None,
        )

    async def delete(self) -> None:
        """Deletes the run. The record goes after the large files, so a half-deleted run is still listed."""
        for step in await self._steps():
            await self._checkpoint(step).delete()
        ours = SAVED in await self.start.names()  # before a run's first save, a model there is the user's
        await self.root.delete(await self.model_files() if ours else [])
        await self.start.delete()

    async def _steps(self) -> list[int]:
        return [int(found[1]) for found in map(CHECKPOINT.fullmatch, await self.root.names()) if found]

    def _checkpoint(self, step: int) -> Directory:
        return self.root / f"jird-checkpoint-{step}"


def written_by_a_run(file: Path) -> bool:
    folder = file.parent
    if folder.name == RUN or CHECKPOINT.fullmatch(folder.name):
        return True
    return bool(MODEL_FILE.fullmatch(file.name)) and (folder / RUN).is_dir()


def in_parts(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Groups the names of tensors, in order, into files of at most PART_BYTES."""
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and total + size > PART_BYTES:
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    yield names


async def _write(folder: Directory, name: str, document: Document) -> None:
    await folder.put(name, json.dumps({"version": VERSION, **asdict(document)}, indent=1).encode())


async def _read(folder: Directory, name: str, kind: type[Document]) -> Document | None:
    if (data := await folder.get(name)) is None:
        return None
    try:
        values = parse_json(data)
        if values.pop("version") != VERSION:
            raise UnsupportedError(f"{folder.label} was written by a later release of Jird. Use that one.")
        return kind(**values)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise CheckpointError(f"{name} in {folder.label} is damaged ({error}). Delete the run.") from error
