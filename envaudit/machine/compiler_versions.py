"""The versions of compilers, read from their constant strings, so that none has to be run."""

import mmap
import re
from contextlib import suppress

from envaudit.elf.headers import Elf, UnreadableElf
from envaudit.files import FileSystem

_MOST_BYTES = 64 << 20


def cuda_release(fs: FileSystem, program: str) -> str | None:
    """What `--version` would print after `V`, for nvcc and ptxas: `12.8.93`."""
    return string_in(fs, program, rb"release [0-9]+\.[0-9]+, V([0-9]+\.[0-9]+\.[0-9]+)[^0-9]")


def string_in(fs: FileSystem, program: str, pattern: bytes) -> str | None:
    """The first group of the first match in .rodata, a fifth of ptxas, or in the whole of a file that is not ELF."""
    try:
        with fs.open(program) as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    constants = None
    with suppress(UnreadableElf):
        constants = Elf(data, program).section(".rodata")
    start, size = constants or (0, len(data))
    found = re.compile(pattern).search(data, start, start + min(size, _MOST_BYTES))
    return found[1].decode() if found else None
