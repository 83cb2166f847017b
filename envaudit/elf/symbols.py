"""What an ELF file imports and defines, with symbol versions.

Definitions are looked up through the file's own hash table, as the loader does: libtorch_cpu.so has some 80,000,
with 5 MB of names, and only a few pages of them are touched.
"""

import struct
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from envaudit.elf.headers import MAX_NAME_BYTES, Elf, Span

_SYMBOL = struct.Struct("<IBxHQQ")
_WORDS = struct.Struct("<III")
_NEEDED_FILE = struct.Struct("<2xHIII")
_NEEDED_VERSION = struct.Struct("<4xHHII")
_DEFINED_VERSION = struct.Struct("<2xHH6xII")
_RELOCATION = struct.Struct("<12xI8x")
_DT_PLTRELSZ, _DT_HASH, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_JMPREL = 2, 4, 6, 7, 8, 23
_DT_GNU_HASH, _DT_VERSYM, _DT_RELACOUNT = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_BINDING_AND_SECTION, _GLOBAL_AND_UNDEFINED, _LOCAL_FUNCTION = 0xFFFF00F0, 0x10, 2
_BASE_VERSION, _WEAK_VERSION, _HIDDEN, _INDEX = 1, 2, 0x8000, 0x7FFF
# Far above what any real file has. They keep a malformed one from taking minutes or gigabytes.
_MAX_CHAIN, _MAX_VERSIONS, _MAX_LISTED, _MAX_LISTED_BYTES = 512, 4096, 1 << 18, 1 << 28


def gnu_hash(name: bytes) -> int:
    code = 5381
    for byte in name:
        code = (code * 33 + byte) & 0xFFFFFFFF
    return code


class Version(NamedTuple):
    """A symbol version that a file needs of a library."""

    library: str
    name: str
    weak: bool


class Symbols:
    """The dynamic symbols of one file. Anything here may raise `UnreadableElf`."""

    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        self._table = elf.table(_DT_SYMTAB) or 0
        self._version_table = elf.table(_DT_VERSYM)

    def _linked(self, layout: struct.Struct, offset: int | None) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Records whose last field is the distance to the next."""
        for _ in range(_MAX_VERSIONS if offset else 0):
            assert offset is not None
            record = self.elf.unpack(layout, offset)
            yield offset, record
            if not record[-1]:
                return
            offset += record[-1]

    @cached_property
    def needed_versions(self) -> dict[int, Version]:
        """By index, in the order in which the loader checks them."""
        found, seen = {}, 0
        for offset, (_, file, first, _) in self._linked(_NEEDED_FILE, self.elf.table(_DT_VERNEED)):
            library = self.elf.string(file)
            for _, (flags, index, name, _) in self._linked(_NEEDED_VERSION, offset + first):
                found[index & _INDEX] = Version(library, self.elf.string(name), bool(flags & _WEAK_VERSION))
                if (seen := seen + 1) > _MAX_VERSIONS:
                    raise self.elf.malformed()
        return found

    @cached_property
    def defined_versions(self) -> dict[int, str]:
        """By index. The file's own name, which is listed among them, has index 0 here: no symbol is of it."""
        return {
            0 if flags & _BASE_VERSION else index: self.elf.string(self.elf.unpack(_WORDS, offset + first)[0])
            for offset, (flags, index, first, _) in self._linked(_DEFINED_VERSION, self.elf.table(_DT_VERDEF))
        }

    @cached_property
    def _hash_table(self) -> tuple[memoryview, memoryview, int] | None:
        """The buckets, the chains, and the first symbol that they cover."""
        offset = self.elf.table(_DT_GNU_HASH)
        if offset is None:
            return None
        buckets, first, filter_words = self.elf.unpack(_WORDS, offset)
        if not buckets:
            raise self.elf.malformed()
        start = offset + 16 + 8 * filter_words
        chains = self.elf.span(start, 4 * buckets).end
        whole = memoryview(self.elf.data)
        return whole[start:chains].cast("I"), whole[chains : len(whole) - (len(whole) - chains) % 4].cast("I"), first

    @property
    def size(self) -> int:
        """A measure of how much it defines."""
        return len(self._hash_table[0]) if self._hash_table else 0

    def _unhashed(self) -> int:
        """How many symbols lie outside the GNU hash table. Linkers put every import there."""
        if self._hash_table and self._hash_table[2] > 1:
            return self._hash_table[2]
        if (offset := self.elf.table(_DT_HASH)) is not None:
            return int(self.elf.unpack(_WORDS, offset)[1])
        return (self.elf.section(".dynsym") or Span(0, 0)).size // _SYMBOL.size

    def _unhashed_fields(self) -> tuple[memoryview, memoryview]:
        """For each such symbol, where its name starts; and its binding, type and section as one word."""
        count = self._unhashed() if self._table else 0
        if count > _MAX_LISTED:
            raise self.elf.malformed("has more symbols than can be checked")
        words = self.elf.view(self._table, count * _SYMBOL.size).cast("I")
        return words[0::6], words[1::6]

    def _named(self, symbols: list[tuple[int, int]], skipping: tuple[bytes, ...] = ()) -> list[tuple[bytes, int]]:
        """From each index and name offset, the name and the index."""
        (start, size), data = self.elf.strings, self.elf.data
        if skipping:
            enough = start + max(map(len, skipping))
            symbols = [each for each in symbols if not data[start + each[1] : enough + each[1]].startswith(skipping)]
        limit = start + min(MAX_NAME_BYTES, _MAX_LISTED_BYTES // (len(symbols) + 1))
        ends = [data.find(b"\0", start + at, limit + at) for _, at in symbols]
        if ends and not 0 <= min(ends) <= max(ends) < start + size:
            raise self.elf.malformed()
        return [(data[start + at : end], index) for (index, at), end in zip(symbols, ends, strict=True)]

    @cached_property
    def _imports(self) -> dict[Version | None, list[tuple[int, int]]]:
        names, kinds = self._unhashed_fields()
        groups: dict[Version | None, list[tuple[int, int]]] = {None: []}
        by_index = {index: groups.setdefault(version, []) for index, version in self.needed_versions.items()}
        versions: Iterable[int] = bytes(len(names))
        if self._version_table is not None:
            versions = self.elf.view(self._version_table, 2 * len(names)).cast("H")
        unversioned = groups[None]
        for symbol, kind, version in zip(enumerate(names), kinds, versions, strict=True):
            if kind & _BINDING_AND_SECTION == _GLOBAL_AND_UNDEFINED:
                by_index.get(version & _INDEX, unversioned).append(symbol)
        return groups

    def imports(self, version: Version | None, skipping: tuple[bytes, ...] = ()) -> dict[bytes, int]:
        """The symbols of one version, or of none, that it cannot do without, each with its index.

        Those whose names start with any of `skipping` are left out.
        """
        return dict(self._named(self._imports.get(version, []), skipping))

    @cached_property
    def _definitions(self) -> dict[bytes, list[int]]:
        """For a file with no GNU hash table."""
        names, kinds = self._unhashed_fields()
        exported = [symbol for symbol, kind in zip(enumerate(names), kinds, strict=True) if kind >> 16 and kind & 0xF0]
        found: dict[bytes, list[int]] = {}
        for name, index in self._named(exported):
            found.setdefault(name, []).append(index)
        return found

    def _matches(self, hashed: Iterable[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
        """Each definition of these names, as the name and its index."""
        if self._hash_table is None:
            yield from ((name, index) for name, _ in hashed for index in self._definitions.get(name, ()))
            return
        buckets, chains, first = self._hash_table
        strings, data, count = self.elf.strings.start, self.elf.data, len(buckets)
        try:
            for name, code in hashed:
                at = start = buckets[code % count] - first
                while start >= 0:
                    entry = chains[at]
                    if entry | 1 == code | 1:
                        offset, _, section, _, _ = _SYMBOL.unpack_from(data, self._table + (at + first) * _SYMBOL.size)
                        if section and data[strings + offset : strings + offset + len(name) + 1] == name + b"\0":
                            yield name, at + first
                    if entry & 1:
                        break
                    at += 1
                    if at - start > _MAX_CHAIN:
                        raise self.elf.malformed()
        except (IndexError, struct.error):
            raise self.elf.malformed() from None

    def defining(self, hashed: Iterable[tuple[bytes, int]], version: str | None = None) -> set[bytes]:
        """Of these names, each with its `gnu_hash`, those that the loader would bind to this file."""
        matches = list(self._matches(hashed))
        if self._version_table is None or not matches:
            return {name for name, _ in matches}
        count = max(index for _, index in matches) + 1
        start, end = self._version_table, self.elf.span(self._version_table, 2 * count).end
        entries = memoryview(self.elf.data)[start:end].cast("H")
        if version is None:  # An import with no version takes the oldest, or else the default.
            return {name for name, index in matches if not entries[index] & _HIDDEN or entries[index] & _INDEX < 3}
        fitting = {
            0,
            1,
            *(at | flag for at, each in self.defined_versions.items() if each == version for flag in (0, _HIDDEN)),
        }
        return {name for name, index in matches if entries[index] in fitting}

    def definition(self, name: str) -> tuple[int, int] | None:
        """The address and size of a function or variable."""
        for _, index in self._matches([(name.encode(), gnu_hash(name.encode()))]):
            *_, address, size = self.elf.unpack(_SYMBOL, self._table + index * _SYMBOL.size)
            return address, size
        return None

    def in_binding_order(self, indices: Collection[int], lazy: bool) -> list[int]:
        """Those of these symbols that are bound while the file loads, in that order."""
        dynamic = self.elf.dynamic
        tables = [(_DT_RELA, _DT_RELASZ, dynamic.get(_DT_RELACOUNT, 0))]
        if not lazy or self.elf.binds_now:
            tables.append((_DT_JMPREL, _DT_PLTRELSZ, 0))
        order: list[int] = []
        for table, size, relative in tables:
            count = dynamic.get(size, 0) // _RELOCATION.size - relative
            if count > 0 and (offset := self.elf.table(table)):
                records = self.elf.records(_RELOCATION, offset + relative * _RELOCATION.size, count)
                order += [index for (index,) in records if index in indices]
        return list(dict.fromkeys(order))


def local_function(elf: Elf, name: bytes) -> int | None:
    """The address of a function that is not exported, in a file that is not stripped."""
    table, names = elf.section(".symtab"), elf.section(".strtab")
    if table is None or names is None or (at := elf.find(name + b"\0", names)) < 0:
        return None
    entry = elf.find(struct.pack("<IB", (at - names.start) & 0xFFFFFFFF, _LOCAL_FUNCTION), table)
    return elf.unpack(_SYMBOL, entry)[3] if entry >= 0 and (entry - table.start) % _SYMBOL.size == 0 else None
