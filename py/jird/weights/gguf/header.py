"""Reads the header of a GGUF file: its metadata, and where each tensor's bytes are."""

import math
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from jird.errors import CheckpointError, SourceError, UnsupportedError
from jird.io.files import Folder, to_bytes
from jird.weights.gguf.blocks import QUANTISED, TYPES
from jird.weights.tensors import FLOATS, TensorInfo

LARGEST_HEADER = 32 << 20
MAX_KEYS = 4096
MAX_TENSORS = 16384
MAX_ITEMS = 1 << 20  # in one array
LONGEST_NAME = 1024  # of a key or a tensor, in bytes
LARGEST_READ = 4 << 20

NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
TOKENS = "tokenizer.ggml.tokens"
MIN_KEY, MIN_TENSOR, MIN_ROW = 13, 32, 16  # bytes; the last is of the embedding table


@dataclass(frozen=True)
class Strings:
    """An array of strings, each decoded when it is asked for."""

    data: bytearray
    starts: "array[int]"  # of each string's length field, and then the end of the last string

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return self.data[self.starts[index] + 8 : self.starts[index + 1]].decode(errors="replace")

    def __iter__(self) -> Iterator[str]:
        data = self.data
        return (data[start + 8 : stop].decode("utf-8", "replace") for start, stop in pairwise(self.starts))

    def __repr__(self) -> str:
        return f"a list of {len(self)} strings"


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]  # numbers, strings, NumPy arrays and Strings
    tensors: dict[str, TensorInfo]


async def read_header(folder: Folder, file: str, whole: bool = True) -> Header:
    """A file that is not `whole` is one part of a model."""
    return await _Parser(folder, file, whole).header()


class _Parser:
    """A header does not state its length, and a read past the end of the file is an error.

    So each read goes as far as the file is known to go on, from the counts that have been seen so far.
    """

    def __init__(self, folder: Folder, file: str, whole: bool) -> None:
        self.folder, self.file, self.whole = folder, file, whole
        self.data = bytearray()
        self.at = 0
        self.later = 0  # bytes that must follow the item that is being read

    async def header(self) -> Header:
        start = await self.take(24)
        magic, version, tensor_count, key_count = struct.unpack("<4sIQQ", start)
        if magic != b"GGUF":
            raise CheckpointError(
                f"{self.file} in {self.folder.label} is not a GGUF file: it starts with {start!r}. "
                "If it is a web page or a Git LFS pointer, fetch the real file."
            )
        if version not in (2, 3):
            kind = f"of version {version}" if version & 0xFFFF else "big-endian"
            raise UnsupportedError(f"{self.file} is {kind}. Jird reads little-endian GGUF, versions 2 and 3.")
        self.later = self.limit(key_count, MAX_KEYS, "keys") * MIN_KEY
        self.later += self.limit(tensor_count, MAX_TENSORS, "tensors") * MIN_TENSOR

        metadata: dict[str, Any] = {}
        for _ in range(key_count):
            self.later -= MIN_KEY
            key = self.fresh(await self.string(LONGEST_NAME), metadata)
            metadata[key] = await self.value(key, rows=key == TOKENS and tensor_count > 0 and self.whole)
        entries: dict[str, tuple[list[int], int, int]] = {}
        for _ in range(tensor_count):
            self.later -= MIN_TENSOR
            name = self.fresh(await self.string(LONGEST_NAME), entries)
            axes = self.limit(await self.number("I"), 4, f"axes of {name}")
            *sizes, kind, offset = struct.unpack(f"<{axes}QIQ", await self.take(8 * axes + 12))
            entries[name] = sizes, kind, offset
        return Header(metadata, self.locate(entries, metadata.get("general.alignment", 32)))

    async def value(self, key: str, rows: bool) -> Any:
        """With `rows`, each item of an array has a row of weights further on in the file."""
        kind = await self.number("I")
        if kind == STRING:
            return await self.string(LARGEST_HEADER)
        if kind != ARRAY:
            return await self.number(self.code(key, kind))
        kind, count = (
            await self.number("I"),
            self.limit(await self.number("Q"), MAX_ITEMS, f"items in {key}"),
        )
        self.later += count * MIN_ROW * rows
        if kind == STRING:
            return await self.strings(count)
        dtype = np.dtype("<" + self.code(key, kind))
        return np.frombuffer(await self.take(count * dtype.itemsize), dtype)

    async def strings(self, count: int) -> Strings:
        """The one hot loop: a vocabulary and its merges are half a million strings."""
        data, at, starts = self.data, self.at, array("I")
        length_at, note = struct.Struct("<Q").unpack_from, starts.append
        while len(starts) < count:
            await self.fill(at + 8 * (count - len(starts)))
            last = len(data) - 8
            for _ in range(count - len(starts)):
                if at > last:
                    break
                note(at)
                at += 8 + length_at(data, at)[0]
        await self.fill(at)
        note(at)
        self.at = at
        return Strings(data, starts)

    async def string(self, longest: int) -> str:
        size = self.limit(await self.number("Q"), longest, "bytes in a string")
        return (await self.take(size)).decode(errors="replace")

    async def number(self, code: str) -> Any:
        return struct.unpack("<" + code, await self.take(struct.calcsize("<" + code)))[0]

    async def take(self, size: int) -> bytes:
        self.at += size
        await self.fill(self.at)
        return bytes(self.data[self.at - size : self.at])

    async def fill(self, stop: int) -> None:
        self.limit(stop, LARGEST_HEADER, "bytes")
        while (start := len(self.data)) < stop:
            part = await self.folder.read_range(
                self.file, start, min(stop + self.later, start + LARGEST_READ)
            )
            if part is None:
                remedy = "Check the name." if self.whole else "A split model needs all its parts together."
                raise SourceError(f"{self.folder.label} has no {self.file}. {remedy}")
            self.data += to_bytes(part)

    def locate(
        self, entries: dict[str, tuple[list[int], int, int]], alignment: object
    ) -> dict[str, TensorInfo]:
        if type(alignment) is not int or alignment < 1:
            raise self.damaged(f"general.alignment is {alignment!r:.50}")
        end = base = self.at + -self.at % alignment
        tensors = {}
        for name, (sizes, kind, offset) in sorted(entries.items(), key=lambda entry: entry[1][2]):
            dtype = TYPES.get(kind, f"type {kind}")
            if not (blocks := QUANTISED.get(dtype)) and dtype not in FLOATS:
                raise UnsupportedError(
                    f"{self.file} stores {name} as {dtype}. Jird reads {', '.join([*FLOATS, *QUANTISED])}: "
                    "choose a file such as Q4_K_M or Q8_0."
                )
            size, nbytes = (blocks.size, blocks.nbytes) if blocks else (1, FLOATS[dtype].bits // 8)
            if not sizes or sizes[0] % size or not 0 < math.prod(sizes) < 2**40:
                raise self.damaged(f"{name} has the sizes {sizes}, which no {dtype} tensor can have")
            if not end <= base + offset < 2**50:
                raise self.damaged(f"{name} overlaps another tensor, or lies past the end of any file")
            end = base + offset + math.prod(sizes) // size * nbytes
            tensors[name] = TensorInfo(self.file, dtype, tuple(reversed(sizes)), base + offset, end, blocks)
        return tensors

    def code(self, key: str, kind: int) -> str:
        if kind not in NUMBERS:
            raise self.damaged(f"{key} has a value of type {kind}")
        return NUMBERS[kind]

    def fresh(self, name: str, seen: dict[str, Any]) -> str:
        if name in seen:
            raise self.damaged(f"it lists {name!r} twice")
        return name

    def limit(self, count: int, most: int, what: str) -> int:
        if count > most:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {most:,}")
        return count

    def damaged(self, reason: str) -> CheckpointError:
        return CheckpointError(f"The header of {self.file} is damaged: {reason}. Fetch the file again.")
