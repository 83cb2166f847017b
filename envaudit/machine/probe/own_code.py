"""Where the job's own code lies, which the probe must not run even where an installed package would import it."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class OwnCode(NamedTuple):
    """Real paths. Nothing under site-packages or in the standard library counts, wherever those lie."""

    holders: tuple[str, ...] = ()
    """The top-level modules and packages in these folders are the job's."""
    trees: tuple[str, ...] = ()
    """So is all below these."""
    before: tuple[str, ...] = ()
    """What the job's search path starts with."""
    after: tuple[str, ...] = ()
    """Folders that it may have too, as under `python -m`."""

    def has(self, folder: str) -> bool:
        path = Path(os.path.realpath(folder))
        return str(path) in self.holders or any(map(path.is_relative_to, self.trees))


def beside(code: Sequence[Path]) -> OwnCode:
    """Only what lies with the code itself, so that a torch built in the project is still probed."""
    return OwnCode(_real(_folders(code)))


def around(code: Sequence[Path]) -> OwnCode:
    """All that may belong to the project: it is often installed in place, or named in PYTHONPATH."""
    folders = [Path(folder) for folder in _real(_folders(code))]
    working = []
    with suppress(OSError):
        working = [Path.cwd()] if code else []
    above = [*folders, *(parent for folder in folders for parent in folder.parents), *working]
    packages = [each for each in above if os.path.isfile(each / "__init__.py")]
    return OwnCode(
        holders=_real([*above, *(each / "src" for each in above)]),
        trees=_real([*filter(os.path.isdir, code), *packages]),
        before=_real(folder for folder in folders if folder not in packages),
        after=_real([*folders, *working]),
    )


def _folders(code: Sequence[Path]) -> list[Path]:
    return [path if os.path.isdir(path) else Path(os.path.realpath(path)).parent for path in code]


def _real(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(os.path.realpath, paths)))
