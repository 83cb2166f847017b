"""The installers' records: what is installed, and which distribution owns a file.

A RECORD is read only when a question needs it, and is searched as text: torch's alone has 15,000 lines.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from envaudit.files import MAX_TEXT_BYTES, FileSystem
from envaudit.machine.paths import absolute, basename, names_in, parent, resolved, text_of, why
from envaudit.model.versions import normalise

_MAX_HASHED_BYTES = 256 << 20
_SAMPLE = 50
_FIT_UNRECORDED = 0.9
"""A record that lists no files loses only to one that plainly fits the disk."""


class Installed(NamedTuple):
    """One record of an installation, as its file's name tells it."""

    name: str
    """Normalised. For a conda package, conda's name."""
    version: str
    """Empty where the name has none."""
    folder: str
    """What the paths in its record start from: a folder on the search path, or conda's prefix."""
    record: str
    """Its .dist-info, .egg-info, EGG-INFO or conda-meta file."""
    build: str | None = None
    """conda's build string. None for a Python distribution."""


class RecordedFile(NamedTuple):
    """One line of a RECORD."""

    path: str
    """From the distribution's folder."""
    digest: str
    size: int | None


class Records:
    """The records on one search path, and in its conda prefix."""

    def __init__(self, fs: FileSystem, search_path: Sequence[str], prefix: str | None = None) -> None:
        self.fs = fs
        self.search_path = search_path
        self.prefix = prefix
        self.unreadable: dict[str, str] = {}
        """The folders that could not be listed so far, and why."""
        self._listings: dict[str, list[str]] = {}
        self._texts: dict[Installed, str] = {}

    def listing(self, folder: str) -> list[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = self.fs.listdir(folder)
            except OSError as error:
                self._listings[folder] = []
                self.unreadable[folder] = why(error, folder)
        return self._listings[folder]

    @cached_property
    def installed(self) -> list[Installed]:
        """Every Python distribution, in the search path's order."""
        folders: dict[str, str] = {}
        for folder in self.search_path:  # Red Hat's venvs have one folder there twice, through lib64
            folders.setdefault(resolved(self.fs, folder), folder)
        found = (_named(folder, name) for folder in folders.values() for name in self.listing(folder))
        return [each for each in found if each]

    @cached_property
    def conda(self) -> list[Installed]:
        """Every conda package."""
        folder = f"{self.prefix}/conda-meta"
        names = [name for name in names_in(self.fs, folder) if name.endswith(".json")] if self.prefix else []
        split = ((name, name.removesuffix(".json").rsplit("-", 2)) for name in names)
        return [
            Installed(normalise(parts[0]), parts[1], self.prefix or "", f"{folder}/{name}", parts[2])
            for name, parts in split
            if len(parts) == 3
        ]

    def owner(self, path: str) -> Installed | None:
        """Who installed a file. Of several that claim it, the one whose bytes are there."""
        owners = self._owners(path)
        if len(owners) > 1 and owners[0].build is None:
            return next(iter(self.holders(owners, self._inside(path, owners[0].folder) or "")), owners[0])
        return owners[0] if owners else None

    def _owners(self, path: str) -> list[Installed]:
        """The Python distributions that list a file, else the conda packages that do.

        Those whose names resemble the path are asked first, and the rest only if none of these lists it.
        """
        for folder in self.search_path:
            if relative := self._inside(path, folder):
                here = [each for each in self.installed if each.folder == folder]
                if owners := self._claimants(here, relative, relative.partition("/")[0]):
                    return owners
        relative = self._inside(path, self.prefix) if self.prefix and self.conda else None
        return self._claimants(self.conda, relative, basename(relative)) if relative else []

    def _inside(self, path: str, folder: str) -> str | None:
        path = absolute(path)
        if not path.startswith(f"{folder}/"):
            path, folder = resolved(self.fs, path), resolved(self.fs, folder)
        return path[len(folder) + 1 :] if path.startswith(f"{folder}/") else None

    def _claimants(self, candidates: list[Installed], relative: str, hint: str) -> list[Installed]:
        words = [word for word in re.split(r"[^a-z]+", hint.lower().removeprefix("lib")) if len(word) > 2]
        likely = [each for each in candidates if any(word in each.name for word in words)]
        return [each for each in likely if self._lists(each, relative, self.text(each))] or [
            each for each in candidates if self._lists(each, relative, self._texts.get(each) or self._read(each))
        ]

    @staticmethod
    def _lists(installed: Installed, relative: str, text: str) -> bool:
        if installed.build is not None:
            return f'"{relative}"' in text
        return f"\n{relative}," in text or f'\n"{relative}",' in text

    def text(self, installed: Installed) -> str:
        """Its RECORD, between newlines; for conda its JSON. Empty where there is none."""
        if installed not in self._texts:
            self._texts[installed] = self._read(installed)
        return self._texts[installed]

    def _read(self, installed: Installed) -> str:
        if installed.build is not None:
            return text_of(self.fs, installed.record, MAX_TEXT_BYTES)
        if installed.record.endswith(".dist-info"):
            text = text_of(self.fs, f"{installed.record}/RECORD", MAX_TEXT_BYTES)
            return f"\n{text}\n" if text else ""
        # setuptools lists files from the .egg-info, or only their top folders.
        lines = text_of(self.fs, f"{installed.record}/installed-files.txt", MAX_TEXT_BYTES).splitlines()
        return "\n" + "".join(f"{line[3:]},,\n" for line in lines if line.startswith("../")) if lines else ""

    def entries(self, installed: Installed, containing: str = ",") -> Iterator[RecordedFile]:
        """The lines of a Python distribution's RECORD that hold this text."""
        text = self.text(installed)
        at = text.find(containing)
        while at >= 0:
            start, end = text.rfind("\n", 0, at + 1) + 1, text.find("\n", at + 1)
            fields = text[start:end].rstrip("\r").rsplit(",", 2)
            if len(fields) == 3:
                size = int(fields[2]) if fields[2].isdecimal() and len(fields[2]) < 20 else None
                yield RecordedFile(fields[0].strip('"'), fields[1], size)
            at = text.find(containing, end) if end > 0 else -1

    def entry(self, installed: Installed, relative: str) -> RecordedFile | None:
        return next(self.entries(installed, f"\n{relative},"), None)

    def holders(self, claimants: Iterable[Installed], relative: str) -> list[Installed]:
        """Those whose record fits the file on disk: by size, and by digest where sizes do not tell them apart."""
        listed = [(each, entry) for each in claimants if (entry := self.entry(each, relative))]
        if not listed:
            return []
        path = f"{listed[0][0].folder}/{relative}"
        try:
            size = self.fs.stat(path).size
            fitting = [(each, entry) for each, entry in listed if entry.size == size]
            if len({entry.digest for _, entry in fitting}) > 1 and size <= _MAX_HASHED_BYTES:
                digest = self._digest(path)
                fitting = [(each, entry) for each, entry in fitting if entry.digest == digest]
        except (OSError, ValueError):
            return []
        return [each for each, _ in fitting]

    def fit(self, installed: Installed, rivals: Sequence[Installed]) -> float:
        """The share of a sample of its files that are on disk as recorded, of those that set it apart from rivals."""
        theirs = {entry for each in rivals if each != installed for entry in self.entries(each)}
        own = [each for each in self.entries(installed) if each.size and each not in theirs]
        own = [each for each in own if ".dist-info/" not in each.path and not each.path.startswith("../")]
        sample = own[:: len(own) // _SAMPLE + 1]
        if not sample:
            return _FIT_UNRECORDED
        return sum(installed in self.holders(rivals, each.path) for each in sample) / len(sample)

    def _digest(self, path: str) -> str:
        import base64
        import hashlib

        digest = hashlib.sha256()
        with self.fs.open(path) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


def _named(folder: str, name: str) -> Installed | None:
    if name == "EGG-INFO":
        stem = basename(folder).removesuffix(".egg")
    elif name.endswith((".dist-info", ".egg-info")) and name[0].isalnum():  # pip's own leftovers start with `~`
        stem = name.rpartition(".")[0]
    else:
        return None
    package, *rest = re.split(r"-(?=[0-9])", stem, maxsplit=1)
    record = f"{folder}/{name}"
    return Installed(normalise(package), "".join(rest).partition("-")[0], parent(record), record)
