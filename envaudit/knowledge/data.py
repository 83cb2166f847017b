"""Where the bundled data lies, and how its tables are read."""

from __future__ import annotations

import csv
import io
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.abc import Traversable


@cache
def data_folder() -> Traversable:
    """`matrices/`: inside the package when installed or in a zipapp, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    if not package.is_dir():
        from importlib.resources import files  # with zipfile and tempfile, which only a zipapp needs

        return files("envaudit") / "matrices"
    return package / "matrices" if (package / "matrices").is_dir() else package.parent / "matrices"


def read_rows(file: Traversable) -> list[dict[str, str]]:
    """A CSV table with a header. Missing cells are empty. A blank line is a row, so rows keep their numbers."""
    lines = csv.reader(io.StringIO(file.read_text(encoding="utf-8-sig")))
    header = next(lines, [])
    return [dict(zip_longest(header, cells[: len(header)], fillvalue="")) for cells in lines]


def read_lines(name: str) -> list[str]:
    lines = (data_folder() / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]
