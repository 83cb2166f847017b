"""How much an image may hold. Real images are far below each of these."""

from envaudit.model.errors import InputError

MAX_BYTES = 60 * 10**9
"""Of all layers together, decompressed."""
MAX_ENTRIES = 2_000_000
MAX_LISTING_BYTES = 200 * 10**6
"""The memory that all names, folders and links may take."""
MAX_PATH_BYTES = 4096
MAX_PATH_DEPTH = 256
MAX_LAYERS = 1000
MAX_INDEX_DEPTH = 8
MAX_MANIFESTS = 1000
MAX_ARCHIVE_ENTRIES = 100_000
"""In the archive that holds the layers."""
MAX_DOCUMENT_BYTES = 8 << 20
"""Of a manifest, a configuration or an extended tar header."""


class LimitError(InputError):
    """The image may be sound, and is more than envaudit reads."""

    def __init__(self, what: str) -> None:
        super().__init__(f"it exceeds envaudit's limit of {what}")


class Allowance:
    """What the tar files read so far have used."""

    def __init__(self, entries: int) -> None:
        self._most_entries = entries
        self._entries = self._bytes = 0

    def add_entry(self) -> None:
        self._entries += 1
        if self._entries > self._most_entries:
            raise LimitError(f"{self._most_entries:,} files")

    def add_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise LimitError(f"{MAX_BYTES / 10**9:g} GB unpacked")
