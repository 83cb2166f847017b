"""Bytes on their way from an archive: a part of a file, a stream of chunks, and a thread that reads ahead."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

from envaudit.model.errors import InputError

CHUNK = 1 << 20
_CHUNKS_AHEAD = 16
_SEEKING = threading.Lock()


class Truncated(InputError):
    def __init__(self) -> None:
        super().__init__("it is truncated")


class Region(NamedTuple):
    """A run of bytes in an open file."""

    file: BinaryIO
    start: int
    size: int

    def part(self, start: int, size: int) -> Region:
        return Region(self.file, self.start + start, size)

    def chunks(self, most: int = CHUNK) -> Iterator[bytes]:
        done = 0
        while done < self.size:
            with _SEEKING:
                self.file.seek(self.start + done)
                chunk = self.file.read(min(most, self.size - done))
            if not chunk:
                raise Truncated
            done += len(chunk)
            yield chunk

    def head(self, size: int) -> bytes:
        return b"".join(self.part(0, min(size, self.size)).chunks())


class Stream:
    """Chunks, read as one run of bytes."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._chunk = b""
        self._used = 0
        self.position = 0

    def _fill(self) -> bool:
        while self._used == len(self._chunk):
            chunk = next(self._chunks, None)
            if chunk is None:
                return False
            self._chunk, self._used = chunk, 0
        return True

    def _advance(self, most: int) -> slice:
        """Passes over bytes of the chunk in hand, and tells which."""
        start, self._used = self._used, min(self._used + most, len(self._chunk))
        self.position += self._used - start
        return slice(start, self._used)

    def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        parts = []
        while size and self._fill():
            parts.append(self._chunk[self._advance(size)])
            size -= len(parts[-1])
        return b"".join(parts)

    def peek(self, size: int) -> bytes:
        while len(self._chunk) - self._used < size and (chunk := next(self._chunks, None)) is not None:
            self._chunk, self._used = self._chunk[self._used :] + chunk, 0
        return self._chunk[self._used : self._used + size]

    def find(self, wanted: bytes, within: int) -> int:
        """How far ahead such bytes lie, or -1. It looks no further than the chunk in hand."""
        at = self._chunk.find(wanted, self._used, self._used + within) if self._fill() else -1
        return at - self._used if at >= 0 else -1

    def take(self, size: int) -> Iterator[memoryview]:
        """Exactly so many bytes, without copying them."""
        end = self.position + size
        while self.position < end:
            if not self._fill():
                raise Truncated
            yield memoryview(self._chunk)[self._advance(end - self.position)]

    def skip(self, size: int) -> None:
        for _ in self.take(size):
            pass

    def rest(self) -> Iterator[bytes]:
        while chunk := self.read(len(self._chunk) - self._used or CHUNK):
            yield chunk


class SeekingStream(Stream):
    """A stream over a region, which skips without reading."""

    def __init__(self, region: Region) -> None:
        super().__init__(region.chunks(4096))
        self._region = region

    def skip(self, size: int) -> None:
        self.position += size
        if self.position > self._region.size:
            raise Truncated
        self._chunks = self._region.part(self.position, self._region.size - self.position).chunks(4096)
        self._chunk, self._used = b"", 0


def ahead(chunks: Iterable[bytes]) -> Generator[bytes, None, None]:
    """The same chunks, made in another thread. Decompressing and hashing both release the interpreter's lock.

    Close the generator to stop the thread.
    """
    source, thread = iter(chunks), ThreadPoolExecutor(1)
    try:
        coming = deque(thread.submit(lambda: next(source, None)) for _ in range(_CHUNKS_AHEAD))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(thread.submit(lambda: next(source, None)))
            yield chunk
    finally:
        thread.shutdown(cancel_futures=True)
