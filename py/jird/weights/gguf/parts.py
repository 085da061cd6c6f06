"""A model that `llama-gguf-split` has cut into several files. The first has all the metadata."""

import re

from jird.errors import CheckpointError, SourceError
from jird.io.files import Folder
from jird.together import together
from jird.weights.config import Config
from jird.weights.gguf.header import MAX_TENSORS, Header, read_header

PART = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
MAX_PARTS = 512
READS = 8  # headers at once


def first_part(file: str) -> str:
    """A file that is not named as a part is its own first."""
    return PART.sub(r"\g<stem>-00001-of-\g<count>\g<suffix>", file) if PART.fullmatch(file) else file


async def read_parts(folder: Folder, file: str) -> Header:
    """The metadata of a file, and the tensors of all its parts."""
    name = PART.fullmatch(file)
    first = await read_header(folder, file, whole=not name or int(name["count"]) == 1)
    split = Config(first.metadata, file=file)
    count = split.count("split.count", 0, 0, MAX_PARTS)
    if count <= 1:
        return first
    number = split.count("split.no", least=0) + 1
    if not name or (number, count) != (1, int(name["count"])) or int(name["number"]) != 1:
        raise SourceError(
            f"{file} is part {number} of {count}. Keep the parts together, under the names that they came "
            f"with, and give the first, whose name ends in -00001-of-{count:05}.gguf."
        )
    files = [f"{name['stem']}-{n:05}-of-{count:05}{name['suffix']}" for n in range(2, count + 1)]
    tensors, total = dict(first.tensors), split.count("split.tensors.count", most=MAX_TENSORS)
    for start in range(0, len(files), READS):
        some = files[start : start + READS]
        headers = await together(*(read_header(folder, each, whole=False) for each in some))
        for index, (each, header) in enumerate(zip(some, headers, strict=True), start + 1):
            found = [header.metadata.get(f"split.{key}") for key in ("no", "count", "tensors.count")]
            numbers = [value for value in found if isinstance(value, int)]
            repeated = not tensors.keys().isdisjoint(header.tensors)
            tensors |= header.tensors
            if numbers != [index, count, total] or repeated or len(tensors) > total:
                raise CheckpointError(
                    f"{each} is not part {index + 1} of the model in {file}. Fetch all the parts again."
                )
    if len(tensors) != total:
        raise CheckpointError(
            f"The parts of {file} have {len(tensors)} tensors, not {total}. Fetch all the parts again."
        )
    return Header(first.metadata, tensors)
