"""A log as a stream of text, in whatever encoding it was saved and however large it is."""

from __future__ import annotations

import codecs
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from io import BufferedIOBase
from itertools import chain
from typing import cast

from envaudit.encoding import GZIP_MARK, decode_text, wide_encoding
from envaudit.model.errors import InputError

Progress = Callable[[int, int], None]

PIECE_BYTES = 1 << 18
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
            file = cast(BufferedIOBase, sys.stdin.buffer) if name == "-" else stack.enter_context(open(name, "rb"))
            yield from _decoded(_unpacked(_pieces(file, progress), name))
    except (OSError, ValueError, zlib.error) as error:
        raise InputError(f"cannot read the log {name}: {getattr(error, 'strerror', None) or error}") from None


def _pieces(file: BufferedIOBase, progress: Progress | None) -> Iterator[bytes]:
    done = 0
    while piece := file.read(PIECE_BYTES):
        yield piece
        done += len(piece)
        if progress and done > _LARGE_BYTES:
            progress(done, os.fstat(file.fileno()).st_size)


def _unpacked(pieces: Iterator[bytes], name: str) -> Iterator[bytes]:
    first = next(pieces, b"")
    if not first:
        raise InputError(f"there is nothing to explain: {'standard input' if name == '-' else name} is empty")
    if first.startswith(_NOT_TEXT):
        raise InputError(f"the log {name} is not text: unpack it first, if it is an archive")
    whole = chain([first], pieces)
    return _unzipped(whole) if first.startswith(GZIP_MARK) else whole


def _unzipped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """As much as there is, for the log of a job that died is often cut short."""
    stream = zlib.decompressobj(wbits=31)
    for piece in pieces:
        while piece:
            yield stream.decompress(piece, PIECE_BYTES)
            piece = stream.unconsumed_tail
            if stream.eof:
                piece, stream = stream.unused_data.lstrip(b"\0"), zlib.decompressobj(wbits=31)
    yield stream.flush()


def _decoded(pieces: Iterator[bytes]) -> Iterator[str]:
    first = next(filter(None, pieces), b"")
    whole = chain([first], pieces)
    if wide := wide_encoding(first):
        yield from codecs.iterdecode(whole, wide, "replace")
        return
    held = b""
    for piece in whole:  # Each piece ends on a line, and is judged alone: programs write to one log in several codes.
        piece = held + piece
        end = piece.rfind(b"\n") + 1 or len(piece)
        held = piece[end:]
        yield decode_text(piece[:end].replace(b"\0", b""))
    yield decode_text(held.replace(b"\0", b""))
