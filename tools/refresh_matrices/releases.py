"""Write package_releases.csv: what installing one training stack would have brought, month after month.

    python -m tools.refresh_matrices.releases [--since 2026-10]

uv resolves stack.txt as of each month, and pip reads the requirements of each release that the table does not have yet.
Neither installs anything, or downloads more of a wheel than its metadata. Exit status: 0, or 2 on a fault.
"""

import argparse
import csv
import datetime
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envaudit.encoding import load_toml
from envaudit.knowledge.data import read_rows
from envaudit.knowledge.packages import FOLLOWERS, comes_with_torch
from envaudit.knowledge.releases import AS_BEFORE, SEPARATOR
from envaudit.model.versions import normalise, numbers

TABLE = Path(__file__).resolve().parents[2] / "matrices/package_releases.csv"
COLUMNS = ("package", "version", "date", "python", "last_python", "requires", "source")
FIRST_MONTH, MONTHLY_FROM = "2021-01", "2023-01"
_WITHOUT_WHEELS = "antlr4-python3-runtime audioread docopt future pathtools promise resampy sacremoses smart-open"
_WITHOUT_WHEELS += " subprocess32 termcolor fire"
"""At some time. They are left out, since the resolver would go back to releases that do not require them."""
_PYTHON_FOR_ANY = "314"
PARALLEL_READERS = 6
Key = tuple[str, str]
Rows = dict[Key, dict[str, str]]


class ToolFault(Exception):
    """uv or pip did not give what is needed."""


def _run(*words: str | Path) -> str:
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
    if done.returncode:
        raise ToolFault(f"{words[0]} failed: {done.stderr.strip()[-2000:]}")
    return done.stdout


def days(since: str, today: datetime.date) -> list[str]:
    """The first of each month, in the early years of each quarter, and today."""
    months = (f"{year}-{month:02}" for year in range(int(FIRST_MONTH[:4]), today.year + 1) for month in range(1, 13))
    wanted = (each for each in months if each >= MONTHLY_FROM or int(each[5:]) % 3 == 1)
    return [*(f"{each}-01" for each in wanted if since <= each and f"{each}-01" < str(today)), str(today)]


def resolve(day: str, folder: Path) -> list[dict[str, Any]]:
    """The stack's lock for every Python that was then in common use."""
    lines = (line.split() for line in Path(__file__).with_name("stack.txt").read_text().splitlines())
    (folder / "stack.in").write_text("\n".join(each[0] for each in lines if each[0] != "#" and each[1] <= day))
    (folder / "excluded.txt").write_text("\n".join(_WITHOUT_WHEELS.split()))
    options = ["--universal", "--python-version", f"3.{max(int(day[:4]) - 2016, 8)}", "--only-binary", ":all:"]
    options += ["--exclude-newer", f"{day}T00:00:00Z", "--excludes", str(folder / "excluded.txt")]
    lock = _run("uv", "pip", "compile", folder / "stack.in", *options, "--format", "pylock.toml")
    return [each for each in load_toml(lock)["packages"] if _is_wanted(each)]


def _is_wanted(locked: dict[str, Any]) -> bool:
    of_cuda = comes_with_torch(locked["name"]) or locked["name"].startswith(("nvidia-", "cuda-"))
    return not of_cuda and not Version(locked["version"]).is_prerelease and bool(_linux_wheels(locked))


def _linux_wheels(locked: dict[str, Any]) -> list[str]:
    urls = (wheel["url"] for wheel in locked.get("wheels", ()) if "upload-time" in wheel)
    return [url for url in urls if url.endswith("-any.whl") or ("manylinux" in url and url.endswith("x86_64.whl"))]


def _tags(url: str) -> frozenset[Tag]:
    return parse_wheel_filename(url.rpartition("/")[2])[3]


def last_python(urls: Iterable[str]) -> str:
    """The newest that one of these wheels is for. Empty where one serves every later Python."""
    tags = [tag for url in urls for tag in _tags(url)]
    if any(tag.abi in ("none", "abi3") for tag in tags):
        return ""
    return f"3.{max((int(tag.interpreter[3:]) for tag in tags if tag.interpreter.startswith('cp3')), default=0)}"


def requirements(texts: Iterable[str]) -> str:
    """In one spelling. Of the extras, only what the one named `torch` asks of torch."""
    kept = set()
    for text in texts:
        try:
            each = Requirement(text)
        except InvalidRequirement:
            continue
        each.name, marker = normalise(each.name), str(each.marker or "")
        if "extra" not in marker or (each.name == "torch" and each.specifier and marker == 'extra == "torch"'):
            kept.add(str(each).replace('"', "'"))
    return SEPARATOR.join(sorted(kept))


def _batches(wheels: Mapping[Key, str]) -> list[tuple[list[str], str]]:
    """pip takes one release of a package at a time, and only wheels that suit one Python."""
    batches: dict[tuple[str, int], list[str]] = {}
    taken: Counter[tuple[str, str]] = Counter()
    for (name, _), url in wheels.items():
        tag = next(iter(_tags(url)))
        python = tag.interpreter[2:] if tag.abi.startswith("cp") else _PYTHON_FOR_ANY
        batches.setdefault((python, taken[python, name]), []).append(url)
        taken[python, name] += 1
    return [(urls, python) for (python, _), urls in batches.items()]


def _ask_pip(urls: Sequence[str], python: str, folder: Path) -> list[dict[str, Any]]:
    """Without the releases whose metadata pip refuses, which no plan could install."""
    options = ["--dry-run", "--no-deps", "--ignore-installed", "--ignore-requires-python", "--no-cache-dir"]
    options += ["--use-feature=fast-deps", "--target", str(folder / "unused"), "--python-version", python]
    options += {f"--platform={tag.platform}" for url in urls for tag in _tags(url)}
    try:
        report = _run("pip", "install", "--quiet", *options, "--report", "-", *urls)
    except ToolFault as fault:
        others = [url for url in urls if url.rpartition("/")[2] not in str(fault)]
        if "invalid metadata" not in str(fault) or len(others) == len(urls):
            raise
        return _ask_pip(others, python, folder) if others else []
    return [each["metadata"] for each in json.loads(report)["install"]]


def note(lock: Sequence[dict[str, Any]], rows: Rows, unread: dict[Key, str]) -> None:
    """Add a lock's releases to `rows`, and to `unread` a wheel of each that is new."""
    for locked in lock:
        name, wheels = locked["name"], _linux_wheels(locked)
        key, last = (name, str(Version(locked["version"]))), last_python(wheels)
        if key in rows:  # wheels for a new Python can come later
            rows[key]["last_python"] = max(rows[key]["last_python"], last, key=numbers)
            continue
        date = min(wheel["upload-time"] for wheel in locked["wheels"] if "upload-time" in wheel).date()
        rows[key] = dict(zip(COLUMNS, (*key, str(date), "", last, "", "PyPI"), strict=True))
        if name not in ("torch", *FOLLOWERS):  # other tables choose these: here they only tell the time
            unread[key] = next((url for url in wheels if "-pp3" not in url and "t-many" not in url), wheels[0])


def with_requirements(rows: Rows, unread: Mapping[Key, str], folder: Path) -> Rows:
    complete = {key: row for key, row in rows.items() if key not in unread}
    with ThreadPoolExecutor(PARALLEL_READERS) as pool:
        asked = [pool.submit(_ask_pip, urls, python, folder) for urls, python in _batches(unread)]
        for metadata in (each for answer in asked for each in answer.result()):
            key = normalise(metadata["name"]), str(Version(metadata["version"]))
            python = metadata.get("requires_python", "").replace(" ", "")
            complete[key] = {**rows[key], "python": python, "requires": requirements(metadata.get("requires_dist", ()))}
    return complete


def read(table: Path) -> Rows:
    rows, requires = {}, ""
    for row in read_rows(table) if table.exists() else ():
        requires = requires if row["requires"] == AS_BEFORE else row["requires"]
        rows[row["package"], row["version"]] = {**row, "requires": requires}
    return rows


def write(rows: Rows, table: Path) -> None:
    with table.open("w", encoding="utf-8", newline="") as file:
        writer, before = csv.DictWriter(file, COLUMNS, lineterminator="\n"), None
        writer.writeheader()
        for key in sorted(rows, key=lambda each: (each[0], Version(each[1]))):
            row = rows[key]
            repeated = row["requires"] and before == (key[0], row["requires"])
            writer.writerow({**row, "requires": AS_BEFORE} if repeated else row)
            before = key[0], row["requires"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--since", metavar="YEAR-MONTH", help="by default, the month of the table's newest release")
    parser.add_argument("--table", type=Path, default=TABLE, metavar="FILE")
    options = parser.parse_args()
    try:
        rows = read(options.table)
        since = options.since or max((row["date"][:7] for row in rows.values()), default=FIRST_MONTH)
        with tempfile.TemporaryDirectory() as folder:
            for _, of_year in groupby(days(since, datetime.date.today()), key=lambda day: day[:4]):
                unread: dict[Key, str] = {}
                for day in of_year:
                    note(resolve(day, Path(folder)), rows, unread)
                    print(f"{day}: {len(rows)} releases", file=sys.stderr)
                rows = with_requirements(rows, unread, Path(folder))
                write(rows, options.table)  # so that a run which is cut short can go on from here
    except (ToolFault, OSError) as fault:
        print(f"releases: {fault}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
