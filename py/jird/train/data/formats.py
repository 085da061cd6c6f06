"""What each kind of file holds: one text, or rows. A library is loaded when a file first needs it."""

import html
import io
import json
import re
from typing import Any

from jird import host
from jird.documents.excel import read_sheets
from jird.documents.files import Allowance, DataError, decode, open_zip, parsing, suffix
from jird.documents.markup import html_to_text, word_to_html
from jird.documents.pdf import read_pages
from jird.documents.progress import Reporter
from jird.documents.reader import WEB_PAGES, WORKBOOKS, plain_text, require_readable
from jird.documents.tables import read_table
from jird.io.nesting import DEEPEST, too_deep
from jird.train.data.columns import KNOWN_COLUMNS

TEXTS = (".txt", ".text", ".md", ".markdown")
TABLES = (".csv", ".tsv")
JSONS = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*TEXTS, *TABLES, *JSONS, *WORKBOOKS, ".pdf", ".docx", ".parquet", ".zip")
SOURCES = (
    ".asm .bat .c .cc .cjs .clj .cpp .cs .css .cu .cxx .dart .el .erl .ex .exs .f90 .fs .gd .glsl .go "
    ".h .hpp .hs .ino .java .jl .js .jsx .kt .lisp .lua .m .mjs .ml .nim .pas .php .pl .ps1 .py .pyi .r .rb "
    ".rs .rst .scala .scm .scss .sh .sql .svelte .swift .tex .toml .ts .tsx .vb .vue .wgsl .yaml .yml .zig"
)

_GAP = re.compile(r"[\s\ufeff]*")


def is_source(name: str) -> bool:
    return suffix(name) in SOURCES.split() or suffix(name) in WEB_PAGES


def is_listed(name: str) -> bool:
    """Whether a file is read even if it is only found in a folder. Any other must be named, and be text."""
    return suffix(name) in SUFFIXES or is_source(name)


async def read_parts(name: str, data: bytes, chosen: set[str], allowance: Allowance) -> dict[str, list[Any]]:
    """The rows of a file, or of each of its sheets, by name. `chosen` columns help to find a header."""
    known = KNOWN_COLUMNS | chosen
    if suffix(name) not in WORKBOOKS:
        return {name: await _rows(name, data, known, allowance)}
    open_zip(name, data, allowance)
    sheets = await read_sheets(name, data, allowance, Reporter(), verbatim=True)
    filled = {title: read_table(text, known, None) for title, text in sheets.items() if text}
    if len(filled) < 2:
        return {name: next(iter(filled.values()), [])}
    return {f"{name}/{title}": rows for title, rows in filled.items()}


async def _rows(name: str, data: bytes, known: set[str], allowance: Allowance) -> list[Any]:
    """A document is one row, which is its text."""
    kind = suffix(name)
    if kind in TEXTS:
        return [decode(data)]
    if kind in TABLES:
        return read_table(decode(data), known, "\t" if kind == ".tsv" else ",")
    if kind in JSONS:
        return _json(decode(data))
    if kind == ".pdf":
        return ["\n\n".join(filter(None, await read_pages(name, data, allowance, Reporter())))]
    if kind == ".docx":
        return [await _docx(name, data, allowance)]
    if kind == ".parquet":
        return await _parquet(name, data, allowance)
    require_readable(kind)
    return [html_to_text(plain_text(data)) if kind in WEB_PAGES else plain_text(data)]


def _json(text: str) -> list[Any]:
    """The JSON values in a text. A .json file may hold several, and a .jsonl file may be indented."""
    if too_deep(text.encode()):
        raise DataError(f"its JSON is nested more than {DEEPEST} deep. Give a list of texts or of records.")
    decoder, values, end = json.JSONDecoder(strict=False), [], 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except ValueError as error:
            raise DataError(f"it is not valid JSON ({error}). Correct it there.") from None
        values.append(value)
    return values


async def _docx(name: str, data: bytes, allowance: Allowance) -> str:
    """A Word file's plain text, with its line breaks but without the markup of headings and lists."""
    markup = await word_to_html(name, data, allowance)
    markup = re.sub(r"(</(p|h\d|li)>|<[ou]l>)+", "\n\n", markup.replace("<br />", "\n"))
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


async def _parquet(name: str, data: bytes, allowance: Allowance) -> list[Any]:
    if not (data.startswith(b"PAR1") and data[8:].endswith(b"PAR1")):
        raise DataError("it is cut short, or not a Parquet file. Fetch it again.")
    await host.load_packages("arro3-core", "arro3-io")
    from arro3.core import ChunkedArray
    from arro3.io import read_parquet

    rows: list[Any] = []
    with parsing("a Parquet file"):
        for batch in read_parquet(io.BytesIO(data), batch_size=256):
            allowance.take(name, batch.nbytes)
            columns = [ChunkedArray(column).to_pylist() for column in batch.columns]
            rows += (dict(zip(batch.column_names, row, strict=True)) for row in zip(*columns, strict=True))
    return rows
