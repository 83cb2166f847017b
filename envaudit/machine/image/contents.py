"""Temporary copies of the files in compressed layers that an audit is likely to read."""

import os
from contextlib import ExitStack
from typing import BinaryIO

from envaudit.machine.image import scratch, tar
from envaudit.machine.image.gpu_code import without_gpu_code
from envaudit.machine.image.streams import Region, Stream

SMALL = 4 << 20
_MAX_OWN_FILES = 128
_NEVER_READ = (
    *(b".pyc", b".pyi", b".a", b".o", b".hpp", b".cuh", b".cpp", b".cu", b".js", b".map", b".html", b".mo", b".gz"),
    *(b".jpg", b".jpeg", b".png", b".svg", b".wav", b".flac", b".mp3", b".mp4", b".npy", b".npz", b".pt", b".csv"),
)


def worth_keeping(entry: tar.TarMember, stream: Stream) -> bool:
    """Programs, libraries and small files. A wrong guess costs only time: the layer is then decompressed again."""
    if entry.kind != tar.FILE or not entry.stored or entry.name.lower().endswith(_NEVER_READ):
        return False
    return entry.stored <= SMALL or b"conda-meta/" in entry.name or _is_program(stream)


def _is_program(stream: Stream) -> bool:
    return stream.peek(4) == b"\x7fELF"


class Contents:
    """A large file gets a temporary file of its own, ready to be mapped. The rest share one."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._shared = resources.enter_context(scratch.spill(()).file)
        self._own: list[Region] = []
        self.incomplete: set[int] = set()
        """The places of the copies that may have holes in place of GPU code."""

    def keep_entry(self, entry: tar.TarMember, stream: Stream) -> int:
        """As `keep`, but a large library is kept without its GPU code."""
        if not (self.would_stand_alone(entry.stored) and b".so" in entry.name and _is_program(stream)) or entry.sparse:
            return self.keep(stream.take(entry.stored), entry.stored)
        place = self.keep(without_gpu_code(stream, entry.stored), entry.stored)
        self.incomplete.add(place)
        return place

    def keep(self, chunks: scratch.Chunks, size: int) -> int:
        """Returns the place: an offset in the shared file, or below -1 for a file of its own."""
        if not self.would_stand_alone(size):
            return scratch.append(self._shared, chunks).start
        self._own.append(scratch.spill(chunks))
        self._resources.enter_context(self._own[-1].file)
        return -1 - len(self._own)

    def would_stand_alone(self, size: int) -> bool:
        # The last descriptors are saved for the largest libraries.
        return len(self._own) < _MAX_OWN_FILES and size > SMALL * (1 + len(self._own) // 16)

    def region(self, place: int, size: int) -> Region:
        return self._own[-2 - place] if place < 0 else Region(self._shared, place, size)

    def reopen(self, place: int) -> BinaryIO | None:
        """A file that stands alone, with a position of its own. None where the system has no way to."""
        if place >= 0 or not os.path.isdir("/proc/self/fd"):
            return None
        return open(f"/proc/self/fd/{self._own[-2 - place].file.fileno()}", "rb", buffering=0)
