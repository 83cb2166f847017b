"""The versions of compilers, read from their constant strings, so that none has to be run."""

import re
from collections.abc import Iterator

from envaudit.elf.headers import Elf, UnreadableElf
from envaudit.files import FileSystem

_CHUNK = 1 << 17
_OVERLAP = 128
_MOST_BYTES = 64 << 20


def cuda_release(fs: FileSystem, program: str) -> str | None:
    """What `--version` would print after `V`, for nvcc and ptxas: `12.8.93`."""
    return next(strings_in(fs, program, rb"release [0-9]+\.[0-9]+, V([0-9]+\.[0-9]+\.[0-9]+)[^0-9]"), None)


def strings_in(fs: FileSystem, program: str, pattern: bytes) -> Iterator[str]:
    """The first group of each match among a program's constants. Nothing where it cannot be read."""
    try:
        with fs.open(program) as file:
            start, size = _constants(fs, program)
            file.seek(start)
            tail, left = b"", min(size, _MOST_BYTES)
            while left > 0 and (chunk := file.read(min(left, _CHUNK))):
                yield from (found.decode() for found in re.findall(pattern, tail + chunk))
                tail, left = chunk[-_OVERLAP:], left - len(chunk)
    except (OSError, ValueError):
        return


def _constants(fs: FileSystem, program: str) -> tuple[int, int]:
    """The offset and size of .rodata in an ELF file, a fifth of ptxas; else of the whole file."""
    try:
        return Elf.open(fs, program).section(".rodata") or (0, _MOST_BYTES)
    except UnreadableElf:
        return 0, _MOST_BYTES
