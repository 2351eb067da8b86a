"""Text files, compressed or not, and spreadsheets as the text that they would be saved as."""

import csv
import datetime
import io
from pathlib import Path

from fsspec.compression import compr
from fsspec.utils import infer_compression

from shared.errors import InputError


def format_of(path: Path) -> str:
    """Its suffix, under any that a compressor has added."""
    return (path.with_suffix("") if infer_compression(path.name) else path).suffix.lower()


def read_data_text(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:
        try:
            content = compr[infer_compression(path.name)](file, mode="rb").read()
        except Exception as error:  # Each compressor has errors of its own.
            raise InputError(f"{path} cannot be unpacked: {error}.") from None
    try:
        return str(content, encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"There is no encoding '{encoding}'; try cp1252 or utf-16.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding "
            "with --encoding or data.encoding, such as cp1252 or utf-16."
        ) from None


def sheet_as_csv(path: Path) -> str:
    """The workbook's first sheet, with the values that its formulas last had."""
    import openpyxl

    with path.open("rb") as file:
        try:
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
            sheet.reset_dimensions()  # Some programs state them wrongly.
            rows = [[*map(_saved, row)] for row in sheet.iter_rows(values_only=True)]
        except Exception as error:  # From the archive, its XML or openpyxl.
            raise InputError(f"{path} is not a whole Excel workbook: {error}.") from None
    width = max(map(len, rows), default=0)
    csv.writer(text := io.StringIO()).writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


def _saved(cell: object) -> object:
    is_day = isinstance(cell, datetime.datetime) and cell.time() == datetime.time()
    return str(cell)[:10] if is_day else cell
