"""CSV and TSV as spreadsheets save them: with any delimiter, blank rows, and a title above the header."""

import csv
import io
import re
import statistics
from collections.abc import Iterator
from itertools import islice

from jird.train.data.files import MOST_BYTES, DataError
from jird.train.data.rows import KNOWN_COLUMNS, fold

DELIMITERS = ",;\t|"
UNDIVIDED = "\x1f"  # the delimiter of a table of one column, whose commas are its text's own
SAMPLE = 200  # rows
LATEST_HEADER = 20

_HINT = re.compile(rf'"?sep=([{DELIMITERS}])"?[^\w\n]*\n')  # Excel's
# Up to four words that start with a letter, and do not end as a sentence does.
_NAME = re.compile(r"(?=.{1,40}$)([^\W\d]|#)\S*( \S+){0,3}(?<![.!?,;…。])")

Row = tuple[int, list[str]]  # the line on which it ends, and its cells


def read_table(text: str, column: str | None, usual: str) -> list[dict[str, str]]:
    """Records by the header's names. Columns without a name go by their numbers, from 1."""
    csv.field_size_limit(MOST_BYTES)
    known = KNOWN_COLUMNS | ({fold(column)} if column else set())
    if hint := _HINT.match(text):
        delimiter, text = hint[1], "\n" + text[hint.end() :]
    else:
        delimiter = _delimiter(text, usual, known)
    rows = list(_rows(text, delimiter, strict=True))
    if not rows:
        return []
    header, rows = _find_header(rows, known)
    width = len(header) or max(len(cells) for _, cells in rows)
    names: list[str] = []
    for number, name in enumerate(header or [""] * width, 1):
        names.append(name if name and name not in names else f"{name} {number}".lstrip())
    for line, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise DataError(
                f"line {line:,} has {len(cells)} cells, and the header has {width}. "
                f"Put quotes around a text that holds {delimiter!r}."
            )
    # Tables that were pasted together repeat their header.
    return [dict(zip(names, cells, strict=False)) for _, cells in rows if _trimmed(cells) != header]


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """The rows that are not blank."""
    # Tab-separated exports often leave their quotes as they are, so that a text may start with one.
    raw = delimiter in "\t" + UNDIVIDED and not _quotes(text, delimiter)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quotechar=None if raw else '"',
        skipinitialspace=True,
        strict=strict,
    )
    line = 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, cells
            line = reader.line_num
    except csv.Error as error:
        raise DataError(
            f'the row at line {line + 1:,} has a stray quote ({error}). In a quoted text, write " as "".'
        ) from None


def _quotes(text: str, delimiter: str) -> bool:
    """Whether the table keeps CSV's rules of quoting."""
    try:
        for _ in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _delimiter(text: str, usual: str, known: set[str]) -> str:
    """The one that shows a known name in the header, or else cuts the rows most evenly."""
    start = text[:1_000_000]

    def merit(delimiter: str) -> tuple[bool, float, bool]:
        rows = [cells for _, cells in islice(_rows(start, delimiter), SAMPLE)] or [[]]
        if delimiter == UNDIVIDED:
            return any(_names(cells, known) for cells in rows[:LATEST_HEADER]), 0.75, False
        named = any(cells[1:] and _names(cells, known) for cells in rows[:LATEST_HEADER])
        widths = list(map(len, rows))
        width = statistics.mode(reversed(widths))
        # In prose a space follows each comma. In a table it does not, and uneven rows at the top are a title.
        prose = start.count(delimiter + " ") == start.count(delimiter)
        evenness = widths.count(width) / len(widths if prose else widths[widths.index(width) :])
        return named, named + (width > 1) * evenness - 0.2 * prose, delimiter == usual

    return max(DELIMITERS + UNDIVIDED, key=merit)


def _find_header(rows: list[Row], known: set[str]) -> tuple[list[str], list[Row]]:
    """The header, which may be missing, and the rows below it."""
    top = [_trimmed(cells) for _, cells in rows[:LATEST_HEADER]]
    # A title fills fewer cells than the table does. pandas leaves the first name of a header empty.
    filled = [sum(map(bool, cells[1:])) for cells in top]
    typical = sorted(filled)[len(filled) // 2]
    first = next(index for index, count in enumerate(filled) if count >= typical)
    for index, cells in enumerate(top):
        if _names(cells, known) and (_all_names(cells) or (index <= first and not cells[0].isdigit())):
            return cells, rows[index + 1 :]
    if typical and _all_names(top[first]):
        return top[first], rows[first + 1 :]
    return [], rows


def _names(cells: list[str], known: set[str]) -> bool:
    return not known.isdisjoint(map(fold, cells))


def _all_names(cells: list[str]) -> bool:
    return all(map(_NAME.fullmatch, filter(None, cells)))


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]
