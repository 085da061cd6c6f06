"""The option `column`: the columns to learn from, for all files or for each."""

import os
from pathlib import Path

from jird.documents.files import DataError
from jird.documents.tables import fold
from jird.train.settings import Choice, checked_choice

OTHERS = "*"


class ColumnChoice:
    def __init__(self, column: Choice) -> None:
        given = {} if column is None else checked_choice(column)
        by_file = given if isinstance(given, dict) else {OTHERS: given}
        self._by_file = {f: (each,) if isinstance(each, str) else tuple(each) for f, each in by_file.items()}
        self.names = {fold(name) for names in self._by_file.values() for name in names}
        self.default = self._by_file.pop(OTHERS, None)
        self._paths = {os.path.realpath(f): f for f in self._by_file if "\0" not in f}
        self._unused = set(self._by_file)

    def of(self, name: str, path: Path | None) -> tuple[str, ...] | None:
        """The columns of a file, or else of what holds it: () to leave it out, and None to find them."""
        parts = name.split("/")
        keys = [name, self._paths.get(os.path.realpath(path)) if path and self._paths else None]
        keys += ["/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]
        found = [key for key in keys if key is not None and key in self._by_file]
        self._unused.difference_update(found)
        return self._by_file[found[0]] if found else self.default

    def require_used(self, names: list[str]) -> None:
        if self._unused:
            raise DataError(
                f"Columns are chosen for {min(self._unused)!r:.200}, and the data has no such file. "
                f"It has {', '.join(map(repr, names[:20]))}."
            )
