"""Reads the header of a safetensors file: where each tensor's bytes are."""

import json
import math
from typing import Any

from jird.errors import CheckpointError
from jird.host import Folder, to_bytes
from jird.weights.stored import FLOATS, Stored

LARGEST_HEADER = 16 << 20
BITS = {"I32": 32, "U32": 32} | {name: format.bits for name, format in FLOATS.items()}


async def read_header(folder: Folder, file: str) -> dict[str, Stored] | None:
    """The tensors by name, or None if there is no such file."""
    prefix = await folder.read_range(file, 0, 8)
    if prefix is None:
        return None
    size = int.from_bytes(to_bytes(prefix), "little")
    if not 2 <= size <= LARGEST_HEADER:
        raise CheckpointError(
            f"{file} in {folder.label} is not a safetensors file: it starts with {to_bytes(prefix)!r}. "
            "If it is a web page or a Git LFS pointer, fetch the real file."
        )
    header = await folder.read_range(file, 8, 8 + size)
    return None if header is None else parse_header(file, to_bytes(header))


def parse_header(file: str, header: bytes) -> dict[str, Stored]:
    try:
        entries = dict(json.loads(header).items())
    except (ValueError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"The header of {file} is damaged ({error}). Fetch the file again.") from error
    entries.pop("__metadata__", None)
    tensors = {name: _entry(file, name, entry, 8 + len(header)) for name, entry in entries.items()}
    end = 0
    for name, stored in sorted(tensors.items(), key=lambda item: (item[1].start, item[1].stop)):
        if stored.start < end:
            raise CheckpointError(f"In {file}, {name} overlaps the tensor before it. Fetch the file again.")
        end = stored.stop
    return tensors


def _entry(file: str, name: str, entry: Any, base: int) -> Stored:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [start, stop]} if len(
            shape
        ) <= 8 and all(type(number) is int and number >= 0 for number in (*shape, start, stop)):
            if dtype not in BITS or math.prod(shape) * BITS[dtype] == (stop - start) * 8:
                return Stored(file, dtype, tuple(shape), base + start, base + stop)
    raise CheckpointError(f"The header of {file} has a damaged entry for {name}. Fetch the file again.")
