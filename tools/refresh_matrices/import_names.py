"""Add to import_names.csv the modules that some installs have, as their RECORD files list them.

    python -m tools.refresh_matrices.import_names SITE-PACKAGES...

Give it only installs whose packages all came from PyPI: `fix` prints these names after `pip install`.
"""

import argparse
import csv
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from envaudit.knowledge.data import read_rows
from envaudit.knowledge.packages import comes_with_torch
from envaudit.model.versions import normalise

TABLE = Path(__file__).resolve().parents[2] / "matrices/import_names.csv"
COLUMNS = ("module", "distributions", "by_hand", "also_uses", "source")
_ANYONES = {"benchmarks", "docs", "examples", "kernels", "scripts", "test", "tests", "tools", "utils"}
"""Names that a job's own folders often have."""


def modules(distribution: Distribution, name: str) -> Iterator[str]:
    """Its public top-level modules. A folder without `__init__.py` is shared, and counts only if it bears its name."""
    for file in distribution.files or ():
        top = file.parts[0].partition(".")[0]
        is_module = file.suffix in (".py", ".so") and len(file.parts) == 1
        is_own = file.parts[1:] == ("__init__.py",) or normalise(file.parts[0]) == name
        if (is_module or is_own) and top.isidentifier() and top[0] != "_" and "__" not in top:
            yield top


def refreshed(rows: Sequence[dict[str, str]], folders: Sequence[Path]) -> list[dict[str, str]]:
    table = {row["module"]: dict(row) for row in rows}
    for distribution in distributions(path=list(map(str, folders))):
        name = normalise(distribution.name)
        if distribution.read_text("direct_url.json") or comes_with_torch(name):
            continue
        for module in set(modules(distribution, name)) - _ANYONES - sys.stdlib_module_names:
            row = table.setdefault(module, {**dict.fromkeys(COLUMNS, ""), "module": module})
            row["distributions"] = " ".join(dict.fromkeys([*row["distributions"].split(), name]))
            if row["distributions"] == name and not row["source"].startswith("RECORD"):
                row["source"] = f"RECORD of {name} {distribution.version}"
    return sorted(table.values(), key=lambda row: row["module"].lower())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="SITE-PACKAGES")
    parser.add_argument("--table", type=Path, default=TABLE, metavar="FILE")
    options = parser.parse_args()
    if wrong := [each for each in options.folders if not each.is_dir()]:
        parser.error(f"{wrong[0]} is no folder")
    if not options.table.is_file():
        parser.error(f"{options.table} is no file")
    rows = refreshed(read_rows(options.table), options.folders)
    with options.table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
