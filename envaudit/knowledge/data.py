"""Where the bundled data lies, and how its tables are read."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.abc import Traversable


@cache
def data_folder() -> Traversable:
    """`matrices/`: inside the package when installed, beside it in a checkout, in the archive of a zipapp."""
    package = Path(__file__).parent.parent
    if not package.is_dir():
        from importlib.resources import files  # slow to import, and only an archive needs it

        return files("envaudit") / "matrices"
    installed = package / "matrices"
    return installed if installed.is_dir() else package.parent / "matrices"


def read_folder(name: str) -> Iterator[tuple[str, bytes]]:
    """Each file in a folder of the data, by name. On disk, `pathlib` would take longer than the reading."""
    folder = data_folder() / name
    if not isinstance(folder, Path):
        yield from sorted((file.name, file.read_bytes()) for file in folder.iterdir())
        return
    for each in sorted(os.listdir(folder)):
        with open(f"{folder}/{each}", "rb", buffering=0) as file:
            yield each, file.readall()


def read_rows(file: Traversable, starting: str = "") -> list[dict[str, str]]:
    """A CSV table with a header. Missing cells are empty. Only lines that begin with `starting` are parsed."""
    text = io.StringIO(file.read_bytes().decode("utf-8-sig"), newline="")
    header = next(csv.reader(text), [])
    lines = csv.reader(line for line in text if line.startswith(starting))
    return [dict(zip_longest(header, cells[: len(header)], fillvalue="")) for cells in lines]


def read_precedence() -> list[str]:
    lines = (data_folder() / "precedence.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]
