"""Which distributions install a module: `matrices/import_names.csv`. `import yaml` needs pyyaml."""

from functools import cache
from typing import NamedTuple

from envaudit.knowledge.data import data_folder, read_rows
from envaudit.model.versions import normalise


class ImportName(NamedTuple):
    """A top-level module, or one in a namespace that several projects share, such as `google.protobuf`."""

    module: str
    distributions: tuple[str, ...]
    """Any one of them gives the module. The usual one comes first."""
    by_hand: bool
    """No one name on PyPI serves: the choice turns on the machine, or that name is a stranger's."""
    also_uses: tuple[str, ...]
    """Other distributions whose faults a job meets by importing it."""

    @property
    def to_install(self) -> str | None:
        """The name that is safe to give to pip."""
        return None if self.by_hand else self.distributions[0]


@cache
def import_names() -> dict[str, ImportName]:
    rows = read_rows(data_folder() / "import_names.csv")
    return {
        row["module"]: ImportName(
            row["module"], tuple(row["distributions"].split()), bool(row["by_hand"]), tuple(row["also_uses"].split())
        )
        for row in rows
    }


def import_name(module: str) -> ImportName | None:
    """The row for a dotted name: `sklearn.metrics` gives that of `sklearn`. None where the table does not know it."""
    parts = module.split(".", 2)
    return import_names().get(".".join(parts[:2])) or import_names().get(parts[0])


def modules_of(distribution: str) -> list[ImportName]:
    """What a distribution is known to install, by its normalised name."""
    return [row for row in import_names().values() if distribution in row.distributions]


def packages_used_by(module: str) -> tuple[str, ...]:
    """The distributions that a job may be using when it imports this. A guess, for a module that is not known."""
    row = import_name(module)
    return (*row.distributions, *row.also_uses) if row else (normalise(module.partition(".")[0]),)
