"""pylock.toml (PEP 751): a flat list, each entry with its marker."""

import re
from collections.abc import Iterable

from envaudit.text.interface import Platform
from envaudit.text.markers import holds
from envaudit.text.readers.locks.lock import Lock, LockedRelease, Table

_MEMBERSHIP = re.compile(r"""["']([\w.-]+)["'] +(not +)?in +(extras|dependency_groups)""")


class Pylock(Lock):
    source = "pylock"
    key = "packages"

    def index_of(self, table: Table) -> str:
        return str(table.get("index", ""))

    def wheels_of(self, table: Table) -> Iterable[str]:
        files = [*table.get("wheels", ()), *([table["archive"]] if "archive" in table else ())]
        return [str(file.get("url") or file.get("name") or file.get("path")) for file in files]

    def exclusive_extras(self) -> Iterable[str]:
        return [str(name) for key in ("extras", "dependency-groups") for name in self.document.get(key, ())]

    def is_whole(self) -> bool:
        return "lock-version" in self.document

    def select(self, platform: Platform, extra: str) -> Iterable[LockedRelease]:
        chosen = {extra, *self.document.get("default-groups", ())}

        def decided(match: re.Match[str]) -> str:
            """`packaging` reads these tests only from version 25, so each becomes a comparison with its result."""
            return 'os_name != ""' if (match[1] in chosen) != bool(match[2]) else 'os_name == ""'

        return [
            each for each in self.entries if holds(_MEMBERSHIP.sub(decided, each.table.get("marker", "")), platform)
        ]
