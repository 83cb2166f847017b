"""Temporary files. They have no names, so the system frees them however the process ends."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from envaudit.machine.image.streams import Region
from envaudit.model.errors import InputError


class ScratchError(InputError):
    """Not an `OSError`, which readers of the image would take for a file that the image lacks."""


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder = tempfile.tempdir or "any temporary folder"
        raise ScratchError(f"cannot write to {folder} ({error.strerror}); set TMPDIR to a folder with room") from None


def new_file() -> BinaryIO:
    with writing():
        return tempfile.TemporaryFile(buffering=0, prefix="envaudit-")


def write(file: BinaryIO, data: bytes | bytearray | memoryview) -> None:
    with writing():
        view = memoryview(data)
        while view:
            view = view[file.write(view) :]


def spill(chunks: Iterable[bytes | memoryview]) -> Region:
    """The chunks in a new temporary file, which the caller closes."""
    file = new_file()
    try:
        for chunk in chunks:
            write(file, chunk)
    except BaseException:
        with suppress(OSError):
            file.close()
        raise
    return Region(file, 0, file.tell())
