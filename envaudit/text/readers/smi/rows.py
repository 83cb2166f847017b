"""`nvidia-smi --query-gpu=... --format=csv`, with or without its header, and as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator

from envaudit.text.interface import Notes
from envaudit.text.listing import NOT_A_ROW
from envaudit.text.machines import APART, other_machines
from envaudit.text.paste import Paste, is_prose
from envaudit.text.readers.smi.fields import gpu_from, key

_MODEL = r"(?:NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN|A100|A30|A40|A10) ?[\w .()/-]{0,50}"
_SHAPES = {
    "name": _MODEL,
    "driver_version": r"[3-9]\d\d[.,]\d{2,3}(?:\.\d\d)?",
    "compute_cap": r"\d{1,2}\.\d",
    "uuid": r"GPU-[0-9a-f-]{36}",
}
"""The columns that can be told by their values alone."""
_IDENTITIES = ("index", "pci_bus_id", "uuid")


def read(paste: Paste) -> Iterator[Notes]:
    for span, command in paste.blocks():
        asked = re.search(r"--query-gpu[= ]['\"]?([\w.,]+)", command)
        columns, separator = [key(name) for name in asked[1].split(",")] if asked else [], ","
        rows: list[tuple[int, dict[str, str]]] = []
        for index in span:
            line = paste.lines[index].strip()
            if not line or len(line) > 1 << 16:
                continue
            if header := _header(line):
                yield _notes(rows, paste)
                rows, (columns, separator) = [], header
            elif row := (_row(line, columns, separator) if columns else None) or (not columns and _bare_row(line)):
                rows.append((paste.numbers[index], row))
            elif (columns and _is_among_rows(paste, index, columns, separator)) or (
                rows and rows[-1][0] == paste.numbers[index - 1] and re.match(rf"(?:\d+\W+)?{_MODEL}\d", line)
            ):
                paste.skip(index, NOT_A_ROW)
        yield _notes(rows, paste)


def _is_among_rows(paste: Paste, index: int, columns: list[str], separator: str) -> bool:
    """Is this line, which is no row, where one should be? A spreadsheet's empty rows and a table's rules are not."""
    before, line, after = [*paste.lines[max(index - 1, 0) : index + 2], "", ""][:3]
    if not line.strip(' \t,;|:.…-"') or is_prose(line) or max(len(before), len(after)) > 1 << 16:
        return False
    follows = _header(before.strip()) or _row(before, columns, separator)
    is_last = not after and paste.name.lower().endswith(".csv")
    return bool(before and follows and (is_last or (after and _row(after, columns, separator))))


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip().lstrip("'") for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _header(line: str) -> tuple[list[str], str] | None:
    lowered = line.lower()
    if "name" not in lowered and "version" not in lowered and "compute" not in lowered:
        return None
    separator = max(",;\t|", key=line.count)
    cells = _cells(line, separator)
    columns = [key(cell) for cell in cells]
    named = all(re.fullmatch(r"[\w. :]{0,80}(?:\[.{1,8}\])?", cell) for cell in cells)
    telling = {"name", "gpu_name", "driver_version", "kmd_version", "compute_cap"}.intersection(columns)
    return (columns, separator) if named and telling and "pid" not in columns else None


def _row(line: str, columns: list[str], separator: str) -> dict[str, str] | None:
    cells = _cells(line, separator)
    if not len([column for column in columns if column]) <= len(cells) <= len(columns) + 8:
        return None
    row = {{"gpu_name": "name"}.get(column, column): cell for column, cell in zip(columns, cells, strict=False)}
    failed = "GPU is lost" in line or "GPU requires reset" in line
    return row if failed or any(re.fullmatch(shape, row.get(name, "")) for name, shape in _SHAPES.items()) else None


def _bare_row(line: str) -> dict[str, str] | None:
    """`noheader`, with the command not shown: a model beside a driver version or an amount of memory."""
    if ", " not in line or len(line) > 400 or not re.search(r"\d MiB|\d{3}\.\d\d|, \d+\.\d$", line):
        return None
    cells = line.split(", ")
    row = {name: cell for name, shape in _SHAPES.items() for cell in cells if re.fullmatch(shape, cell)}
    return row if "name" in row and (len(row) > 1 or any(re.fullmatch(r"\d+ MiB", cell) for cell in cells)) else None


def _notes(rows: list[tuple[int, dict[str, str]]], paste: Paste) -> Notes:
    notes = Notes("nvidia-smi --query-gpu")
    gpus: dict[object, dict[str, str]] = {}
    drivers: dict[str, Notes] = {}
    models: dict[object, str] = {}
    for line, row in rows:
        for version in (row.get("driver_version", ""), row.get("kmd_version", "")):
            if version[:3].isdecimal():
                own = Notes(notes.kind)
                own.state("driver.version", version.replace(",", "."), line)
                notes.state("driver.version", own.facts["driver.version"], line)
                drivers.setdefault(version, own)
        identity = tuple(row[name] for name in _IDENTITIES if row.get(name)) or line
        model = row.get("name", "") if re.fullmatch(_MODEL, row.get("name", "")) else None
        if model and models.setdefault(identity, model) != model:
            paste.unread[f"{paste.name}:{line}"] = f"it shows another GPU in the place of an earlier one; {APART}"
        else:
            gpus[identity] = row  # `--loop` repeats each GPU.
    paste.unread |= other_machines(list(drivers.values()), notes, paste.name)
    if rows and rows[0][1].keys() & {"name", "compute_cap"}:
        notes.list_gpus(map(gpu_from, gpus.values()), rows[0][0])
    return notes
