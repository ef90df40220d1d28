"""Open files with the libraries that know them, and turn their failures into ours."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, time
from pathlib import Path

from snn_tsa.data.cells import VALUES, kind_of, listing
from snn_tsa.data.columns import check_size
from snn_tsa.data.options import Options
from snn_tsa.errors import SnnTsaError, warn


@contextmanager
def opening(options: Options, expected: str) -> Iterator[None]:
    """Around a library's reader, which may raise anything at all on a damaged file."""
    try:
        yield
    except (SnnTsaError, Warning):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise options.error(f"expected {expected}. {error.strerror}.") from None
    except Exception as error:
        raise options.error(f"expected {expected}, but it is cut off, damaged or something else.") from error


def text(path: Path, options: Options) -> str:
    with opening(options, "a text file"):
        try:
            return path.read_text(options.encoding)
        except UnicodeDecodeError as error:
            raise options.error(
                f'this is not {error.encoding} text. Pass encoding=, such as "cp1252" or "utf-16".',
                error.object.count(b"\n", 0, error.start) + 1,
            ) from None
        except LookupError:
            raise options.error(f"encoding={options.encoding!r} is not known.") from None


def choose(names: Sequence[str], what: str, options: Options) -> str:
    """The name that `item=` picks, by name or position, or the only one."""
    item = 0 if options.item is None and len(names) == 1 else options.item
    if isinstance(item, int) and 0 <= item < len(names):
        return names[item]
    if isinstance(item, str) and item in names:
        return item
    raise options.error(f"pass item= to pick one of its {len(names)} {what}: {listing(names)}.")


def workbook(path: Path, options: Options) -> str:
    """One sheet of a workbook as comma-separated text, with a line for each row."""
    import openpyxl

    lines, cells = io.StringIO(), 0
    writer = csv.writer(lines, lineterminator="\n")
    with (
        opening(options, "an .xlsx workbook"),
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()
        names = [sheet.title for sheet in book.worksheets if any(any(row) for row in sheet.values)]
        if options.item is None and len(names) > 1:
            first = next((name for name in names if _has_values(book[name].values)), names[0])
            warn(f"{options.name}: read {first!r} of the sheets {listing(names)}. item= picks another.")
            names = [first]
        for row in book[choose(names, "sheets", options)].values if names else ():
            cells += len(row) + 1
            check_size(cells, options)
            writer.writerow(_texts(row))
    return lines.getvalue()


def _texts(row: Sequence[object]) -> list[str]:
    if any(isinstance(cell, time) for cell in row):  # A workbook keeps the date beside it as that day's midnight.
        row = [cell.date() if isinstance(cell, datetime) and cell.time() == time.min else cell for cell in row]
    return ["" if cell is None else " ".join(str(cell).splitlines()) for cell in row]


def _has_values(rows: Iterable[tuple]) -> bool:
    return any(kind_of(str(cell)) in VALUES for row in rows for cell in row)
