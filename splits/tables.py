"""The one reader for tables: .csv, .tsv and spreadsheets, with every cell as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from splits.errors import InputError

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *SPREADSHEETS)
DELIMITERS = ",\t;|"
HEADER_SEARCH_ROWS = 30

Column = str | tuple[str, ...]
"""A column's name, or its alternative names."""
Rows = list[list[str]]


def column_key(name: str) -> str:
    """The form in which headers are compared: `Slide ID` and `slide-id` are `slide_id`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def read_table(path: Path, required: Sequence[Column] = ()) -> pd.DataFrame:
    """Read a table as stripped text, indexed by the row numbers that a spreadsheet shows.

    Columns are named by `column_key`. The header is the first row that has every `required`
    column, so titles above it, other sheets and the choice of delimiter do not matter.
    """
    wanted = [(column,) if isinstance(column, str) else column for column in required]
    nearest: list[str] = []
    absent = wanted
    for rows in _readings(path):
        for number, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
            keys = set(map(column_key, row))
            lacking = [names for names in wanted if keys.isdisjoint(map(column_key, names))]
            if any(row) and not lacking:
                return _frame(path, rows, number)
            if (len(lacking), -sum(map(bool, row))) < (len(absent), -len(nearest)):
                nearest, absent = [cell for cell in row if cell], lacking
    if not nearest:
        raise InputError(f"{path} is empty.")
    needed = " and no column ".join(" or ".join(f"'{n}'" for n in names) for names in absent)
    raise InputError(f"{path} has no column {needed}. Its columns: {', '.join(nearest)[:300]}.")


def _readings(path: Path) -> Iterable[Rows]:
    """The ways to see the file as rows: one per sheet, or one per delimiter."""
    try:
        if path.suffix.lower() in SPREADSHEETS:
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            for name in book.sheet_names:
                cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                yield [[_cell_text(cell) for cell in row] for row in cells]
            return
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from None
    except CalamineError as error:
        raise InputError(f"{path} is not a readable spreadsheet: {error}.") from None
    for delimiter in sorted(DELIMITERS, key=text[:10_000].count, reverse=True):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            yield [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: {error}. Check its quotes."
            ) from None


def _cell_text(cell: object) -> str:
    """Spreadsheets store the id 67 as the number 67.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _frame(path: Path, rows: Rows, header: int) -> pd.DataFrame:
    names = [column_key(cell) or f"column_{i + 1}" for i, cell in enumerate(rows[header])]
    body = {}
    for number, row in enumerate(rows[header + 1 :], start=header + 2):
        if any(row[len(names) :]):
            raise InputError(
                f"{path}, row {number}: more cells than the header's {len(names)}. "
                "Put quotes around text that contains the delimiter."
            )
        if any(row) and row != rows[header]:
            body[number] = row[: len(names)] + [""] * (len(names) - len(row))
    table = pd.DataFrame(list(body.values()), index=list(body), columns=names, dtype=str)
    for name in table.columns[table.columns.duplicated()].unique():
        if (table.loc[:, [name]].nunique(axis="columns") > 1).any():
            raise InputError(f"{path} has several different columns named '{name}'. Rename one.")
    return table.loc[:, ~table.columns.duplicated()]
