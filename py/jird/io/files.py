"""A model's files, wherever they are."""

import asyncio
import json
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from jird.errors import CheckpointError, SourceError
from jird.io.nesting import DEEPEST, too_deep

LARGEST_FILE = 128 << 20  # of those that are read whole: settings, templates and tokenizers
HEAD = 64  # bytes, which are enough to tell what a file is not
WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doc|html|head|body)", re.IGNORECASE)
LFS_POINTER = b"version https://git-lfs"


class ArrayBuffer(Protocol):
    """Bytes that JavaScript holds. They can go to the GPU without entering the wasm heap."""

    byteLength: int

    def to_bytes(self) -> bytes: ...

    def slice(self, start: int, stop: int) -> "ArrayBuffer": ...


Bytes = bytes | ArrayBuffer

FileStat = tuple[int | None, str | None]
"""A file's size, and a tag that changes with its content. A server may show either, or neither."""

Version = dict[str, FileStat | None]
"""The stat of each file that was asked for, or None if it was not there."""


def to_bytes(data: Bytes) -> bytes:
    return data if isinstance(data, bytes) else data.to_bytes()


def length(data: Bytes) -> int:
    return len(data) if isinstance(data, bytes) else data.byteLength


def slice_bytes(data: Bytes, start: int, stop: int) -> Bytes:
    return data[start:stop] if isinstance(data, bytes) else data.slice(start, stop)


def parse_json(data: bytes) -> Any:
    """Parses a file that is not trusted. Whatever is wrong with it is a ValueError."""
    text = data.decode(json.detect_encoding(data))
    if too_deep(text.encode()):
        raise ValueError(f"it is nested more than {DEEPEST} deep")
    return json.loads(text)


def versions_match(first: Version, second: Version) -> bool:
    """Whether nothing shows that two versions differ."""

    def same(a: FileStat | None, b: FileStat | None) -> bool:
        if a is None or b is None:
            return a is b
        return all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))

    return all(same(first[name], second[name]) for name in first.keys() & second.keys())


class Folder(ABC):
    """A model's files by name. Both reads give None for a file that is not there."""

    def __init__(self, label: str) -> None:
        self.label = label

    @abstractmethod
    async def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        """Exactly bytes [start, stop) of a file."""

    async def memoise(self, key: str, make: Callable[[], Awaitable[bytes]]) -> bytes:
        """The result of `make`, which depends only on this folder's files. A cache may have it already."""
        return await make()


class Origin(Folder):
    """Where files come from. It serves one version of them, and fails a read that finds another."""

    on_disk = False  # so it costs nothing to look for changes
    cacheable = True  # unless it is in the browser's storage or in memory already

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.version: Version = {}

    def pin(self, version: Version) -> None:
        """Requires the version that an earlier load saw."""
        self.version = dict(version)

    @abstractmethod
    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        """A file's stat as it is now, in a form that compares with `known`."""

    async def serves(self, version: Version) -> bool:
        """Whether the files of that version can still be had."""
        stats = await asyncio.gather(*(self.stat(name, known) for name, known in version.items()))
        return versions_match(version, dict(zip(version, stats, strict=True)))

    async def is_latest(self, version: Version) -> bool:
        """Whether that version is sure to be the newest. A size alone does not show that."""
        return all(stat is None or stat[1] for stat in version.values()) and await self.serves(version)

    async def list_files(self, enough: str | None = None) -> set[str]:
        """Its files, which only the Hub tells. Some will do, if the name of one ends in `enough`."""
        return set()

    def must_download(self, name: str) -> bool:
        return not self.on_disk

    async def prepare(self, name: str, stop: int) -> None:
        """Called before weights are read from a file, up to byte `stop`. A short file fails now, not last."""
        size, _ = self.version.get(name) or (None, None)
        if size is None:
            await self.read_range(name, stop - 1, stop)
        elif size < stop:
            raise self.truncated(name, stop)

    def release(self) -> None:
        """Closes open downloads and drops buffered data. A later read still works."""

    def forget_absent(self) -> None:
        """Lets files that were absent turn up, without counting that as another version."""
        for name in [name for name, stat in self.version.items() if stat is None]:
            del self.version[name]

    def record_stat(self, name: str, stat: FileStat | None) -> None:
        if not versions_match({name: self.version.setdefault(name, stat)}, {name: stat}):
            raise CheckpointError(
                f"{name} in {self.label} was replaced while the model was being read. Load the model again."
            )

    def require_small(self, name: str, size: int) -> None:
        if size > LARGEST_FILE:
            raise CheckpointError(
                f"{name} in {self.label} is larger than the limit of {LARGEST_FILE >> 20} MiB."
            )

    def reject_placeholder(self, name: str, head: bytes) -> None:
        if head.startswith(LFS_POINTER):
            raise CheckpointError(
                f"{name} in {self.label} is a Git LFS pointer, not the file itself. "
                "Fetch the real one with `git lfs pull`, or load the model by its Hub id."
            )
        if WEB_PAGE.match(head):
            raise SourceError(
                f"{name} in {self.label} is an HTML page, not the file itself. "
                "Check the address, and that the network does not want you to sign in."
            )

    def truncated(self, name: str, stop: int) -> CheckpointError:
        return CheckpointError(
            f"{name} in {self.label} ends before byte {stop:,}. It is cut short: fetch it again."
        )


class DerivedOrigin(Origin):
    """Files that are made from those of another origin, whose version is theirs too."""

    def __init__(self, label: str, inner: Origin) -> None:
        super().__init__(label)
        self.inner, self.version = inner, inner.version
        self.on_disk, self.cacheable = inner.on_disk, inner.cacheable

    def pin(self, version: Version) -> None:
        self.inner.pin(version)
        self.version = self.inner.version

    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        return await self.inner.stat(name, known)

    async def serves(self, version: Version) -> bool:
        return await self.inner.serves(version)

    async def is_latest(self, version: Version) -> bool:
        return await self.inner.is_latest(version)

    async def prepare(self, name: str, stop: int) -> None:
        self.version = self.inner.version  # which may have pinned itself since

    def forget_absent(self) -> None:
        self.inner.forget_absent()

    def release(self) -> None:
        self.inner.release()


class UnavailableOrigin(Origin):
    """Stands for files that cannot be had, so that only what the cache has of them can be loaded."""

    def __init__(self, label: str, message: str) -> None:
        super().__init__(label)
        self.message = message

    async def read(self, name: str) -> bytes | None:
        raise SourceError(self.message)

    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        raise SourceError(self.message)

    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        raise SourceError(self.message)


class DiskFolder(Origin):
    """Files whose size and time are known before they are read."""

    on_disk = True

    @abstractmethod
    async def slice(self, name: str, start: int, stop: int) -> Bytes: ...

    async def read(self, name: str) -> bytes | None:
        data = await self._read(name, 0, None)
        return None if data is None else to_bytes(data)

    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        return await self._read(name, start, stop)

    async def _read(self, name: str, start: int, stop: int | None) -> Bytes | None:
        self.record_stat(name, stat := await self.stat(name, None))
        if stat is None:
            return None
        size = stat[0] or 0
        if stop is None:
            self.require_small(name, stop := size)
        if start == 0:
            self.reject_placeholder(name, to_bytes(await self.slice(name, 0, min(HEAD, size))))
        if stop > size or length(data := await self.slice(name, start, stop)) < stop - start:
            raise self.truncated(name, stop)
        return data


class MemoryFolder(DiskFolder):
    cacheable = False

    def __init__(self, label: str, files: Mapping[str, bytes]) -> None:
        super().__init__(label)
        self.files = files

    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        return (len(self.files[name]), None) if name in self.files else None

    async def slice(self, name: str, start: int, stop: int) -> bytes:
        return self.files[name][start:stop]


class LocalFolder(DiskFolder):
    def __init__(self, path: Path, label: str | None = None) -> None:
        super().__init__(label or str(path))
        self.path = path

    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        try:
            status = (self.path / name).stat() if (self.path / name).is_file() else None
        except OSError as error:
            raise self._unreadable(name, error) from error
        # A copy can be given the old file's time of modification, but not its time of change.
        return status and (status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")

    async def slice(self, name: str, start: int, stop: int) -> bytes:
        def read() -> bytes:
            with (self.path / name).open("rb") as file:
                file.seek(start)
                return file.read(stop - start)

        try:
            return read() if sys.platform == "emscripten" else await asyncio.to_thread(read)
        except OSError as error:
            raise self._unreadable(name, error) from error

    def _unreadable(self, name: str, error: OSError) -> SourceError:
        return SourceError(f"Could not read {name} in {self.label}: {error}")
