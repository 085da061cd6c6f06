"""CSV and TSV as spreadsheets save them: with any delimiter, blank rows, and a title above the header."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice

from jird.documents.files import DataError

DELIMITERS = ",;\t|"
UNDIVIDED = "\x1f"  # the delimiter of a table of one column, whose commas are its text's own
SAMPLE = 200  # rows
LONGEST_CELL = 2**31 - 1
LATEST_HEADER = 20

_HINT = re.compile(rf'"?sep=([{DELIMITERS}])"?[^\w\n]*\n')  # Excel's
# Up to four words that start with a letter, and do not end as a sentence does.
_NAME = re.compile(r"(?=.{1,40}$)([^\W\d]|#)\S*( \S+){0,3}(?<![.!?,;…。])")
# Three words, a word that ends a sentence, or a run of a script that has no spaces.
_PROSE = re.compile(
    r"([^\W\d]\S*\s+\W*){2}[^\W\d]|[^\W\d]{2}[.!?…。\uff01\uff1f][\"'”»]?$|[\u0e00-\u0eff\u3000-\u9fff]{8}"
)
NOT_WORDS = ("nan", "na", "n/a", "null", "none", "inf", "true", "false")
LABELS = {"id", "name", "your name", "timestamp", "date", "email", "email address"}  # in many a header

Row = tuple[int, list[str]]  # the line on which it ends, and its cells


def fold(name: str) -> str:
    return name.strip().casefold()


def is_number(cell: str) -> bool:
    """Whether a cell holds an amount, a date, a time, or one of the words that stand in for a number."""
    cell = cell.strip()
    if len(cell) > 40 or cell[:1].isalpha():
        return cell.casefold() in NOT_WORDS
    return sum(map(str.isdigit, cell)) >= sum(map(str.isalpha, cell))


def is_prose(cell: str) -> bool:
    """Whether a cell holds a sentence or a phrase, and not a name or a label."""
    return bool(_PROSE.search(cell[:200].strip())) and not is_number(cell)


def is_question(cell: str) -> bool:
    return cell.rstrip().endswith(("?", "\uff1f", "\u061f"))


def read_table(text: str, known: set[str], usual: str | None) -> list[dict[str, str]]:
    """Records by the header's names, among which some `known` ones may be. Unnamed columns count from 1.

    `usual` is the likeliest delimiter, or None for a sheet that `read_sheets` wrote.
    """
    text, delimiter = _dialect(text, usual, known) if usual else (text, ",")
    rows = list(_rows(text, delimiter, strict=True))
    if not rows:
        return []
    header, rows = _find_header(rows, known)
    width = (usual and len(header)) or max([len(header), *(len(cells) for _, cells in rows)])
    names: list[str] = []
    for number, name in enumerate(header + [""] * (width - len(header)), 1):
        names.append(name if name and name not in names else f"{name} {number}".lstrip())
    for line, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise DataError(
                f"line {line:,} has {len(cells)} cells, and the header has {width}. "
                f"Put quotes around a text that holds {delimiter!r}."
            )
    # Tables that were pasted together repeat their header.
    return [dict(zip(names, cells, strict=False)) for _, cells in rows if _trimmed(cells) != header]


def header_line(text: str, usual: str) -> tuple[int, str]:
    """The number and the text of the first full row, or (0, "") if it starts with a number as data does."""
    start, delimiter = _dialect(text[:100_000], usual, set())
    if rows := list(islice(_rows(start, delimiter), LATEST_HEADER)):
        index = _first_full([_trimmed(cells) for _, cells in rows])
        (end, cells), lines = rows[index], start.split("\n")
        if not cells[0].strip()[:1].isdigit():
            return end, "\n".join(lines[end - 1 - "".join(cells).count("\n") : end])
    return 0, ""


def _dialect(text: str, usual: str, known: set[str]) -> tuple[str, str]:
    """The text, with a blank line in place of Excel's hint, and its delimiter."""
    if hint := _HINT.match(text):
        return "\n" + text[hint.end() :], hint[1]
    return text, _delimiter(text, usual, known)


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """The rows that are not blank."""
    csv.field_size_limit(LONGEST_CELL)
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

    def merit(delimiter: str) -> tuple[bool, float, int, bool]:
        rows = [cells for _, cells in islice(_rows(start, delimiter), SAMPLE)] or [[]]
        if delimiter == UNDIVIDED:
            named = any(_names(cells, known) for cells in rows[:LATEST_HEADER])
            return named and not any(_titled(start, each) for each in DELIMITERS), 0.75, 0, False
        named = any(cells[1:] and _names(cells, known) for cells in rows[:LATEST_HEADER])
        widths = list(map(len, rows))
        width = statistics.mode(reversed(widths))
        # In prose a space follows each comma. In a table it does not, and uneven rows at the top are a title.
        prose = start.count(delimiter + " ") == start.count(delimiter)
        evenness = widths.count(width) / len(widths if prose else widths[widths.index(width) :])
        # Decimal commas divide the rows as evenly as the delimiter does, but not the header.
        return named, named + (width > 1) * evenness - 0.2 * prose, widths.count(width), delimiter == usual

    return max(DELIMITERS + UNDIVIDED, key=merit)


def _titled(text: str, delimiter: str) -> bool:
    """Whether all rows but a title are divided alike, and not as prose is by its commas."""
    widths = [len(cells) for _, cells in islice(_rows(text, delimiter), SAMPLE)]
    table = set(dropwhile(lambda width: width == 1, widths))
    prose = text.count(delimiter + " ") == text.count(delimiter)
    return len(table) == 1 and widths[-2:] == [*table] * 2 and not prose


def _find_header(rows: list[Row], known: set[str]) -> tuple[list[str], list[Row]]:
    """The header, which may be missing, and the rows below it.

    It is the first row that fills the table's width, or a row of known names that is unlike those below.
    A known name alone proves nothing: a title may be "Story", and so may a label in the data.
    """
    top = [_trimmed(cells) for _, cells in rows[:LATEST_HEADER]]
    first = _first_full(top)
    for index, cells in enumerate(top):
        if not (_names(cells, known) and _all_names(cells)):
            continue
        named = [number for number, cell in enumerate(cells) if fold(cell) in known]
        if index < first:  # Some rows may have too many cells, or notes beside them.
            evident = sum(map(bool, cells)) > 1 and not _is_header(top[first:], known)
        else:
            heads_prose = _mostly(is_prose, top[index + 1 :], named[0]) and not _mostly(
                is_prose, top[:index], named[0]
            )
            evident = index == first or (
                _filled(cells) >= _typical_width(top) and (heads_prose or _heads_numbers(top[index:]))
            )
        if evident or named[1:]:
            return cells, rows[index + 1 :]
    if _is_header(top[first:], known):
        return top[first], rows[first + 1 :]
    titles = all(not _filled(cells) and _all_names(cells) for cells in top[:first])
    return [], rows[first if titles else 0 :]


def _is_header(top: list[list[str]], known: set[str]) -> bool:
    """Whether the first of these rows is unlike the others. A form's header has its questions in full."""
    cells, below = top[0], top[1:]
    if is_number(cells[0] or "A") or not _filled(cells):
        return False
    if _all_names(cells) or _names(cells, LABELS):
        return True
    if _names(cells, known) and not any(cell.endswith(".") for cell in cells):
        return True
    asks = any(map(is_question, cells)) and not any(is_question(cell) for each in below for cell in each)
    return not any(map(is_number, filter(None, cells))) and (asks or _heads_numbers(top))


def _heads_numbers(top: list[list[str]]) -> bool:
    """Whether the first of these rows has a word above a column of numbers or dates."""
    return any(
        cell and not is_number(cell) and _mostly(is_number, top[1:], at) for at, cell in enumerate(top[0])
    )


def _mostly(test: Callable[[str], bool], rows: list[list[str]], column: int) -> bool:
    filled = [cells[column] for cells in rows if cells[column:] and cells[column]]
    return 2 * sum(map(test, filled)) > len(filled)


def _first_full(top: list[list[str]]) -> int:
    """A title fills fewer cells than the table does."""
    typical = _typical_width(top)
    return next(index for index, cells in enumerate(top) if _filled(cells) >= typical)


def _typical_width(top: list[list[str]]) -> int:
    return statistics.median_high(map(_filled, top))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells[1:]))  # pandas leaves the first name of a header empty.


def _names(cells: list[str], known: set[str]) -> bool:
    return not known.isdisjoint(map(fold, cells))


def _all_names(cells: list[str]) -> bool:
    return all(map(_NAME.fullmatch, filter(None, cells)))


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]
