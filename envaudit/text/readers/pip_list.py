"""`pip list` and `uv pip list`: as columns, as JSON, or filtered through grep; and `pip show`."""

import re
from collections.abc import Iterator

from envaudit.model.versions import normalise
from envaudit.text.interface import Notes, Package, Platform
from envaudit.text.listing import (
    NOT_A_ROW,
    describe_pips_list,
    is_damaged_row,
    is_in_torch_stack,
    json_rows,
    note_damaged_rows,
    runs,
    starts_with_judged,
)
from envaudit.text.paste import Paste

_NAME, _VERSION = r"([A-Za-z0-9][\w.-]*)", r"(\d[\w.+!-]*)"
_HEADER = re.compile(r"[\s|]*Package[\s|]+Version\b(?:[\s|]+(?:Build|Editable project location|Location|Latest)\b)*")
_HEADED_ROW = re.compile(rf"[\s|]*~?{_NAME}[\s|]+{_VERSION}(?:[\s|].*)?")
_BARE_ROW = re.compile(rf"\s*{_NAME}\s+\(?(\d+\.[\w.+!-]*)\)?(?:\s+(?:/|[A-Z]:\\).*)?")


def read(paste: Paste, platform: Platform) -> Iterator[Notes]:
    for span, command in paste.blocks():
        for header in [index for index in span if _HEADER.match(paste.lines[index])]:
            yield _notes(paste, _table(paste, header, span.stop), command, headed=True)
    rows = [(row, line) for row, line in json_rows(paste) if "build_string" not in row]
    yield _notes(paste, [Package(normalise(row["name"]), row["version"], line) for row, line in rows], "", headed=True)


def read_excerpts(paste: Paste, platform: Platform) -> Iterator[Notes]:
    """Rows with no header count only if they name a package of the torch stack."""
    packages = []
    for run in runs(paste, _BARE_ROW):
        listed = [Package(normalise(row[1]), row[2], paste.numbers[index]) for index, row in run]
        if any(is_in_torch_stack(package.name) for package in listed) and not {"cuda", "pytorch"} & {
            each.name for each in listed
        }:
            packages += listed
            note_damaged_rows(paste, [index for index, _ in run])
            paste.take(range(run[0][0], run[-1][0] + 1))
    for shown in re.finditer(rf"Name: {_NAME}\s+Version: {_VERSION}\s+Summary:", paste.text):
        packages.append(Package(normalise(shown[1]), shown[2], paste.number_at(shown.start())))
    yield _notes(paste, list({package.name: package for package in packages}.values()), "", headed=False)


def _table(paste: Paste, header: int, stop: int) -> list[Package]:
    flattened = re.findall(rf"(?<!\S){_NAME} {_VERSION}(?!\S)", _HEADER.sub("", paste.lines[header], 1))
    packages = [Package(normalise(name), version, paste.numbers[header]) for name, version in flattened]
    index = header + 1
    while index < stop and not flattened:
        line = paste.lines[index]
        row = _HEADED_ROW.fullmatch(line)
        if line.strip(" \t-|:") and not row and not line.lstrip().startswith("-"):
            if not is_damaged_row(paste, index, _HEADED_ROW) and not starts_with_judged(line):
                break
            if not line.startswith("~"):
                paste.skip(index, NOT_A_ROW)
        if row and index > header + 2 and not paste.lines[index - 1] and not _BARE_ROW.fullmatch(line):
            break  # After a gap, something else has begun.
        if row and not line.lstrip().startswith("~"):  # What an interrupted pip left behind starts with `~` or `-`.
            packages.append(Package(normalise(row[1]), row[2], paste.numbers[index]))
        index += 1
    paste.take(range(header, index))
    return packages


def _notes(paste: Paste, packages: list[Package], command: str, headed: bool) -> Notes:
    notes = Notes("pip list")
    notes.packages = packages
    if packages:
        describe_pips_list(notes, paste, command, headed)
    return notes
