"""The names in an image, layer over layer, held in memory. No name or link of the image's is ever made on disk."""

import errno
import os
import posixpath
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from envaudit.files import MAX_LINKS, FileSystem, Status
from envaudit.machine.image import limits, tar
from envaudit.machine.image.limits import LimitError
from envaudit.model.errors import InputError

_WHITEOUT = b".wh."
_OPAQUE = b".wh..wh..opq"
_MODES = {tar.FILE: stat.S_IFREG, tar.SYMBOLIC_LINK: stat.S_IFLNK}
_RECORD = struct.Struct("<HHqqq")
_FILE_COST, _LINK_COST, _FOLDER_COST = 44, 120, 320
"""About how many bytes each takes, besides its name."""
_GONE = -1
NOT_KEPT = -1


class File(NamedTuple):
    """Anything but a folder."""

    mode: int
    layer: int
    offset: int
    """Of its data in the decompressed layer."""
    stored: int
    kept: int
    """Where a copy of its data was put, or `NOT_KEPT`."""
    sparse: tar.Sparse | None


class Folder:
    """Its files are one run of `NUL name / number` records, the last of a name being the one in force.

    A dictionary would take several times the memory, which tells at two million files.
    """

    __slots__ = ("files", "folders", "layer")

    def __init__(self, layer: int) -> None:
        self.files = bytearray()
        self.folders: dict[bytes, Folder] = {}
        self.layer = layer
        """The last layer that had it."""

    def set_file(self, name: bytes, number: int) -> None:
        self.files += b"\0%b/%d" % (name, number)

    def file(self, name: bytes) -> int:
        start = self.files.rfind(b"\0%b/" % name)
        if start < 0:
            return _GONE
        start += len(name) + 2
        return int(self.files[start : start + 20].partition(b"\0")[0])

    def all_files(self) -> dict[bytes, int]:
        records = (record.partition(b"/") for record in bytes(self.files).split(b"\0")[1:])
        latest = {name: int(number) for name, _, number in records}
        return {name: number for name, number in latest.items() if number != _GONE}


class Tree:
    """Files are numbered in the order they are added."""

    def __init__(self) -> None:
        self.root = Folder(0)
        self.layer = 0
        self._first_of_layer = 0
        self._records = bytearray()
        self._links: dict[int, bytes] = {}
        self._sparse: dict[int, tar.Sparse] = {}
        self._memory = 0
        self._last_parent: tuple[bytes, Folder] | None = None

    def __len__(self) -> int:
        return len(self._records) // _RECORD.size

    def begin_layer(self, layer: int) -> None:
        self.layer, self._first_of_layer, self._last_parent = layer, len(self), None

    def file(self, number: int) -> File:
        mode, layer, offset, stored, kept = _RECORD.unpack_from(self._records, number * _RECORD.size)
        return File(mode, layer, offset, stored, kept, self._sparse.get(number))

    def link(self, number: int) -> bytes | None:
        return self._links.get(number)

    def original(self, number: int) -> int:
        """The number of the file that a hard link is another name for."""
        file = self.file(number)
        return file.offset if file.mode == 0 else number

    def add(self, entry: tar.TarMember, offset: int, kept: int = NOT_KEPT) -> None:
        path, _, name = _clean(entry.name).rpartition(b"/")
        if not name:
            return
        if self._last_parent is None or self._last_parent[0] != path:
            self._last_parent = path, self._folder(path)
        parent = self._last_parent[1]
        if name.startswith(_WHITEOUT):
            self._white_out(parent, name)
        elif entry.kind == tar.FOLDER:
            self._subfolder(parent, name)
        else:
            self._charge(_FILE_COST + len(name))
            number = self._new_file(entry, offset, kept)
            parent.folders.pop(name, None)
            parent.set_file(name, number)

    def _charge(self, size: int) -> None:
        self._memory += size
        if self._memory > limits.MAX_LISTING_BYTES:
            raise LimitError(f"{limits.MAX_LISTING_BYTES / 10**6:g} MB of memory for the names of its files")

    def _new_file(self, entry: tar.TarMember, offset: int, kept: int) -> int:
        number, mode = len(self), _MODES.get(entry.kind, stat.S_IFIFO) | entry.permissions
        if entry.kind == tar.HARD_LINK:
            mode, offset = 0, self._linked(entry)
            if offset in self._links:
                self._charge(_LINK_COST)
                self._links[number] = self._links[offset]
        elif entry.kind == tar.SYMBOLIC_LINK:
            self._charge(_LINK_COST + len(entry.link))
            self._links[number] = entry.link
        elif entry.sparse:
            self._charge(_FOLDER_COST + _FILE_COST * len(entry.sparse.runs))
            self._sparse[number] = entry.sparse
        self._records += _RECORD.pack(mode, self.layer, offset, entry.stored, kept)
        return number

    def _linked(self, entry: tar.TarMember) -> int:
        path, _, name = _clean(entry.link).rpartition(b"/")
        number = self._folder(path).file(name)
        if number == _GONE:
            raise InputError(f"{decode(entry.name)} is a hard link to {decode(entry.link)}, which is not in it")
        return self.original(number)

    def _folder(self, path: bytes) -> Folder:
        """Made where it is missing. Links on the way are followed, and lead no higher than the root."""
        trail, pending, links = [self.root], path.split(b"/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == b"..":
                del trail[max(1, len(trail) - 1) :]
            elif name in (b"", b"."):
                continue
            elif name in trail[-1].folders or (target := self._links.get(trail[-1].file(name))) is None:
                trail.append(self._subfolder(trail[-1], name))
                if len(trail) > limits.MAX_PATH_DEPTH:
                    raise LimitError(f"{limits.MAX_PATH_DEPTH} nested folders")
            else:
                links += 1
                if links > MAX_LINKS:
                    raise InputError(f"the links in /{decode(path)} form a loop")
                del trail[1 if target.startswith(b"/") else len(trail) :]
                pending += target.split(b"/")[::-1]
        return trail[-1]

    def _subfolder(self, parent: Folder, name: bytes) -> Folder:
        folder = parent.folders.get(name)
        if folder is None:
            self._charge(_FOLDER_COST + len(name))
            if parent.file(name) != _GONE:
                parent.set_file(name, _GONE)
            folder = parent.folders[name] = Folder(self.layer)
        folder.layer = self.layer
        return folder

    def _white_out(self, parent: Folder, marker: bytes) -> None:
        """A marker hides what lower layers put there, and nothing of its own layer, wherever in the layer it comes."""
        if marker == _OPAQUE:
            self._drop_lower_layers(parent)
            return
        name = marker.removeprefix(_WHITEOUT)
        if name in parent.folders:
            self._drop_folder(parent, name)
        elif _GONE < parent.file(name) < self._first_of_layer:
            parent.set_file(name, _GONE)

    def _drop_folder(self, parent: Folder, name: bytes) -> None:
        if parent.folders[name].layer == self.layer:
            self._drop_lower_layers(parent.folders[name])
        else:
            del parent.folders[name]

    def _drop_lower_layers(self, folder: Folder) -> None:
        files = folder.all_files()
        folder.files = bytearray()
        for name, number in files.items():
            if number >= self._first_of_layer:
                folder.set_file(name, number)
        for name in list(folder.folders):
            self._drop_folder(folder, name)


class TreeFileSystem(FileSystem):
    """A tree's names and links. A file's identity ends with its number. A subclass gives the contents."""

    def __init__(self, tree: Tree) -> None:
        super().__init__("/")
        self.tree = tree

    def _node(self, real: str) -> Folder | int:
        node: Folder | int = self.tree.root
        for name in _names(real):
            if not isinstance(node, Folder):
                raise _error(errno.ENOTDIR, real)
            node = node.folders.get(name) or node.file(name)
            if node == _GONE:
                raise _error(errno.ENOENT, real)
        return node

    def _lstat(self, real: str) -> Status:
        node = self._node(real)
        if isinstance(node, Folder):
            return Status(stat.S_IFDIR | 0o755, 0, (id(node), 0))
        number = self.tree.original(node)
        file = self.tree.file(number)
        return Status(file.mode, file.sparse.size if file.sparse else file.stored, (0, number))

    def _readlink(self, real: str) -> str:
        node = self._node(real)
        target = None if isinstance(node, Folder) else self.tree.link(node)
        if target is None:
            raise _error(errno.EINVAL, real)
        return decode(target)

    def _listdir(self, real: str) -> list[str]:
        node = self._node(real)
        if not isinstance(node, Folder):
            raise _error(errno.ENOTDIR, real)
        return [decode(name) for name in (*node.folders, *node.all_files())]

    def _open(self, real: str) -> BinaryIO:
        raise _error(errno.EINVAL, real)


def decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _names(path: str) -> Iterator[bytes]:
    try:
        return filter(None, path.encode("utf-8", "surrogateescape").split(b"/"))
    except UnicodeEncodeError:
        raise _error(errno.ENOENT, path) from None


def _clean(name: bytes) -> bytes:
    """Relative to the root, with `..` taken out as runtimes take it out: by the text, and never above the root."""
    return posixpath.normpath(b"/" + name).lstrip(b"/")


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)
