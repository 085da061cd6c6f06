"""Finds the documents in a file's rows: texts, or chats in any of their usual shapes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jird.documents.files import DataError
from jird.documents.tables import fold
from jird.errors import JirdError
from jird.train.data.chats import Chat, from_json, is_chat, read_chat
from jird.train.data.columns import KNOWN_COLUMNS, Columns, NoTextError, Shape

_SURROGATE = re.compile("[\ud800-\udfff]")
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


@dataclass
class Documents:
    texts: list[str] = field(default_factory=list)
    chats: list[Chat] = field(default_factory=list)
    columns: Columns = field(default_factory=lambda: Columns([]))
    empty: int = 0  # rows with no text, or no answer to learn

    def gather(self, rows: list[Any], chosen: Sequence[str] | None) -> None:
        """Adds the documents in some rows. `columns` is set even on failure, for the user to choose."""
        rows = _unwrap(list(map(_without_arrays, rows)))
        if records := [row for row in rows if isinstance(row, Mapping)]:
            self.columns = Columns(records)
            self.columns.choose(chosen)
        cells = (cell for row in rows for cell in (row.values() if isinstance(row, Mapping) else [row]))
        if any(rows) and not chosen and all(isinstance(cell, int | float) for cell in cells):
            raise NoTextError("it holds numbers, and a language model learns from text. Give texts.")
        for number, row in enumerate(rows, 1):
            try:
                self._add(_pick(_folded(row), self.columns.shape(row)) if isinstance(row, Mapping) else row)
            except JirdError as error:
                raise DataError(f"in row {number:,}, {error}" if rows[1:] else str(error)) from None

    def _add(self, value: Any) -> None:
        if is_chat(value):
            chat = value if isinstance(value, Chat) else read_chat(value)
            for message in chat:
                _check(message["content"])
            if chat.answered:
                self.chats.append(chat)
                return
        elif text := _text(value):
            self.texts.append(_check(text))
            return
        self.empty += 1


def _without_arrays(row: Any) -> Any:
    """NumPy's arrays and numbers as Python's, also in a record: pandas gives a list of messages as one."""
    if isinstance(row, Mapping) and any(hasattr(value, "tolist") for value in row.values()):
        return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
    return row.tolist() if hasattr(row, "tolist") else row


def _unwrap(rows: list[Any]) -> list[Any]:
    """The rows of a JSON file that is one value: a list, a list inside an object, or an object of columns."""
    if is_chat(rows):
        return [rows]
    if len(rows) != 1:
        return rows
    value = rows[0]
    if not isinstance(value, Mapping):
        return value if isinstance(value, list) and not is_chat(value) else rows
    lists = {name: each for name, each in value.items() if isinstance(each, list) and each}
    longest = max((len(each) for each in value.values() if isinstance(each, str)), default=0)
    # One record may have lists beside its text, such as its tags.
    if not lists or any(map(is_chat, lists.values())) or longest > len(str([x[:20] for x in lists.values()])):
        return rows
    if tables := [each for each in lists.values() if isinstance(each[0], Mapping | list)]:
        return [row for table in tables for row in table]
    if any(isinstance(each, str) and name in KNOWN_COLUMNS for name, each in _folded(value).items()):
        return rows
    if len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [row for each in lists.values() for row in each]


def _pick(record: dict[str, Any], shape: Shape) -> Chat | str:
    *asked, answer = (_parsed(record.get(name)) for name in shape)
    if not asked and not is_chat(answer):
        return _text(answer)
    if shape[0].startswith("instruction") and (given := _text(record.get("input") or record.get("context"))):
        asked = [f"{_text(question)}\n\n{given}" for question in asked]
    messages = _turns("assistant", answer)
    # A preferred answer is often the whole chat, with its prompt once more.
    if asked and not (is_chat(answer) and read_chat(answer)[0]["role"] in ("system", "user")):
        messages = (question := _turns("user", asked[0])) and question + messages
    system = record.get("system")
    if messages and is_chat(system):
        messages, system = [*system, *messages], None
    return read_chat(messages, _text(system), record.get("tools")) if messages else ""


def _parsed(cell: Any) -> Any:
    return from_json(cell, "the chat") if isinstance(cell, str) and _CHAT_AS_TEXT.match(cell) else cell


def _turns(role: str, value: Any) -> list[Any]:
    if is_chat(value):
        return list(value)
    return [{"role": role, "content": text}] if (text := _text(value)) else []


def _folded(record: Mapping[Any, Any]) -> dict[str, Any]:
    return {fold(str(name)): value for name, value in record.items()}


def _text(value: Any) -> str:
    """Anything but a string or a number would be learned in its printed form."""
    if isinstance(value, str | int | float):
        return str(value).replace("\r\n", "\n").strip() if value == value else ""  # NaN is pandas' blank.
    if value is None or (isinstance(value, list | tuple | Mapping) and not value):
        return ""
    raise DataError(f"{value!r:.60} is neither a text nor a list of messages. Give one of those.")


def _check(text: str) -> str:
    if "\0" in text:
        raise DataError("the text holds NUL bytes, as a binary file does. Save it as plain UTF-8 text.")
    if not text.isascii() and (half := _SURROGATE.search(text)):
        raise DataError(f"the text holds half of a character, \\u{ord(half[0]):x}. Remove it.")
    return text
