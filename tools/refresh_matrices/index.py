"""Wheels on a package index, read in place with range requests: a few kilobytes of each, not gigabytes."""

from __future__ import annotations

import base64
import email
import io
import json
import subprocess
import sys
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Iterator
from email.message import Message
from functools import cached_property
from http.client import HTTPResponse
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

TIMEOUT_S = 180
_READ_AHEAD = 1 << 16


class IndexFault(Exception):
    """The index does not give what is needed."""


def configured_index() -> str:
    """The one that pip would use, from its variable, its configuration or its default."""
    script = "from pip._internal.commands import create_command as c; print(c('download').parse_args([])[0].index_url)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if done.returncode:
        raise IndexFault("pip could not say which index is configured: give --index-url")
    return done.stdout.strip()


class Index:
    """A simple index that answers in JSON (PEP 691), with file sizes (PEP 700)."""

    def __init__(self, url: str) -> None:
        parts = urllib.parse.urlsplit(url)
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        login = urllib.parse.unquote(f"{parts.username}:{parts.password or ''}") if parts.username else ""
        self._login = base64.b64encode(login.encode()).decode()

    def get(self, url: str, **headers: str) -> HTTPResponse:
        """Several threads call this, which urllib's password managers do not survive."""
        request = urllib.request.Request(url, headers=headers)
        if self._login and url.startswith(urllib.parse.urljoin(self.url, "/")):
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        response: HTTPResponse = urllib.request.urlopen(request, timeout=TIMEOUT_S)
        return response

    def wheels(self, package: str) -> dict[Version, list[Wheel]]:
        """Of each final release, oldest first."""
        page = f"{self.url}/{package}/"
        with self.get(page, Accept="application/vnd.pypi.simple.v1+json") as response:
            if "json" not in response.headers.get_content_type():
                raise IndexFault(f"{page} does not answer in JSON (PEP 691)")
            files = json.load(response)["files"]
        found: dict[Version, list[Wheel]] = {}
        for file in files:
            try:
                wheel = Wheel(self, page, file)
            except InvalidWheelFilename:
                continue
            if not wheel.version.is_prerelease and not wheel.version.local:
                found.setdefault(wheel.version, []).append(wheel)
        return dict(sorted(found.items()))


class Wheel:
    """One file of an index."""

    def __init__(self, index: Index, page: str, file: dict[str, Any]) -> None:
        self.index, self.url, self.size = index, urllib.parse.urljoin(page, file["url"]), file.get("size")
        self.name, self.version, _, self.tags = parse_wheel_filename(file["filename"])
        self.filename, self.yanked = file["filename"], bool(file.get("yanked"))

    def is_for(self, machine: str) -> bool:
        return any(tag.platform == "any" or ("linux" in tag.platform and machine in tag.platform) for tag in self.tags)

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        if self.size is None:
            raise IndexFault(f"the index gives no size for {self.filename} (PEP 700)")
        return zipfile.ZipFile(io.BufferedReader(_Remote(self.index, self.url, self.size), _READ_AHEAD))

    def text(self, member: str) -> str:
        """Empty where the wheel has no such file."""
        return self.archive.read(member).decode("utf-8", "replace") if member in self.archive.namelist() else ""

    @cached_property
    def metadata(self) -> Message:
        member = next(name for name in self.archive.namelist() if name.endswith(".dist-info/METADATA"))
        return email.message_from_string(self.text(member))

    def requirements(self) -> Iterator[Requirement]:
        """Those of its extras aside."""
        for text in self.metadata.get_all("Requires-Dist") or ():
            try:
                wanted = Requirement(text)
            except InvalidRequirement:
                continue
            if "extra" not in str(wanted.marker):
                yield wanted

    def requirement(self, *names: str) -> Requirement | None:
        """Its first requirement on one of these."""
        return next((wanted for wanted in self.requirements() if wanted.name in names), None)


def pick(wheels: list[Wheel], machine: str = "x86_64") -> Wheel | None:
    """One for Linux. Those for the several Pythons say the same."""
    return max((wheel for wheel in wheels if wheel.is_for(machine)), key=lambda each: each.filename, default=None)


class _Remote(io.RawIOBase):
    """A file behind a URL. Reading on from the last position continues one open response."""

    def __init__(self, index: Index, url: str, size: int) -> None:
        self.index, self.url, self.size = index, url, size
        self.position = self.window = 0
        self.response: HTTPResponse | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position != self.position:
            self.position, self.response, self.window = position, None, 0
        return self.position

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        if not self.response or self.response.isclosed():
            self.window = max(len(buffer), 4 * self.window)  # a long read soon takes few requests
            last = min(self.position + self.window, self.size) - 1
            self.response = self.index.get(self.url, Range=f"bytes={self.position}-{last}")
            if self.response.status != 206:
                raise IndexFault("the index does not serve ranges of its files")
        count = self.response.readinto(buffer)
        self.position += count
        return count
