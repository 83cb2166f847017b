"""`conda list` and mamba's: as columns, `--export`, `--explicit` or `--json`."""

import re
from collections.abc import Iterator

from envaudit.text.conda import add_packages, conda_package
from envaudit.text.interface import Notes, Package, Platform
from envaudit.text.listing import is_in_torch_stack, is_whole, json_rows, note_damaged_rows, runs
from envaudit.text.machines import machine_in, system_in
from envaudit.text.paste import Paste

_NAME, _VERSION, _BUILD = r"(?P<name>[a-z0-9_][\w.-]*)", r"(?P<version>\d[\w.+!-]*)", r"(?P<build>[\w.+<>]+)"
_COLUMNS = re.compile(rf"\s*{_NAME}\s+{_VERSION}\s+{_BUILD}(?:\s+\[\w+\])?(?:\s+(?P<channel>[\w<]\S*))?")
_EXPORTED = re.compile(rf"\s*{_NAME}={_VERSION}={_BUILD}(?P<channel>)")
_EXPLICIT = re.compile(
    rf"\s*(?P<channel>\w+://\S+)/{_NAME}-(?P<version>[\w.+!%]+)-{_BUILD}\.(?:conda|tar\.bz2)(?:#\S*)?"
)
_HEADER = re.compile(r"packages in environment|Name +Version +Build|may be used to create an environment|@EXPLICIT")
_USUAL_BUILD = re.compile(r"py|h[0-9a-f]{7}|\d+$|cuda|cpu|<pip>")


def read(paste: Paste, platform: Platform) -> Iterator[Notes]:
    for pattern in (_EXPLICIT, _EXPORTED, _COLUMNS):
        for run in list(runs(paste, pattern)):
            first = run[0][0]
            heading = "\n".join(paste.lines[max(first - 5, 0) : first])
            packages = [
                conda_package(row["name"], row["version"], row["build"], row["channel"], paste.numbers[index])
                for index, row in run
            ]
            usual = [each for each, (_, row) in zip(packages, run, strict=True) if _USUAL_BUILD.match(row["build"])]
            if _HEADER.search(heading) or any(is_in_torch_stack(each.name) for each in usual):
                kind = "conda list" if pattern is _COLUMNS else "conda list's export"
                yield _notes(packages, heading + run[0][1]["channel"] if pattern is _EXPLICIT else heading, kind)
                note_damaged_rows(paste, [index for index, _ in run])
                paste.take(range(first, run[-1][0] + 1))
    rows = [(row, line) for row, line in json_rows(paste) if "build_string" in row]
    listed = [
        conda_package(row["name"], row["version"], row["build_string"], row.get("channel"), at) for row, at in rows
    ]
    yield _notes(listed, "packages in environment")


def _notes(packages: list[Package], heading: str, kind: str = "conda list") -> Notes:
    notes = Notes(kind)
    add_packages(notes, packages)
    names = {package.name for package in notes.packages}
    # `--explicit`, and mamba before 2.0, leave out what pip installed.
    has_pips = "# packages in" in heading or any(package.installer == "pip" for package in packages)
    notes.complete = has_pips and "python" in names and is_whole(notes.packages, "")
    subdir = next(iter(re.findall(r"\b(?:linux|win|osx)-(?:64|aarch64|arm64|ppc64le)\b", heading)), "")
    if re.search(r"environment(?: at|:) \"?[A-Za-z]:\\", heading) or "vs2015-runtime" in names:
        subdir = "win-64"
    notes.state("host.os", system_in(subdir) or ("linux" if names & {"libgcc-ng", "libgcc"} else None))
    notes.state("host.machine", machine_in(subdir))
    return notes
