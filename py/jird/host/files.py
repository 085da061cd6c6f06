"""A model's files, wherever they are."""

import asyncio
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Protocol

from jird.errors import CheckpointError, SourceError

LARGEST_FILE = 128 << 20  # of those that are read whole: settings, templates and tokenizers


class ArrayBuffer(Protocol):
    """Bytes that JavaScript holds. They can go to the GPU without entering the wasm heap."""

    def to_bytes(self) -> bytes: ...


Bytes = bytes | ArrayBuffer


def to_bytes(data: Bytes) -> bytes:
    return data if isinstance(data, bytes) else data.to_bytes()


class Folder(ABC):
    """Both reads give None for a file that is not there."""

    def __init__(self, label: str) -> None:
        self.label = label

    @abstractmethod
    async def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        """Exactly bytes [start, stop) of a file."""

    def require_small(self, name: str, size: int) -> None:
        if size > LARGEST_FILE:
            raise CheckpointError(
                f"{name} in {self.label} is larger than the limit of {LARGEST_FILE >> 20} MiB."
            )

    def truncated(self, name: str, stop: int) -> CheckpointError:
        return CheckpointError(
            f"{name} in {self.label} ends before byte {stop:,}. It is cut short: fetch it again."
        )


class LocalFolder(Folder):
    def __init__(self, path: str) -> None:
        super().__init__(path)

    def locate(self, name: str) -> Path | None:
        path = Path(self.label, name)
        return path if path.is_file() else None

    async def read(self, name: str) -> bytes | None:
        return await self._read(name, 0, None)

    async def read_range(self, name: str, start: int, stop: int) -> bytes | None:
        return await self._read(name, start, stop)

    async def _read(self, name: str, start: int, stop: int | None) -> bytes | None:
        def read() -> bytes | None:
            if (path := self.locate(name)) is None:
                return None
            size = path.stat().st_size
            if stop is None:
                self.require_small(name, size)
            elif stop > size:
                raise self.truncated(name, stop)
            with path.open("rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)

        try:
            return read() if sys.platform == "emscripten" else await asyncio.to_thread(read)
        except OSError as error:
            raise SourceError(f"Could not read {name} in {self.label}: {error}") from error


class HttpFolder(Folder):
    """A folder on a web server. The host supplies the request, and this class judges the answer."""

    @abstractmethod
    async def get(self, name: str, headers: dict[str, str], most: int) -> tuple[int, int, Bytes]:
        """(status, size, body). A body longer than `most` need not be read, as long as the size shows it."""

    async def read(self, name: str) -> bytes | None:
        status, size, body = await self.get(name, {}, LARGEST_FILE)
        if not self._found(name, status):
            return None
        self.require_small(name, size)
        return to_bytes(body)

    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        status, size, body = await self.get(name, {"Range": f"bytes={start}-{stop - 1}"}, stop - start)
        if status == 416 or (status == 206 and size < stop - start):
            raise self.truncated(name, stop)
        if not self._found(name, status):
            return None
        if status != 206 or size != stop - start:
            raise SourceError(
                f"The server of {self.label} ignores Range requests, which Jird needs for {name}. "
                "Serve the model with `jird serve --model`, or from another host."
            )
        return body

    def _found(self, name: str, status: int) -> bool:
        if status in (401, 403):
            raise SourceError(
                f"{self.label} refused {name} (HTTP {status}). "
                "Check the name; a private or gated model needs a token."
            )
        if status not in (200, 206, 404):
            raise SourceError(f"{self.label} answered HTTP {status} for {name}. Try again later.")
        return status != 404
