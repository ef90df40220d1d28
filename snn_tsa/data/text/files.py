"""The text in a file: a text file's own, or one sheet of an Excel workbook."""

import csv
import io
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, time, timedelta
from itertools import chain
from pathlib import Path

from snn_tsa.data.options import Options
from snn_tsa.data.text.cells import VALUES, kind_of
from snn_tsa.data.text.sheets import check_size


def is_binary(path: Path, options: Options) -> bool:
    """Whether a file starts with control characters, which no text has."""
    with options.opening("a file"), path.open(encoding=options.encoding, errors="replace") as file:
        start = file.read(2**16)
    return not start.startswith("\ufffd\ufffd") and min(start, default=" ") < "\t"  # The first is the mark of UTF-16.


def text_of(path: Path, options: Options) -> str:
    with options.opening("a text file"):
        try:
            return path.read_text(encoding=options.encoding)
        except UnicodeDecodeError as error:
            message = (
                f'this is not {error.encoding} text. If it is text, pass encoding=, such as "cp1252" or "utf-16". '
                "If it is a binary format, read it with its own library, and pass the array."
            )
            raise options.error(message, error.object.count(b"\n", 0, error.start) + 1) from None
        except LookupError:
            raise options.error(f"encoding={options.encoding!r} is not known.") from None


def workbook(path: Path, options: Options) -> str:
    """One sheet as comma-separated text, with a line for each row."""
    from openpyxl import load_workbook

    lines, size = io.StringIO(), 0
    writer = csv.writer(lines, lineterminator="\n")
    with (
        options.opening("an .xlsx workbook"),
        path.open("rb") as file,
        closing(load_workbook(file, read_only=True, data_only=True)) as book,
        closing(load_workbook(file, read_only=True)) as formulas,
    ):
        for sheet in (*book.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()
        names = [sheet.title for sheet in formulas.worksheets if any(map(any, sheet.values))]
        if options.item is None:  # A sheet without a number, a time or a formula only holds notes.
            names = [name for name in names if any(map(_is_data, chain.from_iterable(formulas[name].values)))] or names
        name = options.choose(names or book.sheetnames[:1], "sheets")
        for line, (row, written) in enumerate(zip(book[name].rows, formulas[name].rows, strict=True), 1):
            check_size(size := size + len(row) + 1, options)
            for cell, source in zip(row, written, strict=True):
                if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                    advice = "Open the workbook in a spreadsheet program and save it, which works them out."
                    raise options.error(f"the formula in {source.coordinate} has no stored value. {advice}", line)
            writer.writerow(_texts([cell.value for cell in row]))
    return lines.getvalue()


def _is_data(cell: object) -> bool:
    return kind_of(str(cell)) in VALUES or str(cell).startswith("=")


def _texts(row: Sequence[object]) -> list[str]:
    # A workbook keeps a long duration as a time in January 1900, and the date beside a time of day as its midnight.
    row = [cell - datetime(1899, 12, 31) if isinstance(cell, datetime) and cell.year == 1900 else cell for cell in row]
    if any(isinstance(cell, time | timedelta) for cell in row):
        row = [cell.date() if isinstance(cell, datetime) and cell.time() == time.min else cell for cell in row]
    return ["" if cell is None else " ".join(str(cell).splitlines()) for cell in row]
