"""poetry.lock. From format 2.1 each entry has its own marker; before, only those that require it have one."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from envaudit.model.versions import normalise
from envaudit.text.interface import Platform
from envaudit.text.markers import holds
from envaudit.text.readers.locks.lock import Lock, LockedRelease, Table


class PoetryLock(Lock):
    source = "poetry-lock"

    def index_of(self, table: Table) -> str:
        return str(table.get("source", {}).get("url", ""))

    def wheels_of(self, table: Table) -> Iterable[str]:
        source = table.get("source", {})
        if source.get("type") in ("url", "file"):
            return [str(source["url"])]
        return [str(file["file"]) for file in table.get("files", ())]

    def exclusive_extras(self) -> Iterable[str]:
        return [str(extra) for extra in self.document.get("extras", ())]

    def is_whole(self) -> bool:
        names = {entry.package.name for entry in self.entries}
        # Poetry 1 left setuptools and its kin out.
        needed = {name for name, markers in self._required_under.items() if None in markers} - {
            "setuptools",
            "wheel",
            "pip",
        }
        return "content-hash" in self.document.get("metadata", {}) and needed <= names

    def select(self, platform: Platform, extra: str) -> Iterable[LockedRelease]:
        return [each for each in self.entries if any(holds(marker, platform, extra) for marker in self._markers(each))]

    def _markers(self, entry: LockedRelease) -> Iterable[str | None]:
        own = entry.table.get("markers")
        if isinstance(own, dict):
            return [own.get(group) for group in entry.table.get("groups", own)]
        if own or "groups" in entry.table or not entry.package.name.startswith(("nvidia-", "triton")):
            return [own]  # Anything else may also be a requirement of the project itself, which an old lock omits.
        return self._required_under.get(entry.package.name) or [None]

    @cached_property
    def _required_under(self) -> dict[str, list[str | None]]:
        """The markers under which other entries require each package; None for always."""
        required: dict[str, list[str | None]] = {}
        for entry in self.entries:
            for name, marker in _requirements(entry.table):
                required.setdefault(name, []).append(marker)
        return required


def _requirements(table: Table) -> Iterator[tuple[str, str | None]]:
    for name, wanted in table.get("dependencies", {}).items():
        for option in wanted if isinstance(wanted, list) else [wanted]:
            details = option if isinstance(option, dict) else {}
            if not details.get("optional"):
                yield normalise(name), details.get("markers")
