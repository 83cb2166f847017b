"""What the three lock formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from envaudit.model.errors import InputError
from envaudit.model.versions import local_tag, normalise
from envaudit.text import builds
from envaudit.text.interface import Package, Platform
from envaudit.text.pip import FROM_TORCHS_INDEX
from envaudit.text.requirement import at_address, index_build

Table = dict[str, Any]
_MAX_EXTRAS = 256
_WHEEL_SYSTEMS = {"windows": "win", "macos": "macosx"}
_WHEEL_MACHINES = {"x86_64": "x86_64|amd64|universal2", "aarch64": "aarch64|arm64|universal2"}


class LockedRelease(NamedTuple):
    """One locked release."""

    package: Package
    table: Table
    wheels: tuple[str, ...]
    """Their names or addresses."""

    def wheel_for(self, platform: Platform) -> str | None:
        system, machine = _WHEEL_SYSTEMS.get(platform.os, "linux"), _WHEEL_MACHINES.get(platform.machine, "any")
        return next(
            (each for each in self.wheels if re.search(rf"(?:{system}\w{{0,40}}_(?:{machine})|-any)\.whl", each)), None
        )

    def on(self, platform: Platform) -> Package:
        """The package, with the build that its wheel for this platform has."""
        wheel = self.wheel_for(platform) if self.package.name in FROM_TORCHS_INDEX else None
        found = at_address(self.package, wheel) if wheel else self.package
        return found._replace(cuda=found.cuda or self.package.cuda, tags=()) if found.version else self.package


class Lock(ABC):
    """A parsed lock file. A table of the wrong shape raises `AttributeError`, `KeyError` or `TypeError`."""

    source: str
    """For `Environment.source`."""
    key = "package"

    def __init__(self, document: Table, lines: list[int], name: str) -> None:
        self.document = document
        self.requires_python = str(document.get("requires-python", ""))
        self.entries = [self._entry(table, line, name) for table, line in zip(document[self.key], lines, strict=False)]
        self.extras = list(self.exclusive_extras())
        if len(self.extras) > _MAX_EXTRAS:
            raise InputError(f"{name} is over the limit of {_MAX_EXTRAS} extras and groups")

    def _entry(self, table: Table, line: int, name: str) -> LockedRelease:
        version = str(table.get("version", "")) or None
        if not re.fullmatch(r"[\w.-]+ [\w.+!-]+", f"{table.get('name', '')} {version or 0}", re.ASCII):
            raise InputError(f"{name}:{line}: this entry of the lock file has no valid name and version")
        package = Package(normalise(table["name"]), version, line, "pip", file=name)
        if not version:
            package = package._replace(doubt=f"{name}:{line} locks it with no version", unread="has no version")
        elif package.name in FROM_TORCHS_INDEX:
            package = package._replace(cuda=builds.flavour(local_tag(version)) or index_build(self.index_of(table)))
        return LockedRelease(package, table, tuple(self.wheels_of(table)))

    def install(self, platform: Platform, extra: str) -> list[Package]:
        """What an install would hold. Of several releases that no marker tells apart, those with a wheel count."""
        releases: dict[str, list[LockedRelease]] = {}
        for entry in self.select(platform, extra):
            releases.setdefault(entry.package.name, []).append(entry)
        fitting = (
            [entry for entry in entries if entry.wheel_for(platform)] or entries if len(entries) > 1 else entries
            for entries in releases.values()
        )
        return [entry.on(platform) for entries in fitting for entry in entries]

    @abstractmethod
    def index_of(self, table: Table) -> str:
        """The address of the index that an entry comes from."""

    @abstractmethod
    def wheels_of(self, table: Table) -> Iterable[str]: ...

    @abstractmethod
    def exclusive_extras(self) -> Iterable[str]:
        """The extras that may each select another torch, as markers spell them."""

    @abstractmethod
    def select(self, platform: Platform, extra: str) -> Iterable[LockedRelease]: ...

    @abstractmethod
    def is_whole(self) -> bool:
        """False for an excerpt."""
