"""A model's folder as the cache shows it: what is cached comes from there, and the rest from its origin."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from typing import Self

from jird import host
from jird.errors import CheckpointError, JirdError, SourceError
from jird.io.files import Bytes, Folder, Origin, Version, length, to_bytes, versions_match
from jird.io.storage import StorageError, Store
from jird.weights.entries import INDEX, CacheEntry, CacheIndex, file_record, piece_record, scan, sweep
from jird.weights.pieces import Piece
from jird.weights.sources import Source

SLOWER = "The next load will fetch it again."
RECHECK_SECONDS = 10  # that a request waits for a file that was absent


class Coverage(IntEnum):
    """How much of a model the cache has."""

    NONE, PARTIAL, COMPLETE = range(3)


class CachedFolder(Folder):
    """This folder holds small reads back until `begin`, so that nothing of an invalid model is cached."""

    def __init__(
        self, source: Source, stores: list[Store] | None, matching: list[CacheEntry], outdated: set[str]
    ) -> None:
        super().__init__(source.origin.label)
        self._source = source
        self.source, self.origin = source.name, source.origin
        self.stores = stores or []
        self.quantised_only = any(store.quantised_only for store in self.stores)
        self.notice: str | None = None  # why the model could not be cached
        if stores == []:
            self.notice = f"This browser gives Jird no storage, so the model is not cached. {SLOWER}"
        self._entries = matching  # the entries that are of the origin's version
        self._outdated = outdated  # the ids of the entries of other versions
        self._sizes: dict[str, int | None] = {}
        self._pending: dict[str, bytes] = {}
        self._fetched: set[str] = set()
        self._entry: CacheEntry | None = None
        self._written = False

    @classmethod
    async def open(cls, source: Source, refresh: bool, dtype: str = "auto") -> Self:
        """Pins the source to a cached version, that of `dtype` first, unless a check finds it stale."""
        origin = source.origin
        stores = await host.open_stores() if origin.cacheable else None
        entries = await scan(stores or [], source.name)
        check = refresh or origin.on_disk or any(store.quantised_only for store in stores or [])
        version: Version = {}
        for entry in sorted(entries, key=lambda entry: (entry.index.dtype != dtype, not entry.complete)):
            if not check or await _is_current(origin, entry, refresh):
                version = entry.index.version
                break
        origin.pin(version)
        matching = [entry for entry in entries if version and versions_match(entry.index.version, version)]
        if origin.on_disk:  # another entry may hold a file that the chosen one never read
            matching = [entry for entry in matching if await origin.is_latest(entry.index.version)]
        folder = cls(source, stores, matching, {entry.id for entry in entries if entry not in matching})
        if refresh and matching:
            await folder.recheck_absent()  # a commit's file can be missing for a while
        return folder

    def for_component(self) -> "CachedFolder":
        """The same version of this folder, for weights that are loaded later, into their own entry."""
        return CachedFolder(self._source, self.stores or None, self._entries, set())

    @property
    def caching(self) -> bool:
        return bool(self.stores) and not self.notice

    @property
    def caching_code(self) -> bool:
        """Whether compiled templates and generated shaders are worth caching too."""
        return self.caching and not self.quantised_only

    @property
    def has_entries(self) -> bool:
        return bool(self._entries)

    def worth_caching(self, plan: Sequence[Piece]) -> bool:
        formats = (weight_slice.weight.format for piece in plan for weight_slice in piece.slices)
        return not self.quantised_only or any(format.group for format in formats)

    def label_coverage(self, label: str) -> Coverage:
        """How much of this version is cached under a label, such as "q4" or "q8 vision"."""
        complete = [entry.complete for entry in self._entries if entry.index.dtype == label]
        return Coverage.COMPLETE if any(complete) else Coverage.PARTIAL if complete else Coverage.NONE

    def coverage(self, plan: Sequence[Piece]) -> Coverage:
        if self._find(plan) is None:
            return Coverage.NONE
        return Coverage.PARTIAL if self.missing(plan) else Coverage.COMPLETE

    def cached_without(self, name: str) -> bool:
        """Whether the model was cached by a release that did not look for this file."""
        return bool(self._entries) and not any(name in entry.index.files for entry in self._entries)

    async def is_stale(self) -> bool:
        """Whether the version that the cache has is one that the origin no longer serves."""
        return bool(self._entries) and not await self.origin.serves(self._entries[0].index.version)

    async def read(self, name: str) -> bytes | None:
        return await self.derive(name, lambda: self.origin.read(name))

    async def read_range(self, name: str, start: int, stop: int) -> bytes | None:
        return await self.derive(f"{name}:{start}-{stop}", lambda: self.origin.read_range(name, start, stop))

    async def derive(self, key: str, make: Callable[[], Awaitable[Bytes | None]]) -> bytes | None:
        """Something small that follows from the model's files. It is made only if it is not cached."""
        for entry in self._entries:
            if key in entry.index.files and entry.index.files[key] is None:
                return self._hold(key, None)
            if (data := await entry.get(file_record(key))) is not None:
                return self._hold(key, data)
        self._fetched.add(key)
        try:
            return self._hold(key, await make())
        except CheckpointError:
            if await self.is_stale():  # so what is missing can never be had, and every load would end here
                for entry in self._entries:
                    await entry.delete()
            raise

    async def memoise(self, key: str, make: Callable[[], Awaitable[bytes]]) -> bytes:
        # An earlier release's entry is left as it is: a full disk could lose an index that is rewritten.
        return await make() if self.cached_without(key) else await self.derive(key, make) or b""

    async def recheck_absent(self) -> bool:
        """Asks the origin again for the files that were absent, and caches them. True if any turns up."""

        async def recheck(name: str) -> bool:
            with suppress(JirdError, TimeoutError):  # the caller's own error about the absent file says more
                if (data := await asyncio.wait_for(self.origin.read(name), RECHECK_SECONDS)) is not None:
                    await self._add_file(name, data)
                    return True
            return False

        listings = [self._sizes, *(entry.index.files for entry in self._entries)]
        absent = {key for sizes in listings for key, size in sizes.items() if size is None and ":" not in key}
        self.origin.forget_absent()
        try:
            return any(await asyncio.gather(*map(recheck, absent)))
        finally:
            self.origin.release()

    def forget(self, key: str) -> None:
        """Does not cache a read, since what was derived from it will serve."""
        self._sizes.pop(key, None)
        self._pending.pop(key, None)

    def missing(self, plan: Sequence[Piece]) -> list[Piece]:
        entry = self._find(plan)
        return [piece for piece in plan if not entry or piece_record(piece.key) not in entry.present]

    def download_bytes(self, plan: Sequence[Piece]) -> int:
        reads = (read for piece in self.missing(plan) for read in piece.reads)
        return sum(stop - start for file, start, stop in reads if self.origin.must_download(file))

    async def begin(self, plan: Sequence[Piece], dtype: str) -> None:
        """Chooses the entry for these pieces, and writes the small reads to it."""
        held, fetched, self._pending, self._fetched = self._pending, self._fetched, {}, set()
        if not (self.stores and self.worth_caching(plan)):
            return
        pieces = {piece.key: piece.packed_bytes for piece in plan}
        version = dict(self.origin.version)
        index = CacheIndex(self.source, dtype, time.time(), version, dict(self._sizes), pieces)
        if entry := self._find(plan):
            # Another kind of load, such as training, reads other small files, which must stay listed.
            files = entry.index.files.items()
            earlier = {key: size for key, size in files if size is None or file_record(key) in entry.present}
            index = replace(index, created=entry.index.created, files=earlier | index.files)
        else:
            entry = CacheEntry(self.stores[0], index.choose_id(self._outdated), index, set())
            self._entries.append(entry)
            fetched.add(INDEX)
        self._entry, changed, entry.index = entry, index != entry.index, index
        if changed or not entry.complete:  # another tab may have added to it since, or deleted it
            with suppress(StorageError):
                entry.present = set(await entry.store.records(entry.id))
        if changed or INDEX in fetched or INDEX not in entry.present:
            await self._put(INDEX, index.encode())
        for key, data in held.items():
            if key in fetched or file_record(key) not in entry.present:
                await self._put(file_record(key), data)

    def has(self, piece: Piece) -> bool:
        return self._entry is not None and piece_record(piece.key) in self._entry.present

    async def get(self, piece: Piece) -> Bytes | None:
        packed = await self._entry.get(piece_record(piece.key)) if self._entry else None
        return packed if packed is not None and length(packed) == piece.packed_bytes else None

    async def put(self, piece: Piece, packed: Bytes) -> None:
        await self._put(piece_record(piece.key), packed)

    async def finish(self) -> None:
        """Once an entry has been filled, deletes those that it replaces, and those of deleted folders."""
        if not (self._written and (entry := self._entry) and entry.complete):
            return
        ours, entries = entry.index, await scan(self.stores)
        await sweep(self.stores, entries)
        for other in entries:
            theirs = other.index
            alike = other.id != entry.id and (theirs.source, theirs.dtype) == (ours.source, ours.dtype)
            replaced = (alike or other.id in self._outdated) and theirs.created < ours.created
            if replaced or (self.quantised_only and _is_deleted_path(theirs.source)):
                await other.delete()

    async def discard(self) -> None:
        """Deletes an entry that can never be completed."""
        if self._entry:
            await self._entry.delete()

    async def _add_file(self, name: str, data: bytes) -> None:
        self._sizes[name] = len(data)
        for entry in self._entries:
            if name in entry.index.files:
                entry.index.files[name], entry.index.version[name] = len(data), self.origin.version.get(name)
                with suppress(StorageError):
                    await entry.put(file_record(name), data)
                    await entry.put(INDEX, entry.index.encode())

    def _find(self, plan: Sequence[Piece]) -> CacheEntry | None:
        keys = {piece.key for piece in plan}
        return next((entry for entry in self._entries if entry.index.pieces.keys() == keys), None)

    def _hold(self, key: str, found: Bytes | None) -> bytes | None:
        data = None if found is None else to_bytes(found)
        self._sizes[key] = None if data is None else len(data)
        if data is not None and self.stores:
            self._pending[key] = data
        return data

    async def _put(self, record: str, data: Bytes) -> None:
        if self.caching and (entry := self._entry):
            try:
                await entry.put(record, data)
            except StorageError as error:
                cost = "The next load will quantise it again." if self.quantised_only else SLOWER
                failure = f"The model could not be cached in {entry.store.place}, as {error}. {cost}"
                self.notice = self.notice or failure
            else:
                self._written = True


async def _is_current(origin: Origin, entry: CacheEntry, refresh: bool) -> bool:
    """Whether an entry is of the origin's latest version. A complete one stands in for a failing server."""
    try:
        return await origin.is_latest(entry.index.version)
    except SourceError:
        if refresh or origin.on_disk or not entry.complete:
            raise
        return True


def _is_deleted_path(source: str) -> bool:
    return os.path.isabs(source) and not os.path.exists(source)  # noqa: PTH110, PTH117 (these never raise)
