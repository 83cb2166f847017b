"""The targets of the fat binaries in a file, from their headers alone.

nvcc makes one fat binary of each source file, with an entry for each target. The layout is that of `fatBinaryHeader`
in the CUDA toolkit's fatbinary.h; the entries' flags were read off nvcc's output, and are compared with cuobjdump.
"""

import struct
from collections.abc import Iterator

from envaudit.elf.headers import Elf

MAGIC = 0xBA55ED50
HEADER = struct.Struct("<I2xHQ")
ENTRY = struct.Struct("<H2xIQ12xI8xQ")
KINDS = {1: "compute", 2: "sm"}
_ONE_CAPABILITY, _ONE_FAMILY = 0x100000, 0x200000
_MAX_PADDING, _MAX_ENTRIES = 4096, 200_000


def fat_binaries(elf: Elf) -> Iterator[list[str]]:
    """The targets of each in turn, such as `sm_86`, `sm_90a` and `compute_120`. Raises `UnreadableElf`."""
    section = elf.section(".nv_fatbin")
    if section is None:
        return
    offset, budget = section.start, _MAX_ENTRIES
    while offset + HEADER.size <= section.end:
        magic, header, size = elf.unpack(HEADER, offset)
        if magic != MAGIC:
            gap = elf.data[offset : min(offset + _MAX_PADDING, section.end)]
            padding = len(gap) - len(gap.lstrip(b"\0"))
            if padding in (0, _MAX_PADDING) or (budget := budget - 1) < 0:
                raise elf.malformed("has kernels in a form that is not known")
            offset += padding
            continue
        entry, offset, targets = offset + header, offset + header + size, []
        if header < HEADER.size or offset > section.end or (budget := budget - 1) < 0:
            raise elf.malformed()
        while entry < offset:
            kind, header, size, capability, flags = elf.unpack(ENTRY, entry)
            entry += header + size
            if header < ENTRY.size or entry > offset or (budget := budget - 1) < 0:
                raise elf.malformed()
            if kind in KINDS:
                suffix = "a" if flags & _ONE_CAPABILITY else "f" if flags & _ONE_FAMILY else ""
                targets.append(f"{KINDS[kind]}_{capability}{suffix}")
        yield targets
