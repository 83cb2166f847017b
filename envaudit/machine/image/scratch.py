"""Temporary files. They have no names, so the system frees them however the process ends."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from envaudit.machine.image.streams import Region
from envaudit.model.errors import InputError

Chunks = Iterable[bytes | memoryview | int]
"""A number among them is the length of a hole."""


class ScratchError(InputError):
    """Not an `OSError`, which readers of the image would take for a file that the image lacks."""


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder = tempfile.tempdir or "any temporary folder"
        raise ScratchError(f"cannot write to {folder} ({error.strerror}); set TMPDIR to a folder with room") from None


def append(file: BinaryIO, chunks: Chunks) -> Region:
    start = file.seek(0, os.SEEK_END)
    for chunk in chunks:
        with _writing():
            if isinstance(chunk, int):
                file.seek(chunk, os.SEEK_CUR)
            else:
                while chunk:
                    chunk = chunk[file.write(chunk) :]
    return Region(file, start, file.tell() - start)


def spill(chunks: Chunks) -> Region:
    """The chunks in a new temporary file, which the caller closes."""
    with ExitStack() as on_failure:
        with _writing():
            file = on_failure.enter_context(tempfile.TemporaryFile(buffering=0, prefix="envaudit-"))
        region = append(file, chunks)
        if region.size:  # ext4 writes a file out as it is closed, if it was ever truncated to nothing.
            with _writing():
                file.truncate()  # It may end in a hole.
        on_failure.pop_all()
    return region
