"""Reads what a user gives to train on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jird import host
from jird.documents import files
from jird.documents.files import Allowance, DataError, LimitError
from jird.errors import RequestError
from jird.train.data import sources
from jird.train.data.chats import Chat
from jird.train.data.choice import ColumnChoice
from jird.train.data.columns import NoColumnError, NoTextError
from jird.train.data.formats import SUFFIXES, is_listed, is_source, read_parts
from jird.train.data.rows import Documents
from jird.train.settings import Choice

MAX_BYTES = 200_000_000  # of all files together, and again of all that is unpacked from them
MAX_FILES = 20_000
DEEPEST_ZIP = 2
PREVIEW = 240  # characters
NAMED = 3  # files in a run's label, and in its notices


@dataclass(frozen=True)
class DataFile:
    """A summary of the training data in one file."""

    name: str
    texts: int = 0
    chats: int = 0
    characters: int = 0
    columns: tuple[str, ...] = ()  # those that `column` could name
    column: str | None = None  # what was read
    preview: str = ""
    skipped: str = ""  # what was left out, and why
    problem: str = ""  # why it cannot be trained on


@dataclass
class Corpus:
    texts: list[str] = field(default_factory=list)
    chats: list[Chat] = field(default_factory=list)  # each has an assistant's turn
    files: list[DataFile] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # of what was guessed or left out in a table

    @property
    def label(self) -> str:
        names = [file.name for file in self.files if file.characters]
        return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if names[NAMED:] else "")


async def read_corpus(data: object, column: Choice = None) -> Corpus:
    """Reads training data: a path, picked files, or a list of paths, records and lists of messages."""
    corpus = await _Reader(column).read(data)
    if problem := next((file.problem for file in corpus.files if file.problem), None):
        raise DataError(problem)
    if not (corpus.texts or corpus.chats):
        raise DataError(
            f"The data holds no text. Give source code, or files that end in {', '.join(SUFFIXES)}."
        )
    if more := corpus.notices[NAMED + 1 :]:
        corpus.notices[NAMED:] = [f"There are such notes on {len(more) + 1:,} more files."]
    return corpus


async def describe_data(data: object, column: Choice = None) -> list[DataFile]:
    """What training would find in each file. A file that it would refuse has a `problem`."""
    return (await _Reader(column).read(data)).files


class _Reader:
    def __init__(self, column: Choice) -> None:
        self.choice = ColumnChoice(column)
        self.corpus = Corpus()
        self.given, self.unpacked = (
            Allowance(MAX_BYTES, MAX_FILES, "Train on a part of it.") for _ in range(2)
        )
        self.path: Path | None = None  # of the file that is being read
        self.lacking: dict[int, str] = {}  # by a file's number, that it lacks the columns chosen for all
        self.matched = False  # whether any file has those

    async def read(self, data: object) -> Corpus:
        if (picked := host.picked_files(data)) is not None:
            await self._picked(picked)
        else:
            await self._items([data] if isinstance(data, str | os.PathLike | Mapping) else data)
        described = self.corpus.files
        for number, problem in () if self.matched else self.lacking.items():
            described[number] = replace(described[number], problem=problem)
        if not any(file.problem for file in described):
            self.choice.require_used([file.name for file in described])
        return self.corpus

    async def _picked(self, picked: list[tuple[str, Any]]) -> None:
        picked = sorted((each for each in picked if not sources.is_clutter(each[0])), key=lambda x: x[0])
        for name, file in picked:
            self.given.take(name, file.size if "/" not in name or is_listed(name) else 0, 1)
        for name, file in picked:
            found = "/" in name
            await self._file(
                name, await files.read_picked(name, file) if is_listed(name) or not found else b"", found
            )

    async def _items(self, items: object) -> None:
        if not isinstance(items, list | tuple):
            raise RequestError(f"The data must be a path or a list, not {type(items).__name__}.")
        paths = [x for item in items if isinstance(item, str | os.PathLike) for x in sources.on_disk(item)]
        for name, path, found in paths:
            if not found or is_listed(name):
                self.given.take(name, path.stat().st_size, 1)
        for name, self.path, found in paths:
            await self._file(name, files.read_path(self.path) if is_listed(name) or not found else b"", found)
        self.path = None
        if rows := [item for item in items if not isinstance(item, str | os.PathLike)]:
            self._rows("The data", rows, found=False)

    async def _file(self, name: str, data: bytes, found: bool, depth: int = 0) -> None:
        """A file that was only `found`, in a folder or an archive, may be empty or of another kind."""
        try:
            if self.choice.of(name, self.path) == ():
                self.corpus.files.append(DataFile(name, skipped="It is left out."))
            elif found and not is_listed(name):
                self.corpus.files.append(DataFile(name, skipped="Jird does not read this kind of file."))
            elif files.suffix(name) != ".zip":
                parts = await read_parts(name, data, self.choice.names, self.unpacked)
                del data
                for part, rows in parts.items():
                    self._rows(part, rows, found or part != name)
            elif depth == DEEPEST_ZIP:
                raise DataError(f"archives are nested more than {depth} deep. Unpack this one.")
            else:
                for member, content in sources.members(files.open_zip(name, data, self.unpacked)):
                    await self._file(f"{name}/{member}", content, True, depth + 1)
        except LimitError:
            raise
        except DataError as error:
            binary = found and is_source(name)  # such as a video that ends in .ts
            problem = DataFile(name, problem=f"{name}: {error}")
            self.corpus.files.append(DataFile(name, skipped=_sentence(error)) if binary else problem)

    def _rows(self, name: str, rows: list[Any], found: bool) -> None:
        documents, problem, notes = Documents(), "", []
        try:
            if (chosen := self.choice.of(name, self.path)) == ():
                notes.append("It is left out.")
            else:
                self._gather(name, documents, rows, chosen)
                if not (documents.texts or documents.chats):
                    raise NoTextError("it holds no text, and no chat with an assistant's answer.")
        except DataError as error:
            if found and isinstance(error, NoTextError):
                notes.append(_sentence(error))
            else:
                problem = f"{name}: {error}"
        texts, chats, columns = documents.texts, documents.chats, documents.columns
        if (texts or chats) and not problem:
            if documents.empty:
                notes.append(f"Rows without a text or an answer: {documents.empty:,}.")
            if unused := not chosen and columns.unused:
                notes.append(f"Not used: {', '.join(unused[:20])}.")
            if notes or columns.guessed:
                source = f" from {columns.chosen}" if columns.chosen else ""
                self.corpus.notices.append(" ".join([f"{name} is read{source}.", *notes]))
        self.corpus.texts += texts
        self.corpus.chats += chats
        first = [f"{each['role']}: {each['content'][:PREVIEW]}" for each in chats[0]] if chats else []
        self.corpus.files.append(
            DataFile(
                name,
                len(texts),
                len(chats),
                sum(map(len, texts)) + sum(len(message["content"]) for chat in chats for message in chat),
                tuple(columns.names),
                columns.chosen or None,
                "\n".join(first or texts[:1])[:PREVIEW],
                " ".join(notes),
                problem,
            )
        )

    def _gather(self, name: str, documents: Documents, rows: list[Any], chosen: Sequence[str] | None) -> None:
        """Columns that were chosen for all files apply to those that have them."""
        for_all = chosen is not None and chosen is self.choice.default
        try:
            documents.gather(rows, chosen)
            self.matched |= for_all and bool(documents.columns.all)
        except NoColumnError as error:
            if not for_all:
                raise
            self.lacking[len(self.corpus.files)] = f"{name}: {error}"
            documents.gather(rows, None)


def _sentence(error: DataError) -> str:
    return str(error)[:1].upper() + str(error)[1:]
