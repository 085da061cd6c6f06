"""The sheets of an Excel workbook as CSV, by openpyxl."""

import csv
import datetime
import io
import re
import warnings
from collections.abc import Iterator
from itertools import repeat
from typing import Any
from zipfile import ZipFile

from jird import host
from jird.documents.files import Allowance, parsing
from jird.documents.progress import Reporter

_UNCALCULATED = re.compile(rb"</f>(<v ?/>|<v></v>|</c>)")


async def read_sheets(
    name: str, data: bytes, allowance: Allowance, report: Reporter, verbatim: bool = False
) -> dict[str, str]:
    """Each sheet by its title. The caller has bounded the archive's size.

    Line N of its text is row N, unless cells are `verbatim` and so keep their line breaks.
    """
    await host.load_packages("openpyxl", "et-xmlfile")
    from openpyxl import load_workbook

    sheets, done = {}, 0
    with parsing("an Excel workbook"):
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it drops
            values = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            formulas = load_workbook(io.BytesIO(data), read_only=True) if _lacks_results(data) else None
        total = sum(sheet.max_row or 0 for sheet in values.worksheets)
        for sheet in values.worksheets:
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            written = _rows(formulas[sheet.title]) if formulas else repeat(None)
            for row, with_formulas in zip(_rows(sheet), written, strict=False):
                cells = [_shown(a) or _shown(b) for a, b in zip(row, with_formulas or row, strict=True)]
                cells = cells if verbatim else [" ".join(cell.split()) for cell in cells]
                allowance.take(name, 1 + len(cells) + sum(map(len, cells)))
                while cells and not cells[-1]:
                    cells.pop()
                writer.writerow(cells)
                await report(done := done + 1, total if done <= total else 0)
            sheets[sheet.title] = text.getvalue().rstrip()
    return sheets


def _lacks_results(data: bytes) -> bool:
    """Other programs often leave formulas for Excel to calculate. Such a formula is read as written."""
    with ZipFile(io.BytesIO(data)) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(_UNCALCULATED.search(archive.read(name)) for name in sheets)


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs state a size of one cell, and the rest would be dropped.
    yield from sheet.iter_rows()


def _shown(cell: Any) -> str:
    """Dates are in ISO form, and numbers keep a percent sign and leading zeros."""
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case int() | float():
            style = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
            if "%" in style:
                return f"{100 * value:.13g}%"
            return f"{value:.15g}".zfill(0 if style.strip("0") else len(style))
    return str(getattr(value, "text", value)).strip()  # An array formula has a `text`.
