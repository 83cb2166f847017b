"""Finding each installed package's compiled files, without walking site-packages."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from envaudit.elf.headers import Elf, UnreadableElf
from envaudit.files import MAX_TEXT_BYTES, FileSystem
from envaudit.knowledge.packages import known_package
from envaudit.machine.install_records import Installed, Records
from envaudit.machine.paths import absolute, basename, names_in, text_of
from envaudit.model.snapshot import Python
from envaudit.model.versions import normalise, series

_UNRELATED = ("torch", "library", "cuda-wheel", "framework", "other")
"""The roles of packages that do not link to torch. Passing over their long records only saves time."""
_NOT_SOURCE = frozenset(["build", "dist", "docs", "node_modules", "site-packages", "test", "tests", "third_party"])
_NOT_RED_HAT = "Ubuntu|Debian|Mint|Pop!_OS|Arch|SUSE|NixOS"
_MAX_FOLDERS, _MAX_DEPTH = 300, 4


class Compiled(NamedTuple):
    """A package and its shared objects."""

    name: str
    files: list[str]
    installed: Installed | None

    def built_here(self, fs: FileSystem, distribution: str | None) -> bool:
        """pip tags what it builds itself `linux`. So are many published wheels, whose makers only rename the file."""
        record = self.installed.record if self.installed else ""
        if not record.endswith(".dist-info"):
            return True
        if "-linux_" not in text_of(fs, f"{record}/WHEEL") or "conda" in text_of(fs, f"{record}/INSTALLER"):
            return False
        return not (re.search(_NOT_RED_HAT, distribution or "") and _by_red_hats_compiler(fs, self.files[0]))


def _by_red_hats_compiler(fs: FileSystem, path: str) -> bool:
    """The manylinux images, in which wheels are built for publishing, are Red Hat systems."""
    try:
        elf = Elf.open(fs, path)
        compilers = elf.section(".comment")
    except UnreadableElf:
        return False
    return compilers is not None and elf.find(b"(Red Hat ", compilers) >= 0


def _may_link_to_torch(name: str) -> bool:
    return known_package(name).role not in _UNRELATED and not name.startswith(("nvidia-cuda-", "cuda-"))


def compiled_packages(records: Records, python: Python) -> Iterator[Compiled]:
    """Of several copies the first, and only files that this Python can import or open."""
    seen, owned = set(), set()
    for installed in records.installed:
        if installed.name not in seen and _may_link_to_torch(installed.name):
            seen.add(installed.name)
            if files := [path for path in _files_of(records.fs, installed) if fits(path, python)]:
                owned.update(files)
                yield Compiled(installed.name, files, installed)
    for folder in records.search_path:
        if not folder.endswith("/lib-dynload"):
            loose = (f"{folder}/{name}" for name in records.listing(folder) if name.endswith(".so"))
            for path in (path for path in loose if path not in owned and fits(path, python)):
                yield Compiled(normalise(basename(path).partition(".")[0]).strip("-"), [path], None)


def fits(path: str, python: Python) -> bool:
    """Is it for this Python, or for any?"""
    tag, version = re.search(r"\.cpython-([0-9]+)[^/]*\.so$", path), series(python.version)
    return not tag or not version or tag[1] == f"{version[0]}{version[1]}"


def _files_of(fs: FileSystem, installed: Installed) -> list[str]:
    if not installed.record.endswith(".dist-info"):
        return _unlisted(fs, installed, [installed.folder])
    text = text_of(fs, f"{installed.record}/RECORD", MAX_TEXT_BYTES)
    files = []
    for found in re.finditer(r"\.so(?:\.[0-9.]+)?(?=,)", text) if ".so" in text else ():
        files.append(absolute(text[text.rfind("\n", 0, found.start()) + 1 : found.end()], installed.folder))
    if not files and ".pth," in text:
        origin = text_of(fs, f"{installed.record}/direct_url.json")
        if re.search(r'"editable":\s*true', origin) and (source := re.search(r'"file://(/[^"]*)"', origin)):
            return _unlisted(fs, installed, [unquote(source[1]) + sub for sub in ("", "/src", "/python")])
    return files


def _may_be_subpackage(name: str) -> bool:
    return name.isidentifier() and not name.startswith("__") and name not in _NOT_SOURCE


def _unlisted(fs: FileSystem, installed: Installed, roots: list[str]) -> list[str]:
    """Where no record lists files (an egg, a checkout, a system package): those in its top-level modules."""
    tops = text_of(fs, f"{installed.record}/top_level.txt").split() or [installed.name.replace("-", "_")]
    if installed.folder.endswith(("/site-packages", "/dist-packages")) and len(roots) == 1:
        sources = text_of(fs, f"{installed.record}/SOURCES.txt")
        if sources and not re.search(r"(?m)\.(cu|cpp|cc|so)$", sources):
            return []
    folders = [(f"{root}/{top}", 1) for root in roots for top in tops if top.isidentifier()]
    files = [
        f"{root}/{name}"
        for root in roots
        for name in names_in(fs, root)
        if name.endswith(".so") and name.partition(".")[0] in tops
    ]
    for folder, depth in folders:
        for name in names_in(fs, folder):
            if name.endswith(".so"):
                files.append(f"{folder}/{name}")
            elif _may_be_subpackage(name) and depth < _MAX_DEPTH and len(folders) < _MAX_FOLDERS:
                folders.append((f"{folder}/{name}", depth + 1))
    return files
