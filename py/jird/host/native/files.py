"""Files on the Hub, which `huggingface_hub` keeps on disk, and files on other web servers."""

import asyncio
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from jird.errors import SourceError
from jird.host.files import Folder, HttpFolder, LocalFolder

TIMEOUT = 60  # seconds of silence


def open_folder(url: str) -> Folder:
    return _UrlFolder(url)


def open_hub(repository: str, revision: str, token: str | None) -> Folder:
    return _HubFolder(repository, revision, token)


class _UrlFolder(HttpFolder):
    async def get(self, name: str, headers: dict[str, str], most: int) -> tuple[int, int, bytes]:
        def get() -> tuple[int, int, bytes]:
            with urlopen(Request(self.label + quote(name), headers=headers), timeout=TIMEOUT) as response:
                body = response.read(most + 1)
                return response.status, len(body), body

        try:
            return await asyncio.to_thread(get)
        except HTTPError as error:
            return error.code, 0, b""
        except (OSError, HTTPException, ValueError) as error:
            raise SourceError(
                f"Could not fetch {name} from {self.label} ({error}). Check the address."
            ) from error


class _HubFolder(LocalFolder):
    def __init__(self, repository: str, revision: str, token: str | None) -> None:
        super().__init__(repository)
        self.revision, self.token = revision, token
        self.paths: dict[str, Path | None] = {}

    def locate(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download  # slow to import, and local models never need it

        if name not in self.paths:
            try:
                self.paths[name] = Path(
                    hf_hub_download(self.label, name, revision=self.revision, token=self.token)
                )
            except errors.LocalEntryNotFoundError as error:
                raise SourceError(
                    f"Could not get {name} of {self.label} from the Hugging Face Hub, and it is not cached. "
                    "Check the name and the connection."
                ) from error
            except errors.EntryNotFoundError:
                self.paths[name] = None
            except (errors.HfHubHTTPError, errors.HFValidationError) as error:
                raise SourceError(
                    f"The Hugging Face Hub refused {self.label} at revision {self.revision} "
                    f"({type(error).__name__}). Check the name; a private or gated model needs a token."
                ) from error
        return self.paths[name]
