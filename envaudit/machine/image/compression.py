"""Decompression, told by content as container runtimes tell it, and never more than a chunk at a time."""

import importlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from envaudit.machine.image.streams import CHUNK, Stream, Truncated
from envaudit.model.errors import InputError

MAGIC_BYTES = 10
_MODULES = {
    "gzip": ("gzip", "BadGzipFile"),
    "xz": ("lzma", "LZMAError"),
    "bzip2": ("bz2", ""),
    "zstd": ("compression.zstd", "ZstdError"),
}
"""Each with the name of the exception that it raises for damaged data, where that is not `OSError`."""


class Unsupported(InputError):
    """The data may be sound, and this Python cannot decompress it."""


def compression_of(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    skippable_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5
    if head.startswith(b"\x28\xb5\x2f\xfd") or skippable_frame:
        return "zstd"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    return "bzip2" if head.startswith(b"BZh") and head[4:10] == b"1AY&SY" else None


def decompress(kind: str | None, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Reads `chunks` to their end."""
    if kind is None:
        yield from chunks
        return
    source = Stream(chunks)
    yield from _zstd(source) if kind == "zstd" else _standard(kind, source)
    for _ in source.rest():
        pass


def _zstd(source: Any) -> Iterator[bytes]:
    try:
        import zstandard
    except ImportError:
        return _standard("zstd", source)
    reader = zstandard.ZstdDecompressor().stream_reader(source, read_size=CHUNK, read_across_frames=True)
    return _read_all("zstd", reader, zstandard.ZstdError)


def _standard(kind: str, source: Stream) -> Iterator[bytes]:
    """With a module of the standard library, which a Python may be built without."""
    name, error = _MODULES[kind]
    try:
        module = importlib.import_module(name)
    except ImportError:
        needs = "the zstandard package or Python 3.14" if kind == "zstd" else f"a Python with the {name} module"
        raise Unsupported(f"it is compressed with {kind}, which needs {needs}") from None
    return _read_all(kind, module.open(source), getattr(module, error, OSError))


def _read_all(kind: str, reader: Any, failure: type[Exception]) -> Iterator[bytes]:
    try:
        while chunk := reader.read(CHUNK):
            yield chunk
    except EOFError:
        raise Truncated from None
    except (failure, zlib.error) as error:
        raise InputError(f"its {kind} data is damaged ({error})") from None
