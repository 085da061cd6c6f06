"""A repository on the Hugging Face Hub, read at one commit."""

import asyncio
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from jird.errors import SourceError
from jird.io.files import Bytes, FileStat, Version, parse_json, to_bytes
from jird.io.http import Fetch, HttpFolder, Response

HUB = "https://huggingface.co"
COMMIT = re.compile(r"[0-9a-f]{40}")
REPOSITORY = "/"  # in a version, the name whose tag is the commit
LARGEST_LISTING = 8 << 20


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str = "main"
    folder: str = ""  # within it, ending in a slash

    def http_error(self, code: str | None, has_token: bool) -> SourceError | None:
        """What one of the Hub's error codes means to a user."""
        match code:
            case "GatedRepo":
                token = "with the account that the token is for" if has_token else "and give an access token"
                return SourceError(f"{self.name} is gated. Accept its terms at {HUB}/{self.name}, {token}.")
            case "RepoNotFound":
                token = "the token must be able to read it" if has_token else "give an access token"
                return SourceError(
                    f"{self.name} was not found on the Hugging Face Hub. "
                    f"Check the name; if the model is private, {token}."
                )
            case "RevisionNotFound":
                return SourceError(
                    f"{self.name} has no revision {self.revision}. Give a branch, tag or commit."
                )
        return None


class HubFolder(HttpFolder):
    """A folder in a repository. A mirror that cannot name the commit is read like any other server."""

    redirects = True

    def __init__(self, repository: Repository, token: str | None, fetch: Fetch, endpoint: str = HUB) -> None:
        super().__init__(repository.name, "", fetch)
        self.repository, self.endpoint = repository, endpoint
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._latest: tuple[str | None, set[str] | None] | None = None
        self._listing_lock = asyncio.Lock()

    def pin(self, version: Version) -> None:
        super().pin(version)
        revision = commit_of(version) or quote(self.repository.revision, safe="")
        self.url = (
            f"{self.endpoint}/{self.repository.name}/resolve/{revision}/{quote(self.repository.folder)}"
        )

    async def read(self, name: str) -> bytes | None:
        return await super().read(name) if await self._may_have(name) else None

    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        return await super().read_range(name, start, stop) if await self._may_have(name) else None

    async def serves(self, version: Version) -> bool:
        async def has(commit: str) -> bool:
            with closing(await self._listing(commit)) as response:
                return response.header("X-Error-Code") != "RevisionNotFound"  # history can be squashed

        if commit := commit_of(version):
            return await self.retry("the list of files", lambda: has(commit))
        self.pin(version)
        return await super().serves(version)

    async def is_latest(self, version: Version) -> bool:
        commit, _ = await self._look_up()
        return commit == commit_of(version) and (bool(commit) or await super().is_latest(version))

    def forget_absent(self) -> None:
        super().forget_absent()
        self._latest = None

    def record_stat(self, name: str, stat: FileStat | None) -> None:
        # A commit's files never change, though the servers that hold copies may tag them differently.
        super().record_stat(name, (stat[0], None) if stat and commit_of(self.version) else stat)

    def http_error(self, name: str, response: Response) -> SourceError | None:
        # The Hub answers 401 for a repository that does not exist, so as not to give away private ones.
        code = response.header("X-Error-Code") or ("RepoNotFound" if response.status == 401 else None)
        return self.repository.http_error(code, bool(self.headers)) or super().http_error(name, response)

    async def list_files(self, enough: str | None = None) -> set[str]:
        await self._pin_latest()
        commit, files = self._latest or (None, None)
        if (pinned := commit_of(self.version)) and pinned != commit:
            _, files = await self.retry("the list of files", lambda: self._ask(pinned))
        folder = self.repository.folder
        return {file.removeprefix(folder) for file in files or () if file.startswith(folder)}

    async def _pin_latest(self) -> None:
        if not self.version:
            commit, _ = await self._look_up()
            self.pin(self.version or ({REPOSITORY: (None, commit)} if commit else {}))

    async def _may_have(self, name: str) -> bool:
        await self._pin_latest()
        commit, files = self._latest or (None, None)
        return not files or commit != commit_of(self.version) or self.repository.folder + name in files

    async def _look_up(self) -> tuple[str | None, set[str] | None]:
        """The commit that the revision now names and its files, as far as the server tells."""
        async with self._listing_lock:
            ask = partial(self._ask, self.repository.revision)
            self._latest = self._latest or await self.retry("the list of files", ask)
        return self._latest

    async def _listing(self, revision: str) -> Response:
        url = f"{self.endpoint}/api/models/{self.repository.name}/revision/{quote(revision, safe='')}"
        return await self.request(url, self.headers)

    async def _ask(self, revision: str) -> tuple[str | None, set[str] | None]:
        with closing(await self._listing(revision)) as response:
            if response.status != 200:
                if error := self.http_error("its list of files", response):
                    raise error
                return None, None
            body = to_bytes(await response.read(LARGEST_LISTING))
        with suppress(ValueError, TypeError, KeyError):
            listing = parse_json(body)
            if COMMIT.fullmatch(listing["sha"]):
                return listing["sha"], {str(file["rfilename"]) for file in listing.get("siblings", ())}
        return None, None


def commit_of(version: Version) -> str | None:
    _, commit = version.get(REPOSITORY) or (None, None)
    return commit
