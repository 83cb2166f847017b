"""From the paths that the user gave to the documents in them."""

import contextlib
import glob
import itertools
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, FileIO
from typing import cast

from envaudit.fleet.stream import Item, read_items
from envaudit.model.errors import InputError
from envaudit.report.outline import counted

STDIN = "-"
SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz")

Progress = Callable[[int, int], None]
"""Takes how much is done, and of how much (0 where that is unknown)."""
_REPORTS_PER_UPDATE = 64
_BUFFER_SIZE = 1 << 16
"""Most reports take one system call."""


class Inputs:
    """The files that paths, folders and patterns stand for."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self.sizes: dict[str, int | None] = {}
        self.problems: dict[str, str] = {}
        self._passed_over = 0
        self._folders: set[str] = set()
        for path in paths:
            self._add_argument(os.fspath(path))
        if not self.sizes and not self.problems:
            raise InputError("name at least one report, folder or pattern, or - for standard input")

    @property
    def notices(self) -> list[str]:
        if not self._passed_over:
            return []
        return [f"Passed over {counted(self._passed_over, 'file')} not named *{', *'.join(SUFFIXES)}"]

    def _add_argument(self, path: str) -> None:
        if path == STDIN:
            self.sizes[path] = None
            return
        matches = [path] if os.path.lexists(path) else sorted(glob.glob(path, recursive=True))
        if not matches:
            raise InputError(f"cannot read {path}: no such file or folder")
        for match in matches:
            if not os.path.isdir(match):
                self._add_file(match, pipes=match == path)
            elif not self._add_folder(match) and match == path:
                self.problems.setdefault(match, "this folder holds no reports")

    def _add_folder(self, folder: str) -> bool:
        """Whether it may hold reports. Hidden names are left alone: writers keep unfinished files under them."""
        real = os.path.realpath(folder)
        if real in self._folders:
            return True
        self._folders.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self.problems[folder] = str(error.strerror)
            return True
        found = False
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry):
                found |= self._add_folder(entry.path)
            elif entry.name.lower().endswith(SUFFIXES):
                found = True
                self._add_file(entry.path, pipes=False)
            elif not entry.name.endswith(".prom"):  # the metrics that are written beside reports
                self._passed_over += 1
        return found

    def _add_file(self, path: str, pipes: bool) -> None:
        try:
            status = os.stat(path)
        except OSError as error:
            self.problems[path] = str(error.strerror)
            return
        if stat.S_ISREG(status.st_mode):
            self.sizes[path] = status.st_size
        elif pipes and stat.S_ISFIFO(status.st_mode):
            self.sizes[path] = None
        else:
            self.problems[path] = "it is not a regular file"

    def items(self, progress: Progress | None = None) -> Iterator[tuple[str, Item]]:
        """Every document and every problem, each with a name that leads the user to it.

        `progress` is told the reports read, and how many there seem to be, going by the bytes read so far.
        """
        for path, problem in self.problems.items():
            yield path, Item(1, problem=problem)
        total = 0 if None in self.sizes.values() else sum(filter(None, self.sizes.values()))
        done = count = 0
        for path, size in self.sizes.items():
            try:
                with _opened(path) as stream:
                    for named in _named("stdin" if path == STDIN else path, read_items(stream)):
                        yield named
                        count += 1
                        if progress and count % _REPORTS_PER_UPDATE == 0:
                            progress(count, total and count * total // max(done + stream.tell(), 1))
            except OSError as error:
                yield path, Item(1, problem=str(error.strerror))
            done += size or 0
        if progress:
            progress(count, count)


def _opened(path: str) -> contextlib.AbstractContextManager[BufferedReader]:
    if path == STDIN:
        return contextlib.nullcontext(cast(BufferedReader, sys.stdin.buffer))
    return BufferedReader(FileIO(path), _BUFFER_SIZE)


def _named(file: str, items: Iterator[Item]) -> Iterator[tuple[str, Item]]:
    """`FILE` for a file's only item, else `FILE:LINE`, and `FILE:LINE#2` for the second on a line."""
    first = list(itertools.islice(items, 2))
    if len(first) == 1:
        yield file, first[0]
        return
    for line, on_line in itertools.groupby(itertools.chain(first, items), lambda item: item.line):
        for index, item in enumerate(on_line, 1):
            yield f"{file}:{line}" + (f"#{index}" if index > 1 else ""), item
