"""Files on the Hub, which `huggingface_hub` keeps on disk, and files on other web servers."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from jird.errors import SourceError, UnsupportedError
from jird.host.native.fetch import fetch
from jird.io.files import Bytes, FileStat, LocalFolder, Origin, Version, versions_match
from jird.io.http import HttpFolder
from jird.io.hub import COMMIT, REPOSITORY, HubFolder, Repository, commit_of
from jird.io.retry import require_network


def open_folder(url: str, query: str) -> Origin:
    return HttpFolder(url, url, fetch, query)


def open_hub(repository: Repository, token: str | None, refresh: bool) -> Origin:
    return _Snapshot(repository, token, refresh)


def picked_files(source: Any) -> list[tuple[str, Any]] | None:
    return None


def open_picked(label: str, files: list[tuple[str, Any]]) -> Origin:
    raise UnsupportedError("Only a browser has picked files. Give a path.")


class _Snapshot(Origin):
    """One commit in huggingface_hub's cache. Until its weights are needed, a header is read by Range."""

    def __init__(self, repository: Repository, token: str | None, refresh: bool) -> None:
        import huggingface_hub as hub  # slow to import, and local models never need it

        super().__init__(repository.name)
        self.repository, self.token, self.refresh = repository, token or hub.get_token(), refresh
        self.remote = HubFolder(repository, self.token, fetch, hub.constants.ENDPOINT)
        self.home = Path(hub.constants.HF_HUB_CACHE, "--".join(["models", *repository.name.split("/")]))
        self.commit = repository.revision
        self.local: LocalFolder | None = None
        self._trust_absences = True
        self._pinning = asyncio.Lock()

    def pin(self, version: Version) -> None:
        super().pin(version)
        if self.local:
            self.version[REPOSITORY] = None, self.commit
        elif commit := commit_of(version):
            self.commit = commit

    async def serves(self, version: Version) -> bool:
        """A user may edit a file of the snapshot, so those that are on disk count beside the commit."""
        local = await self._pin()
        stats = {name: await local.stat(name, None) for name in version.keys() - {REPOSITORY}}
        on_disk: Version = {name: stat for name, stat in stats.items() if stat}
        return commit_of(version) == self.commit and versions_match(version, on_disk)

    async def is_latest(self, version: Version) -> bool:
        return await self.serves(version)

    async def read(self, name: str) -> bytes | None:
        local = await self._pin()
        if self.must_download(name) and not self._is_absent(name):
            await self._download(name, self.commit)
        await self._record(name)
        return await local.read(name)

    async def read_range(self, name: str, start: int, stop: int) -> Bytes | None:
        local = await self._pin()
        if self._is_absent(name) or not self.must_download(name):
            await self._record(name)
            return await local.read_range(name, start, stop)
        if (data := await self.remote.read_range(name, start, stop)) is None:
            await self._download(name, self.commit)  # so that the cache records its absence
        return data

    async def stat(self, name: str, known: FileStat | None) -> FileStat | None:
        return await self.remote.stat(name, known)

    async def list_files(self, enough: str | None = None) -> set[str]:
        """What is on disk also has to do if the Hub is out of reach."""
        root = (await self._pin()).path
        on_disk = {path.relative_to(root).as_posix() for path in root.rglob("*")}
        if not (enough and any(name.endswith(enough) for name in on_disk)):
            with suppress(SourceError):
                return on_disk | await self.remote.list_files()
        return on_disk

    def must_download(self, name: str) -> bool:
        return not (self.local and (self.local.path / name).is_file())

    async def prepare(self, name: str, stop: int) -> None:
        await self._pin()
        if self.must_download(name):
            await self._download(name, self.commit)
        await self._record(name)

    def forget_absent(self) -> None:
        self._trust_absences = False
        for origin in filter(None, (self.local, self.remote)):
            origin.forget_absent()

    def release(self) -> None:
        self.remote.release()

    async def _record(self, name: str) -> None:
        self.version[name] = await (await self._pin()).stat(name, None)

    def _is_absent(self, name: str) -> bool:
        marker = self.home / ".no_exist" / self.commit / self.repository.folder / name
        return self._trust_absences and marker.is_file()

    async def _pin(self) -> LocalFolder:
        async with self._pinning:
            if self.local is None:
                ref = self.home / "refs" / self.commit
                if not COMMIT.fullmatch(self.commit):
                    # A request for any file, there or not, records which commit the revision names.
                    if self.refresh or not ref.is_file():
                        await self._download("config.json", self.commit)
                    if not ref.is_file():
                        raise SourceError(f"{self.label} has no config.json. Check that it names a model.")
                    self.commit = ref.read_text().strip()
                self.version[REPOSITORY] = None, self.commit
                self.remote.pin({REPOSITORY: (None, self.commit)})
                self.local = LocalFolder(
                    self.home / "snapshots" / self.commit / self.repository.folder, self.label
                )
            return self.local

    async def _download(self, name: str, revision: str) -> None:
        from huggingface_hub import errors, hf_hub_download

        require_network(self.label)
        codes: dict[type, str] = {
            errors.GatedRepoError: "GatedRepo",
            errors.RepositoryNotFoundError: "RepoNotFound",
            errors.RevisionNotFoundError: "RevisionNotFound",
        }
        path = self.repository.folder + name
        try:
            await asyncio.to_thread(hf_hub_download, self.label, path, revision=revision, token=self.token)
        except errors.LocalEntryNotFoundError as error:
            cause = error.__cause__
            if isinstance(cause, errors.HfHubHTTPError):
                if cause.response.status_code == 404:
                    return  # a mirror, which does not say why as the Hub does
                raise self._refused(name, cause.response.status_code, cause.server_message) from error
            raise SourceError(
                f"Could not get {name} of {self.label} from the Hugging Face Hub, and it is not cached. "
                "Check the name and the connection."
            ) from error
        except errors.EntryNotFoundError:
            pass
        except Exception as error:  # those of its HTTP library too, which differs between its releases
            raise self.repository.http_error(codes.get(type(error)), bool(self.token)) or SourceError(
                f"Could not get {name} of {self.label} from the Hugging Face Hub: {error}"
            ) from error

    def _refused(self, name: str, status: int, message: str | None) -> SourceError:
        remedy = "Try again later."
        if status == 403:
            token = "the token may read it" if self.token else "it needs no access token"
            remedy = f"Check that {token}, and that no proxy or mirror forbids it."
        reason = f"HTTP {status}: {message:.200}" if message else f"HTTP {status}"
        return SourceError(f"The Hugging Face Hub refused {name} of {self.label} ({reason}). {remedy}")
