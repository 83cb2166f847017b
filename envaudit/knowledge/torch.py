"""torch's releases and official builds, and the releases of the packages that must match them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, NamedTuple

from envaudit.knowledge.table import (
    OptionalMajor,
    OptionalSeries,
    SeriesCell,
    VersionCell,
    VersionText,
    one_of,
    version_cell,
)
from envaudit.model.architectures import Architecture
from envaudit.model.versions import Numbers, Series, numbers, public


@lru_cache(maxsize=1024)
def release_numbers(version: str | None) -> Numbers:
    """Three numbers, as the tables have them: `2.4` is (2, 4, 0)."""
    found = numbers(version)
    return (*found, 0, 0)[:3] if found else ()


def _architectures(text: str) -> tuple[str, ...]:
    for name in text.split():
        if not Architecture.parse(name):
            raise ValueError(f"{name!r} is not an architecture such as sm_90 or compute_90")
    return tuple(text.split())


def _paired_torch(text: str) -> Numbers:
    if not (match := re.fullmatch(r"[=>]=([0-9]+(?:\.[0-9]+)+)(\.\*)?", text)):
        raise ValueError(f"{text!r} is not like ==2.6.0, ==2.6.* or >=2.6")
    return numbers(match[1])


_Release = Annotated[Numbers, lambda text: release_numbers(text) or version_cell(text)]
_Architectures = Annotated[tuple[str, ...], _architectures]


class TorchRelease(NamedTuple):
    """What every build of one release has in common."""

    torch: _Release
    python_min: SeriesCell
    python_max: SeriesCell
    glibc: OptionalSeries
    """What its wheels' manylinux tag demands, where that is more than 2.17."""
    triton: str
    nccl: str
    numpy2: Annotated[str, one_of("yes", "no", "not-windows")]
    source: str
    libraries: Annotated[tuple[str, ...], lambda text: tuple(text.split())] = ()
    """NVIDIA's libraries that its Linux x86_64 wheel on PyPI requires, named as in `knowledge.libraries`."""
    gcc: OptionalMajor = None
    """The least major that builds an extension against it."""
    compile_gcc: OptionalMajor = None
    """The least that builds torch.compile's C++ kernels."""


class TorchBuild(NamedTuple):
    """One CUDA build of a release, for one platform."""

    torch: _Release
    os: Annotated[str, one_of("linux", "windows")]
    machine: str
    cuda: SeriesCell
    index_name: Annotated[str, str, "index"]
    """Where it is published: `pypi`, `pytorch`, `unconfirmed`, or for a site's own build an index's URL."""
    architectures: _Architectures
    cudnn: str
    confidence: Annotated[str, one_of("read", "inferred")]
    """`read` from the wheel or its release's build script, or `inferred` from those around it."""
    source: str


class Companion(NamedTuple):
    """One release of a compiled package, and the torch that it was built for."""

    package: str
    version: VersionText
    torch: Annotated[Numbers, _paired_torch]
    """Three numbers for one release, two for a series."""
    open_ended: Annotated[bool, lambda text: text.startswith(">="), "torch"]
    """Whether it also takes every later torch, as packages on the stable ABI do."""
    cuda: OptionalSeries
    """The CUDA of its Linux x86_64 wheel on PyPI."""
    yanked: Annotated[bool, bool]
    source: str

    def fits_series(self, torch: Numbers) -> bool:
        """torch keeps its C++ interface within a major.minor series."""
        return torch[:2] >= self.torch[:2] if self.open_ended else torch[:2] == self.torch[:2]

    def accepts(self, torch: Numbers) -> bool:
        """Would an installer put it beside this release?"""
        return torch >= self.torch if self.open_ended else torch[: len(self.torch)] == self.torch


class CompanionTable:
    """The releases of each package, oldest first."""

    def __init__(self, rows: Iterable[Companion]) -> None:
        self.rows = sorted(rows, key=lambda row: numbers(row.version))
        self.packages: dict[str, list[Companion]] = {}
        for row in self.rows:
            self.packages.setdefault(row.package, []).append(row)

    def find(self, package: str, version: str) -> Companion | None:
        """That release; for a nightly or a shortened version, the release with its numbers."""
        rows, wanted = self.packages.get(package, []), public(version)
        exact = next((row for row in rows if row.version == wanted), None)
        if exact or ".post" in wanted:
            return exact
        return next((row for row in rows if release_numbers(row.version) == release_numbers(wanted)), None)

    def paired_with(self, package: str, torch: Numbers) -> list[Companion]:
        """The releases to install beside this torch, oldest first."""
        return [row for row in self.packages.get(package, []) if row.accepts(torch) and not row.yanked]


class TritonRelease(NamedTuple):
    """The copies of ptxas in one release's Linux x86_64 wheel."""

    triton: VersionCell
    ptxas: SeriesCell
    second_ptxas: OptionalSeries
    second_from: OptionalSeries
    """The capability from which the second ptxas is used."""
    targets: _Architectures
    source: str

    def ptxas_for(self, capability: Series) -> Series:
        if self.second_ptxas and self.second_from and capability >= self.second_from:
            return self.second_ptxas
        return self.ptxas
