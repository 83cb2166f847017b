"""uv.lock: a graph, whose edges carry the markers."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from envaudit.text.interface import Platform
from envaudit.text.markers import holds
from envaudit.text.readers.locks.lock import Lock, LockedRelease, Table


def wrote(document: Table) -> bool:
    tables = document.get("package")
    sources = (table.get("source") for table in tables if isinstance(table, dict)) if isinstance(tables, list) else ()
    return "version" in document or any(isinstance(source, dict) and "type" not in source for source in sources)


class UvLock(Lock):
    source = "uv-lock"

    def index_of(self, table: Table) -> str:
        return str(table.get("source", {}).get("registry", ""))

    def wheels_of(self, table: Table) -> Iterable[str]:
        return [
            str(wheel.get("url") or wheel.get("filename") or wheel.get("path")) for wheel in table.get("wheels", ())
        ]

    @cached_property
    def _conflicts(self) -> dict[tuple[str, str], str]:
        """The extras and groups that exclude each other, such as `cpu` and `cu128`, with their names in markers."""
        return {
            (item["package"], item[kind]): f"{kind}-{len(item['package'])}-{item['package']}-{item[kind]}"
            for items in self.document.get("conflicts", ())
            for item in items
            for kind in ("extra", "group")
            if kind in item
        }

    def exclusive_extras(self) -> Iterable[str]:
        return self._conflicts.values()

    @cached_property
    def _named(self) -> dict[str, list[LockedRelease]]:
        named: dict[str, list[LockedRelease]] = {}
        for entry in self.entries:
            named.setdefault(entry.package.name, []).append(entry)
        return named

    @cached_property
    def _roots(self) -> list[LockedRelease]:
        members = self.document.get("manifest", {}).get("members", ())
        return [
            entry
            for entry in self.entries
            if entry.package.name in members or "." in map(entry.table.get("source", {}).get, ("virtual", "editable"))
        ]

    @cached_property
    def _whole(self) -> bool:
        edges = (edge for entry in self.entries for edge in entry.table.get("dependencies", ()))
        return bool(self._roots) and all(edge["name"] in self._named for edge in edges)

    def is_whole(self) -> bool:
        return self._whole

    def select(self, platform: Platform, extra: str) -> Iterable[LockedRelease]:
        if self._whole:
            return self._reachable(platform, extra)
        return [
            entry
            for entry in self.entries
            if any(holds(marker, platform, extra) for marker in entry.table.get("resolution-markers", [None]))
        ]

    def _reachable(self, platform: Platform, extra: str) -> Iterable[LockedRelease]:
        """From the project, with every extra and group that can be installed together."""
        pending = [(root, part) for root in self._roots for part in ("", *self._parts(root, extra))]
        seen: dict[tuple[int, str], LockedRelease] = {}
        while pending:
            entry, part = pending.pop()
            if (id(entry), part) not in seen:
                seen[id(entry), part] = entry
                for edge in _edges(entry.table, part):
                    if holds(edge.get("marker"), platform, extra):
                        pending += [(each, part) for each in self._ends(edge) for part in ("", *edge.get("extra", ()))]
        reached = {identity for identity, _ in seen}
        return [each for each in self.entries if id(each) in reached and "virtual" not in each.table.get("source", {})]

    def _parts(self, root: LockedRelease, extra: str) -> Iterator[str]:
        for part in (*root.table.get("optional-dependencies", ()), *root.table.get("dev-dependencies", ())):
            if self._conflicts.get((root.package.name, part), extra) == extra:
                yield part

    def _ends(self, edge: Table) -> Iterator[LockedRelease]:
        for entry in self._named.get(edge["name"], ()):
            if all(edge[key] == entry.table.get(key) for key in ("version", "source") if key in edge):
                yield entry


def _edges(table: Table, part: str) -> list[Table]:
    if not part:
        return list(table.get("dependencies", ()))
    return [edge for key in ("optional-dependencies", "dev-dependencies") for edge in table.get(key, {}).get(part, ())]
