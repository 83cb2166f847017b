"""The headers of a 64-bit little-endian ELF file.

General ELF libraries take twenty times as long over torch's libraries. The file is mapped, so that only the pages
that are looked at are read, and every offset and count in it is checked against its size.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from envaudit.files import FileSystem

X86_64, AARCH64 = 62, 183
MAX_NAME_BYTES = 1 << 16

_HEADER = struct.Struct("<16xHH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SECTION = struct.Struct("<I20xQQ24x")
_DYNAMIC = struct.Struct("<qQ")
_SEGMENT_FLAGS = struct.Struct("<II48x")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_STACK, _PF_X = 1, 2, 3, 0x6474E551, 1
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 10, 14, 15, 29
_DT_BIND_NOW, _DT_FLAGS, _DT_FLAGS_1 = 24, 30, 0x6FFFFFFB
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB = 0x8, 0x1, 0x800
_MAX_DYNAMIC_ENTRIES = 4096


class UnreadableElf(Exception):
    """A file cannot be made sense of, so whatever depends on it is unknown. The message names it."""


class Foreign(UnreadableElf):
    """An ELF file for another kind of machine."""


class Span(NamedTuple):
    """A run of bytes in the file."""

    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Elf:
    """One executable or shared library. Anything here may raise `UnreadableElf`."""

    def __init__(self, data: mmap.mmap | bytes, path: str) -> None:
        self.data = data
        self.path = path
        if data[:4] != b"\x7fELF":
            raise self.malformed("is not an ELF file")
        if data[4:6] != b"\2\1":
            raise Foreign(f"{path} is not for a 64-bit little-endian machine")
        _, self.machine, segments_at, self._sections_at, _, segments, _, self._sections, self._names_at = self.unpack(
            _HEADER, 0
        )
        self._segments = list(self.records(_SEGMENT, segments_at, segments))
        self._segments_at = segments_at
        self._loads = [segment[1:] for segment in self._segments if segment[0] == _PT_LOAD]
        if any(offset + size > len(data) for offset, _, size in self._loads):
            raise self.malformed("is truncated")
        self._entries = list(self._dynamic_entries())
        self.dynamic: dict[int, int] = dict(self._entries)

    @classmethod
    def open(cls, fs: FileSystem, path: str) -> Elf:
        try:
            with fs.open_library(path) as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise UnreadableElf(f"{path} cannot be read: {error.strerror or error}") from None
        except ValueError:
            raise UnreadableElf(f"{path} is empty") from None
        if hasattr(mmap, "MADV_RANDOM"):  # Else the kernel reads megabytes around each page.
            data.madvise(mmap.MADV_RANDOM)
        return cls(data, path)

    def malformed(self, what: str = "is malformed") -> UnreadableElf:
        return UnreadableElf(f"{self.path} {what}")

    def span(self, start: int, size: int) -> Span:
        if start + size > len(self.data):
            raise self.malformed("is truncated or malformed")
        return Span(start, size)

    def prefetch(self, span: Span) -> None:
        """Ask for bytes that will all be needed in one request, not a page at a time."""
        if span.size > mmap.PAGESIZE and isinstance(self.data, mmap.mmap) and hasattr(mmap, "MADV_WILLNEED"):
            start = span.start - span.start % mmap.PAGESIZE
            self.data.madvise(mmap.MADV_WILLNEED, start, span.end - start)

    def view(self, start: int, size: int) -> memoryview:
        self.prefetch(self.span(start, size))
        return memoryview(self.data)[start : start + size]

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        try:
            return layout.unpack_from(self.data, offset)
        except (struct.error, OverflowError):
            raise self.malformed("is truncated or malformed") from None

    def records(self, layout: struct.Struct, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        return layout.iter_unpack(self.view(offset, count * layout.size))

    def offset(self, address: int) -> int:
        """Where in the file an address lies."""
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(address - start + offset)
        raise self.malformed()

    def table(self, tag: int) -> int | None:
        """Where the table lies that an entry of the dynamic section points to."""
        return self.offset(self.dynamic[tag]) if tag in self.dynamic else None

    def _dynamic_entries(self) -> Iterator[tuple[int, int]]:
        for kind, offset, _, size in self._segments:
            if kind == _PT_DYNAMIC:
                for tag, value in self.records(_DYNAMIC, offset, min(size // _DYNAMIC.size, _MAX_DYNAMIC_ENTRIES)):
                    if not tag:
                        break
                    yield tag, value
                return

    @cached_property
    def strings(self) -> Span:
        """The dynamic string table."""
        return self.span(self.table(_DT_STRTAB) or 0, self.dynamic.get(_DT_STRSZ, 0))

    def string(self, index: int, table: Span | None = None) -> str:
        start, size = table or self.strings
        end = self.data.find(b"\0", start + index, start + min(size, index + MAX_NAME_BYTES)) if index < size else -1
        if end < 0:
            raise self.malformed()
        return self.data[start + index : end].decode("utf-8", "replace")

    def _text(self, tag: int) -> str | None:
        return self.string(self.dynamic[tag]) if tag in self.dynamic else None

    @cached_property
    def needed(self) -> list[str]:
        return [self.string(value) for tag, value in self._entries if tag == _DT_NEEDED]

    @cached_property
    def soname(self) -> str | None:
        return self._text(_DT_SONAME)

    @cached_property
    def runpath(self) -> str | None:
        return self._text(_DT_RUNPATH)

    @cached_property
    def rpath(self) -> str | None:
        """None where there is a RUNPATH, as the loader then ignores it."""
        return None if _DT_RUNPATH in self.dynamic else self._text(_DT_RPATH)

    @property
    def binds_now(self) -> bool:
        flags, more = self.dynamic.get(_DT_FLAGS, 0), self.dynamic.get(_DT_FLAGS_1, 0)
        return bool(_DT_BIND_NOW in self.dynamic or flags & _DF_BIND_NOW or more & _DF_1_NOW)

    @property
    def skips_system_folders(self) -> bool:
        return bool(self.dynamic.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB)

    @property
    def wants_executable_stack(self) -> bool:
        """A file that does not say is taken to, on x86-64 alone."""
        flags = dict(self.records(_SEGMENT_FLAGS, self._segments_at, len(self._segments))).get(_PT_GNU_STACK)
        return self.machine == X86_64 if flags is None else bool(flags & _PF_X)

    @property
    def interpreter(self) -> str | None:
        """The dynamic loader that an executable names."""
        spans = (self.span(offset, size) for kind, offset, _, size in self._segments if kind == _PT_INTERP)
        return next((self.string(0, span) for span in spans), None)

    @cached_property
    def _section_table(self) -> dict[str, Span]:
        sections = list(self.records(_SECTION, self._sections_at, self._sections))
        if self._names_at >= len(sections):
            return {}
        names = self.span(*sections[self._names_at][1:])
        return {self.string(name, Span(names.start, min(names.size, name + 256))): Span(*at) for name, *at in sections}

    def section(self, name: str) -> Span | None:
        found = self._section_table.get(name)
        return found and self.span(*found)

    def find(self, text: bytes, span: Span) -> int:
        """The offset of the first such bytes in a span, or -1."""
        self.prefetch(span)
        return self.data.find(text, span.start, span.end)
