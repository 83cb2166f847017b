"""One matrix: the bundled rows, with a site's own laid over them."""

import csv
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from envaudit.knowledge.data import data_folder, read_rows
from envaudit.model.errors import InputError
from envaudit.model.versions import Numbers, Series, numbers

Row = TypeVar("Row")
Cells = dict[str, str]
MAX_SITE_FILE_BYTES = 1 << 20


def load_table(name: str, columns: Sequence[str], parse: Callable[[Cells], Row], sites: Sequence[Path]) -> list[Row]:
    """The rows of `NAME.csv`. A site's row replaces the bundled one that has the same cells in `columns`."""
    key = itemgetter(*columns)
    rows = {key(cells): parse(cells) for cells in read_rows(data_folder() / f"{name}.csv")}
    for file in (site / f"{name}.csv" for site in sites):
        if file.exists():
            rows.update(_site_rows(file, key, parse))
    return list(rows.values())


def check_site_file(file: Path) -> None:
    if not file.is_file():
        raise InputError(f"{file} is not a regular file")
    if file.stat().st_size > MAX_SITE_FILE_BYTES:
        raise InputError(f"{file} is larger than {MAX_SITE_FILE_BYTES >> 20} MiB, the limit for a file of matrices")


def _site_rows(file: Path, key: Callable[[Cells], object], parse: Callable[[Cells], Row]) -> dict[object, Row]:
    try:
        table = read_rows(file)
    except (OSError, UnicodeError, csv.Error) as fault:
        raise InputError(f"cannot read {file} as a CSV table in UTF-8: {fault}") from None
    rows = {}
    for line, found in enumerate(table, start=2):
        cells = {column.strip(): value.strip() for column, value in found.items() if column}
        if not any(cells.values()):
            continue
        try:
            if not cells["source"]:
                raise ValueError("the row names no source")
            rows[key(cells)] = parse(cells)
        except KeyError as column:
            raise InputError(f"{file} has no column {column}; its columns must be separated by commas") from None
        except ValueError as fault:
            raise InputError(f"{file}, row {line}: {fault}") from None
    return rows


def version_cell(text: str) -> Numbers:
    if not (found := numbers(text)):
        raise ValueError(f"{text!r} is not a version")
    return found


def series_cell(text: str) -> Series:
    major, minor, *_ = *version_cell(text), 0
    return major, minor


def optional_series(text: str) -> Series | None:
    return series_cell(text) if text else None


def choice_cell(text: str, *choices: str) -> str:
    if text not in choices:
        raise ValueError(f"{text!r} is none of {', '.join(choices)}")
    return text
