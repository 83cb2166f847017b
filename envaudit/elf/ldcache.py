"""/etc/ld.so.cache, as glibc's ldconfig writes it (sysdeps/generic/dl-cache.h)."""

import struct

from envaudit.elf.headers import UnreadableElf
from envaudit.files import FileSystem

_OLD_MAGIC, _MAGIC = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _OLD_ENTRY_BYTES = struct.Struct("<12xI"), 12
_HEADER, _ENTRY = struct.Struct("<20xI24x"), struct.Struct("<4xII4xQ")
_MAX_BYTES, _MAX_PATH_BYTES = 16 << 20, 4096


class LdCache:
    """The system's index of libraries. An absent one is empty, and one that makes no sense raises `UnreadableElf`."""

    def __init__(self, fs: FileSystem, path: str) -> None:
        try:
            with fs.open(path) as file:
                data = file.read(min(fs.stat(path).size, _MAX_BYTES))
        except (FileNotFoundError, NotADirectoryError):
            data = b""
        except OSError as error:
            raise UnreadableElf(f"{path} cannot be read: {error.strerror or error}") from None
        try:
            if data.startswith(_OLD_MAGIC):  # Before glibc 2.32 the present format followed an older one.
                end = _OLD_HEADER.size + _OLD_HEADER.unpack_from(data)[0] * _OLD_ENTRY_BYTES
                data = data[end + -end % 8 :] or data
            if data and not data.startswith(_MAGIC):
                raise UnreadableElf(f"{path} is in a format that is not known")
            count = _HEADER.unpack_from(data)[0] if data else 0
            entries = list(_ENTRY.iter_unpack(data[_HEADER.size :][: count * _ENTRY.size]))
        except struct.error:
            raise UnreadableElf(f"{path} is malformed") from None
        if len(entries) < count:
            raise UnreadableElf(f"{path} is truncated")
        self._data = data
        # Copies for particular processors have the same symbols as the plain one, and come last.
        self._entries = [(key, value) for key, value, hardware in entries if not hardware]
        self._entries += [(key, value) for key, value, hardware in entries if hardware]

    def paths(self, name: str) -> list[str]:
        """The files listed under a name, for every kind of machine, best first."""
        data, wanted, keys = self._data, name.encode("utf-8", "replace") + b"\0", set()
        at = data.find(wanted)
        while at >= 0:
            keys.add(at)
            at = data.find(wanted, at + 1)
        values = [data[value : value + _MAX_PATH_BYTES] for key, value in self._entries if key in keys]
        return [value.partition(b"\0")[0].decode("utf-8", "replace") for value in values]
