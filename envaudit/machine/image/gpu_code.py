"""Leaving a library's GPU code out of its copy. It is about half of a CUDA install, and only its headers are read."""

import struct
from collections.abc import Iterator

from envaudit.elf.fatbin import ENTRY, HEADER, KINDS, MAGIC
from envaudit.machine.image.streams import Stream

_START = struct.pack("<IHH", MAGIC, 1, HEADER.size)
_SMALLEST_HOLE = 16 << 10
_LARGEST_ENTRY_HEADER = 4096
_SEARCHED, _PASSED = 128 << 10, 384 << 10
"""Searching costs as much as copying. Fat binaries lie end to end, so any one that is found leads to the rest."""


def without_gpu_code(stream: Stream, size: int) -> Iterator[memoryview | int]:
    """The next `size` bytes, with the length of a kernel in place of the kernel."""
    end = stream.position + size
    while left := end - stream.position:
        distance = stream.find(_START, min(left, _SEARCHED))
        if distance < 0:
            yield from stream.take(min(left, _SEARCHED + _PASSED))
        else:
            yield from stream.take(distance)
            yield from _fat_binary(stream, end)


def _fat_binary(stream: Stream, file_end: int) -> Iterator[memoryview | int]:
    """As far as it is well formed. The same first bytes also stand in the code of programs that read fat binaries."""
    head = stream.peek(HEADER.size).ljust(HEADER.size, b"\0")
    end = stream.position + HEADER.size + HEADER.unpack(head)[2]
    yield from stream.take(len(_START) if end > file_end else HEADER.size)
    while stream.position + ENTRY.size <= end <= file_end:
        kind, header, size, *_ = ENTRY.unpack(stream.peek(ENTRY.size).ljust(ENTRY.size, b"\0"))
        if not ENTRY.size <= header <= _LARGEST_ENTRY_HEADER or stream.position + header + size > end:
            return
        if kind in KINDS and size >= _SMALLEST_HOLE:
            yield from stream.take(header)
            stream.skip(size)
            yield size
        else:
            yield from stream.take(header + size)
