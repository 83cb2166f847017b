"""An image's layers as one file system, after one pass that verifies and lists them."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import BinaryIO, NamedTuple

from envaudit.machine.image import limits, scratch, tar
from envaudit.machine.image.archive import Archive, Progress
from envaudit.machine.image.compression import MAGIC_BYTES, Unsupported, compression_of, decompress
from envaudit.machine.image.contents import Contents, worth_keeping
from envaudit.machine.image.digests import WrongDigest, verified
from envaudit.machine.image.limits import Allowance, LimitError
from envaudit.machine.image.manifest import Layer
from envaudit.machine.image.scratch import ScratchError
from envaudit.machine.image.streams import Region, Stream, ahead
from envaudit.machine.image.tree import NOT_KEPT, File, Tree, TreeFileSystem
from envaudit.model.errors import InputError


class _Stored(NamedTuple):
    """A layer that was found in the archive."""

    layer: Layer
    label: str
    region: Region
    compression: str | None


class ImageFileSystem(TreeFileSystem):
    """Valid until `resources` closes."""

    def __init__(self, archive: Archive, layers: Sequence[Layer], resources: ExitStack, progress: Progress) -> None:
        super().__init__(Tree())
        self._layers = [
            _find(archive, layer, f"layer {number} of {len(layers)}") for number, layer in enumerate(layers, 1)
        ]
        self._contents = Contents(resources)
        self._kept_later: dict[int, int] = {}
        self._allowance = Allowance(limits.MAX_ENTRIES)
        self._progress = progress
        self._done, self._total = 0, sum(stored.region.size for stored in self._layers)
        Allowance(0).add_bytes(self._total)
        for number, stored in enumerate(self._layers):
            self.tree.begin_layer(number)
            try:
                self._read_layer(stored)
            except (LimitError, ScratchError):
                raise
            except InputError as error:
                raise InputError(f"{stored.label}: {_first_cause(stored, error)}") from None

    def _read_layer(self, stored: _Stored) -> None:
        """Three threads: one reads and hashes, one decompresses, and this one lists and copies."""
        layer = stored.layer
        with (
            closing(ahead(verified(self._counted(stored.region.chunks()), layer.digest))) as packed,
            closing(ahead(verified(decompress(stored.compression, packed), layer.unpacked_digest))) as unpacked,
        ):
            stream = Stream(self._reported(unpacked))
            for entry in tar.entries(stream, self._allowance):
                offset, kept = stream.position, NOT_KEPT
                if stored.compression and worth_keeping(entry, stream):
                    kept = self._contents.keep_entry(entry, stream)
                self.tree.add(entry, offset, kept)
            for padding in stream.rest():
                self._allowance.add_bytes(len(padding))
        self._progress(self._done, self._total)

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._done += len(chunk)
            yield chunk

    def _reported(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._progress(self._done, self._total)
            yield chunk

    def open_library(self, path: str) -> BinaryIO:
        number = self._lstat(self._regular(path)).identity[1]
        return self._open_copy(number, self._place(number))

    def _open(self, real: str) -> BinaryIO:
        number = self._lstat(real).identity[1]
        place = self._place(number)
        return self._open_copy(number, NOT_KEPT if place in self._contents.incomplete else place)

    def _place(self, number: int) -> int:
        return self._kept_later.get(number, self.tree.file(number).kept)

    def _open_copy(self, number: int, place: int) -> BinaryIO:
        file = self.tree.file(number)
        compressed = self._layers[file.layer].compression and file.stored
        if place == NOT_KEPT and (compressed or self._contents.would_stand_alone(file.stored)):
            place = self._kept_later[number] = self._contents.keep(self._from_layer(file), file.stored)
        if place == NOT_KEPT:
            return _copy(self._layers[file.layer].region.part(file.offset, file.stored), file.sparse)
        reopened = None if file.sparse else self._contents.reopen(place)
        return reopened or _copy(self._contents.region(place, file.stored), file.sparse)

    def _from_layer(self, file: File) -> Iterable[bytes | memoryview]:
        stored = self._layers[file.layer]
        if stored.compression is None:
            return stored.region.part(file.offset, file.stored).chunks()
        stream = Stream(decompress(stored.compression, stored.region.chunks()))
        stream.skip(file.offset)
        return stream.take(file.stored)


def _find(archive: Archive, layer: Layer, position: str) -> _Stored:
    label = f"{position} ({layer.name[:25]})"
    try:
        region = archive.region(layer.name)
    except OSError as error:
        problem = "is missing" if error.errno == errno.ENOENT else f"cannot be read: {error.strerror}"
        raise InputError(f"{label} {problem}") from None
    if layer.size is not None and region.size != layer.size:
        problem = "is truncated" if region.size < layer.size else "has the wrong size"
        raise InputError(f"{label} {problem}: {region.size:,} bytes where the image names {layer.size:,}")
    return _Stored(layer, label, region, compression_of(region.head(MAGIC_BYTES)))


def _first_cause(stored: _Stored, error: InputError) -> InputError:
    """A changed byte usually breaks the decompression before the digest is known."""
    digest = stored.layer.digest or (None if stored.compression else stored.layer.unpacked_digest)
    if digest and not isinstance(error, WrongDigest | Unsupported):
        try:
            for _ in verified(stored.region.chunks(), digest):
                pass
        except WrongDigest as wrong:
            return wrong
    return error


def _copy(region: Region, sparse: tar.Sparse | None) -> BinaryIO:
    """In a temporary file that lasts until its reader closes it."""
    file = scratch.spill(_with_holes(region, sparse) if sparse else region.chunks()).file
    file.seek(0)
    return file


def _with_holes(region: Region, sparse: tar.Sparse) -> scratch.Chunks:
    stream, end = Stream(region.chunks()), 0
    for offset, length in zip(sparse.runs[::2], sparse.runs[1::2], strict=True):
        if length:
            yield offset - end
            yield from stream.take(length)
            end = offset + length
    yield sparse.size - end
