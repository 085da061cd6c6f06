"""Where training runs are stored: a folder on disk, or groups of records in a browser's storage.

Either way a file is whole or it is missing, whenever the process dies.
"""

import asyncio
import os
import shutil
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from jird.errors import RequestError, SourceError
from jird.io.files import Bytes, DiskFolder, FileStat, LocalFolder, length, slice_bytes, to_bytes
from jird.io.storage import StorageError, Store

TRAINED = "trained:"  # with a name after it, the source of a model that a browser has trained
GROUP = "trained-"
LONGEST_NAME = 180  # once it is percent-encoded

Stores = Callable[[], Awaitable[list[Store] | None]]


class Directory(DiskFolder):
    """A folder that can be written, and that has folders in it. It exists once a file is put there."""

    cacheable = False
    source: str  # what `jird.load` takes
    identity: str  # the same for every way to name it

    @abstractmethod
    def __truediv__(self, name: str) -> "Directory": ...

    @abstractmethod
    async def get(self, name: str) -> bytes | None:
        """Like `read`, for a file of any size that may have been replaced."""

    @abstractmethod
    async def put(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    async def names(self) -> list[str]:
        """The names of the files and the folders in this directory."""

    @abstractmethod
    async def delete(self, files: list[str] | None = None) -> None:
        """Deletes the directory. One on disk may hold a user's files too, so there `files` limits this."""

    @contextmanager
    def _failures(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except (OSError, StorageError) as error:
            raise SourceError(f"The storage of {self.label} cannot be used, as {error}. {remedy}") from error


class DiskDirectory(LocalFolder, Directory):
    REMEDY = "Check that there is room, and that you may write there."

    def __init__(self, path: Path) -> None:
        expanded = os.path.expanduser(path)  # noqa: PTH111 (Path's own raises for a name such as ~draft)
        super().__init__(Path(expanded).absolute(), str(path))
        self.source, self.identity = str(self.path), os.path.realpath(self.path)

    def __truediv__(self, name: str) -> Directory:
        return DiskDirectory(self.path / name)

    async def get(self, name: str) -> bytes | None:
        with self._failures(self.REMEDY), suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    async def put(self, name: str, data: bytes) -> None:
        with self._failures(self.REMEDY):
            self.path.mkdir(parents=True, exist_ok=True)
            with (partial := self.path / f".{name}.partial").open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path / name)

    async def names(self) -> list[str]:
        with self._failures(self.REMEDY), suppress(FileNotFoundError):
            return [path.name for path in self.path.iterdir()]
        return []

    async def delete(self, files: list[str] | None = None) -> None:
        with self._failures(self.REMEDY), suppress(FileNotFoundError):
            for name in files or ():
                (self.path / name).unlink()
            if files is None:
                shutil.rmtree(self.path)


class StoreDirectory(Directory):
    """A group for each folder, named `trained-NAME` or `trained-NAME+FOLDER`, with NAME percent-encoded."""

    REMEDY = "Delete a model or a run to make room, and try again."

    def __init__(self, name: str, stores: Stores, within: str = "") -> None:
        super().__init__(name := name.rstrip("/"))  # or jird.js would take its source for an address
        self.stores, self.source = stores, TRAINED + name
        self.root = GROUP + quote(name, safe="", errors="replace")
        self.group = f"{self.root}+{within}" if within else self.root
        self.identity = self.group
        if name != name.strip() or not 0 < len(self.root) - len(GROUP) <= LONGEST_NAME:
            raise RequestError(
                f"{name!r:.200} cannot name a run. Give a short name, with no space at its ends."
            )
        self._found: Store | None = None
        self.release()

    @classmethod
    async def all(cls, stores: Stores) -> list[Directory]:
        groups = []
        for store in await stores() or []:
            with suppress(StorageError):
                groups += [group for group in await store.groups() if group.startswith(GROUP)]
        names = {unquote(group.removeprefix(GROUP).partition("+")[0]) for group in groups}
        return [cls(name, stores) for name in names]

    def __truediv__(self, name: str) -> Directory:
        child = StoreDirectory(self.label, self.stores, name)
        child._found = self._found
        return child

    async def get(self, name: str) -> bytes | None:
        data = await self._record(name)
        return None if data is None else to_bytes(data)

    async def put(self, name: str, data: bytes) -> None:
        with self._failures(self.REMEDY):
            await (await self._store()).put(self.group, name, data)

    async def names(self) -> list[str]:
        with self._failures(self.REMEDY):
            store, inside = await self._store(), f"{self.group}+"
            folders = [
                group.removeprefix(inside) for group in await store.groups() if group.startswith(inside)
            ]
            return [*await store.records(self.group), *folders]

    async def delete(self, files: list[str] | None = None) -> None:
        with self._failures("Close other tabs and try again."):
            await (await self._store()).delete(self.group)

    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        data = await self._recent(name)
        return None if data is None else (length(data), None)

    async def slice(self, name: str, start: int, stop: int) -> Bytes:
        return slice_bytes(await self._recent(name) or b"", start, stop)

    def release(self) -> None:
        self._records: dict[str, Bytes | None] = {}
        self._lock = asyncio.Lock()

    async def _recent(self, name: str) -> Bytes | None:
        """A record is read whole, and ranges are asked for in order. So the last two are held."""
        async with self._lock:
            if name not in self._records:
                self._records = {**dict(list(self._records.items())[-1:]), name: await self._record(name)}
            return self._records[name]

    async def _record(self, name: str) -> Bytes | None:
        with self._failures("Close other tabs and try again."):
            return await (await self._store()).get(self.group, name)

    async def _store(self) -> Store:
        """The store that has the run, or else the preferred one."""
        if self._found is None:
            if not (stores := await self.stores()):
                raise SourceError(
                    "This browser gives Jird no storage, which training needs. Allow site data."
                )
            holders = [s for s in stores if any(g.partition("+")[0] == self.root for g in await s.groups())]
            self._found = [*holders, *stores][0]
        return self._found
