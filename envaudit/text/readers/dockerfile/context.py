"""Which file of the build context a path in the image stands for."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from envaudit.text.paste import Paste, UnreadableInclude
from envaudit.text.project import PROJECT_FILES
from envaudit.text.readers.dockerfile.syntax import Instruction

_FOLDERS = (".", "..", "../..", "../../..")


def _operands(text: str) -> list[str]:
    return [word.strip("[],\"'") for word in text.split() if not word.startswith("--") and word.strip("[],")]


def find_context(paste: Paste, instructions: Sequence[Instruction]) -> str:
    """Of the Dockerfile's folder and those above it in its repository, the nearest that has most of what is copied."""
    copies = [each.text for each in instructions if each.keyword in ("COPY", "ADD") and "--from" not in each.text]
    wanted = {source.lstrip("/") for text in copies for source in _operands(text)[:-1]}
    for run in (each.text for each in instructions if each.keyword == "RUN"):
        wanted.update(re.findall(r"(?:\b(?:source|src)=|\s-r +)([\w./-]+)", run))
    wanted.update((*PROJECT_FILES, "uv.lock") if wanted & {".", "./"} else ())
    folders = []
    for folder in _FOLDERS:
        folders.append(folder)
        if paste.has_beside(f"{folder}/.git"):
            break
    return max(folders, key=lambda folder: sum(paste.has_beside(f"{folder}/{path}") for path in wanted))


class Files:
    """The files of one stage."""

    def __init__(self, paste: Paste, context: str) -> None:
        self.paste, self.context = paste, context
        self.folder = "/"
        self.copies: list[tuple[str, str]] = []
        """Each source in the context, and where it went."""
        self.written: dict[str, str | None] = {}
        """What the build itself wrote or changed, with its text if the Dockerfile holds that."""
        self.clones: dict[str, str] = {}
        """The folders that git made, each with the repository's address."""

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))

    def enter(self, folder: str) -> None:
        self.folder = self.absolute(folder)

    def copy(self, instruction: Instruction, stage: Files | None = None) -> None:
        """A COPY from the context, or from another stage."""
        *sources, target = _operands(instruction.text) or [""]
        for source in sources:
            if source.startswith("<<"):
                self.written[self.absolute(target)] = instruction.document
            else:
                self.copies += [
                    (each, self.absolute(target)) for each in (stage.origins(source) if stage else [source])
                ]

    def mount(self, run: str) -> None:
        for options in re.findall(r"--mount=(\S+)", run):
            mount = {key: value for key, _, value in (each.partition("=") for each in options.split(","))}
            target = mount.get("target") or mount.get("dst") or mount.get("destination")
            if target and mount.get("type", "bind") == "bind" and "from" not in mount:
                self.copies.append((mount.get("source") or mount.get("src") or ".", self.absolute(target)))

    def note_changes(self, words: Sequence[str]) -> None:
        edits = words[0] in ("tee", "wget", "curl") or (words[0] == "sed" and any(word[:2] == "-i" for word in words))
        for before, word in pairwise(words):
            if edits or before in (">", ">>", "-o", "--output", "--output-file") or word.startswith(">"):
                self.written[self.absolute(word.lstrip(">"))] = None
        address = next((word for word in words if "://" in word or word.startswith("git@")), None)
        if address and "clone" in words:
            following = [word for word in words[words.index(address) + 1 :][:1] if not word.startswith("-")]
            folder = following[0] if following else posixpath.basename(address.rstrip("/")).removesuffix(".git")
            self.clones[self.absolute(folder)] = address

    def repository_of(self, path: str) -> str | None:
        inside = (folder for folder in self.clones if f"{self.absolute(path)}/".startswith(f"{folder}/"))
        return next(map(self.clones.get, inside), None)

    def origins(self, path: str) -> Iterator[str]:
        """Where in the context it may have come from, by the latest COPY first."""
        path = self.absolute(path)
        folder, name = posixpath.split(path)
        for source, target in reversed(self.copies):
            source = source.lstrip("/") or "."
            if path == target:
                yield source
            elif folder == target and fnmatchcase(name, posixpath.basename(source)):
                yield posixpath.join(posixpath.dirname(source), name)
            if path.startswith(target.rstrip("/") + "/"):
                yield posixpath.join(source, posixpath.relpath(path, target))

    def locate(self, path: str) -> str | None:
        """Its path from the Dockerfile's folder, if the context has it."""
        origins = list(self.origins(path))
        if not origins and not self.clones:  # The base image may have set the working folder.
            name = posixpath.basename(path)
            origins = [*(source for source, _ in reversed(self.copies) if posixpath.basename(source) == name), path]
        found = (posixpath.join(self.context, each) for each in origins)
        return next(filter(self.paste.has_beside, found), None)

    def project_folder(self, path: str) -> str | None:
        files = (self.locate(posixpath.join(path, name)) for name in PROJECT_FILES)
        return next((posixpath.dirname(file) for file in files if file), None)

    def open(self, path: str) -> Paste:
        """From the context, or else the other input that has its name. Raises `UnreadableInclude`."""
        if text := self.written.get(self.absolute(path)):
            return Paste(text, self.paste.name)
        changed = self.absolute(path) in self.written
        if not changed and (found := self.locate(path)):
            return self.paste.beside(found)
        for given in self.paste.given:
            if os.path.basename(given.name) == posixpath.basename(path):
                return Paste(given.text, given.name, given.on_disk)
        why = "the build writes or changes" if changed else "was not found in the build context"
        raise UnreadableInclude(f"{why}; give it as a second --from")
