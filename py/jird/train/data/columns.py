"""Decides which columns of a file's records to learn from. Where that is unclear, it asks."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jird.documents.files import DataError
from jird.documents.tables import fold, is_number, is_prose, is_question
from jird.train.data.chats import is_chat

Shape = tuple[str, ...]  # folded names: the column of a text or a chat, or those of a question and its answer

TEXT_COLUMNS = ("text", "content", "body", "document", "story", "article", "sentence")
CHAT_COLUMNS = ("messages", "conversations", "conversation", "chat")
PAIRS = (
    *((asked, "chosen") for asked in ("prompt", "question", "instruction", "input")),
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("user", "assistant"),
    ("input", "output"),
)
EXCHANGES = (*PAIRS, *((asked + "s", answer + "s") for asked, answer in PAIRS))
SHAPES: tuple[Shape, ...] = (*zip(CHAT_COLUMNS), *EXCHANGES, ("chosen",), *zip(TEXT_COLUMNS))
KNOWN_COLUMNS = {name for shape in SHAPES for name in shape}
SAMPLE = 200  # cells of a column, from all over it


class NoTextError(DataError):
    """A table has nothing to read, such as one of numbers."""


class NoColumnError(DataError):
    """A file lacks a column that the user has named."""


@dataclass
class Column:
    name: str
    cells: list[str] = field(default_factory=list)  # the texts that are not blank
    chats: int = 0

    def share(self, test: Callable[[str], bool]) -> float:
        sample = self.cells[:: len(self.cells) // SAMPLE + 1]
        return sum(map(test, sample)) / max(len(sample), 1)

    @property
    def prose(self) -> bool:
        """Whether it holds more than names, labels and numbers."""
        return bool(self.chats) or self.share(is_prose) >= 1 / 3

    @property
    def worded(self) -> bool:
        return bool(self.chats) or (bool(self.cells) and self.share(is_number) <= 1 / 2)


class Columns:
    """The columns of some records. Each record is read by its own, so a file may mix texts and chats."""

    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        self.all: dict[str, Column] = {}
        self._layouts = Counter(map(_layout, records))  # each set of names that some records fill
        for record in records:
            for name, value in record.items():
                if isinstance(value, str | int | float) or is_chat(value):
                    column = self.all.get(key := fold(str(name))) or self.all.setdefault(
                        key, Column(str(name))
                    )
                    column.chats += is_chat(value)
                    if isinstance(value, str) and value and not value.isspace():
                        column.cells.append(value)
        self._shapes: dict[frozenset[str], Shape] = {}
        self.guessed = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.all.values()]

    @property
    def chosen(self) -> str:
        shapes = dict.fromkeys(self._shapes.values())
        return ", ".join(
            " and ".join(self.all[n].name if n in self.all else n for n in each) for each in shapes
        )

    @property
    def unused(self) -> list[str]:
        """The names of the columns that hold text which is not learned."""
        used = {name for shape in self._shapes.values() for name in (*shape, *_companions(shape))}
        return [column.name for name, column in self.all.items() if name not in used and column.prose]

    def shape(self, record: Mapping[Any, Any]) -> Shape:
        return self._shapes[_layout(record)]

    def choose(self, given: Sequence[str] | None) -> None:
        if given:
            if missing := [name for name in given if fold(name) not in self.all]:
                raise NoColumnError(f"it has no column {missing[0]!r}. Choose one of {self._choices}.")
            self._shapes = dict.fromkeys(self._layouts, tuple(map(fold, given)))
            return
        shapes = [shape for shape in SHAPES if shape[1:] or self._holds_documents(shape[0])]
        known = {
            layout: shape
            for layout in self._layouts
            if (shape := next(filter(layout.issuperset, shapes), None))
        }
        usual = known[max(known, key=self._layouts.__getitem__)] if known else self._guess()
        for layout in self._layouts if known else ():
            strange = sorted(n for n in layout.difference(*known) if n in self.all and self.all[n].prose)
            if layout not in known and strange:
                raise DataError(
                    f"some rows have {' and '.join(map(repr, usual))}, and others have "
                    f"{self.all[strange[0]].name!r} instead. Give those in a file of their own."
                )
        self._shapes = dict.fromkeys(self._layouts, usual) | known

    def _holds_documents(self, name: str) -> bool:
        """A column named "Story" or "Article" may hold only a title or a number, beside the text itself."""
        if (column := self.all.get(name)) is None or column.prose:
            return column is not None
        if name in ("text", "chosen"):
            return column.share(is_number) < 1 or not any(each.prose for each in self.all.values())
        return column.worded and not any(each.prose for each in self.all.values())

    def _guess(self) -> Shape:
        """The one column that holds text, if the others only label it."""
        worded = {name: column for name, column in self.all.items() if column.worded}
        if not worded:
            raise NoTextError(
                "no column holds text, and a language model cannot learn from a table of numbers. "
                'Give sentences, or records such as {"text": "Once upon a time"}.'
            )
        if len(self.all) == 1:
            return (*worded,)
        sizes = {name: sum(map(len, column.cells)) + column.chats for name, column in worded.items()}
        match [name for name, column in worded.items() if column.prose]:
            case [name] if worded[name].share(
                is_question
            ) < 1 / 2 and (  # Short answers are beside questions.
                worded[name].chats or all(sizes[name] >= 2 * sizes[other] for other in sizes if other != name)
            ):
                self.guessed = bool(worded.keys() - {name})
                return (name,)
        raise DataError(
            f"it is unclear which column holds the text. Choose one of {self._choices}, "
            "or two for a question and its answer."
        )

    @property
    def _choices(self) -> str:
        return ", ".join(f"{name!r:.80}" for name in self.names[:20])


def _companions(shape: Shape) -> Shape:
    """The columns that are read along with these, if a record has them."""
    return ("system", "tools", *(("input", "context") if shape[0].startswith("instruction") else ()))


def _layout(record: Mapping[Any, Any]) -> frozenset[str]:
    return frozenset(fold(str(name)) for name, value in record.items() if value is not None)
