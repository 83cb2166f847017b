"""A log as a stream of text, however large it is."""

import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import BufferedReader
from typing import cast

from envaudit.encoding import read_pieces
from envaudit.model.errors import InputError

Progress = Callable[[int, int], None]

_LARGE_BYTES = 32 << 20
_NOT_TEXT = (b"\x7fELF", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9")


def read_log(path: str | os.PathLike[str], progress: Progress | None = None) -> Iterator[str]:
    """The text of a file, gzipped or not, in pieces of a bounded size. `-` is standard input.

    Once a log proves large, `progress` is told the bytes read and the size, or 0 where that is unknown.
    """
    name = os.fspath(path)
    try:
        with ExitStack() as stack:
            if name == "-" and sys.stdin is None:
                raise InputError("cannot read the log: standard input is closed")
            file = cast(BufferedReader, sys.stdin.buffer) if name == "-" else stack.enter_context(open(name, "rb"))
            _require_text(file.peek(1), name)
            yield from _pieces(file, progress)
    except (OSError, ValueError, zlib.error) as error:
        raise InputError(f"cannot read the log {name}: {getattr(error, 'strerror', None) or error}") from None


def _require_text(start: bytes, name: str) -> None:
    if not start:
        raise InputError(f"there is nothing to explain: {'standard input' if name == '-' else name} is empty")
    if start.startswith(_NOT_TEXT):
        raise InputError(f"the log {name} is not text: unpack it first, if it is an archive")


def _pieces(file: BufferedReader, progress: Progress | None) -> Iterator[str]:
    done = 0
    with suppress(EOFError):  # The gzipped log of a job that died is often cut short.
        for piece in read_pieces(file):
            yield piece.replace("\0", "")  # A log that was rotated while its job wrote to it has a run of zeros.
            done += len(piece)
            if progress and done > _LARGE_BYTES:
                progress(file.tell() if file.seekable() else done, os.fstat(file.fileno()).st_size)
