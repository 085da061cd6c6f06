"""Reads a file of any supported kind into one text."""

import os
from dataclasses import dataclass
from pathlib import Path

from jird import host
from jird.documents import excel, markup, pdf
from jird.documents.files import (
    Allowance,
    DataError,
    LimitError,
    decode,
    open_zip,
    read_path,
    read_picked,
    suffix,
)
from jird.documents.progress import OnProgress, Reporter
from jird.errors import JirdError, RequestError

MAX_BYTES = 50_000_000  # of a file, and again of its text
MAX_UNPACKED = 250_000_000
MAX_WORD_XML = 30_000_000  # Parsed, it takes about 30 times as much memory.
MAX_MEMBERS = 20_000

PAGE_BREAK = "\f"
WORKBOOKS = (".xlsx", ".xlsm")
WEB_PAGES = (".html", ".htm", ".xhtml")
UNREADABLE = {
    ".doc .rtf .odt .pages .wpd": "Save it as .docx or PDF.",
    ".xls .xlsb .ods .numbers .parquet": "Save it as .xlsx or CSV.",
    ".ppt .pptx .odp .epub .mobi .xps .djvu .msg .mht .mhtml .webarchive": "Export it as PDF.",
    ".zip .tar .gz .tgz .7z .rar": "Unpack it, and use the files in it.",
    ".png .jpg .jpeg .gif .webp .heic .tif .tiff .bmp": "Run text recognition (OCR) on it first.",
}


@dataclass(frozen=True)
class Document:
    """Form feeds divide a PDF's pages and a workbook's sheets. A sheet's first line is its title."""

    name: str
    text: str


async def read_document(file: object, name: str | None = None, on_progress: OnProgress = None) -> Document:
    name, data = await _load(file, name)
    try:
        text = await _text(name, data, Reporter(on_progress))
        if not text.strip():
            raise DataError("it is empty.")
    except LimitError:
        raise
    except JirdError as error:  # a DataError, or a reader that could not be fetched
        raise type(error)(f"{name}: {error}") from None
    return Document(name, text)


async def _load(file: object, name: str | None) -> tuple[str, bytes]:
    if name is not None and not isinstance(name, str):
        raise RequestError(f'name must be a file name such as "report.pdf", not {name!r:.60}.')
    if isinstance(file, bytes | bytearray | memoryview) and name:
        _check_size(name, len(data := bytes(file)))
        return name, data
    if isinstance(file, str | os.PathLike):
        if not os.path.isfile(path := os.path.expanduser(file)):  # noqa: PTH111, PTH113 (Path's may raise)
            raise DataError(f"There is no file {os.fspath(file)!r:.200}.")
        _check_size(name := name or Path(path).name, Path(path).stat().st_size)
        return name, read_path(Path(path))
    match host.picked_files(file):
        case [(path, picked)]:
            _check_size(name := name or path, picked.size)
            return name, await read_picked(name, picked)
    raise RequestError("Give one file: a path, a browser's File, or bytes along with a name.")


def _check_size(name: str, nbytes: int) -> None:
    if nbytes > MAX_BYTES:
        raise LimitError(
            f"{name} is {nbytes / 1e6:,.1f} MB, and the limit is {MAX_BYTES // 10**6} MB. Use a part of it."
        )


async def _text(name: str, data: bytes, report: Reporter) -> str:
    def allow(nbytes: int) -> Allowance:
        return Allowance(nbytes, MAX_MEMBERS, "Use a part of it.")

    if not data:
        return ""
    require_readable(kind := suffix(name))
    if kind == ".pdf":
        pages = await pdf.read_pages(name, data, allow(MAX_BYTES), report)
        return PAGE_BREAK.join(page.replace(PAGE_BREAK, "\n") for page in pages)
    if kind in WORKBOOKS:
        open_zip(name, data, allow(MAX_UNPACKED))
        sheets = await excel.read_sheets(name, data, allow(MAX_BYTES), report)
        return PAGE_BREAK.join(f"{' '.join(title.split())}\n{rows}" for title, rows in sheets.items() if rows)
    if kind == ".docx":
        members = open_zip(name, data, allow(MAX_UNPACKED)).infolist()
        allow(MAX_WORD_XML).take(
            name, sum(each.file_size for each in members if "/media/" not in each.filename)
        )
        if text := markup.html_to_text(await markup.word_to_html(name, data, allow(MAX_UNPACKED))):
            return text
        raise DataError("it holds no text. If its pages are pictures, run text recognition (OCR) first.")
    text = plain_text(data)
    return markup.html_to_text(text) if kind in WEB_PAGES else text


def require_readable(kind: str) -> None:
    if remedy := next((remedy for kinds, remedy in UNREADABLE.items() if kind in kinds.split()), None):
        raise DataError(f"Jird does not read {kind} files. {remedy}")


def plain_text(data: bytes) -> str:
    """Source files have too many suffixes to list, so any other file is read if it is text."""
    if data.startswith(b"%PDF-"):
        raise DataError("it is a PDF. Give it a name that ends in .pdf.")
    try:
        text = decode(data)
    except DataError:
        if b"\0" not in data:
            raise
        raise DataError(
            "Jird does not read this kind of file. Save it as PDF, .docx, .xlsx or UTF-8 text."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            f"line {line:,} has a NUL character, as a binary file does. If it is text, remove those."
        )
    return text
