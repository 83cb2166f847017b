"""torch's releases and official builds, and the releases of the packages that must match them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from envaudit.knowledge.table import Cells, choice_cell, optional_series, series_cell, version_cell
from envaudit.model.architectures import Architecture
from envaudit.model.versions import Numbers, Series, numbers, public

_PAIRING = re.compile(r"(==|>=)([0-9]+(?:\.[0-9]+)+)(\.\*)?")


@lru_cache(maxsize=1024)
def release_numbers(version: str | None) -> Numbers:
    """Three numbers, as the tables have them: `2.4` is (2, 4, 0)."""
    found = numbers(version)
    return (*found, 0, 0)[:3] if found else ()


@cache
def _architectures(text: str) -> tuple[str, ...]:
    for name in text.split():
        if not Architecture.parse(name):
            raise ValueError(f"{name!r} is not an architecture such as sm_90 or compute_90")
    return tuple(text.split())


def _optional_major(text: str | None) -> int | None:
    return version_cell(text)[0] if text else None


class TorchRelease(NamedTuple):
    """What every build of one release has in common."""

    torch: Numbers
    python_min: Series
    python_max: Series
    glibc: Series | None
    """What its wheels' manylinux tag demands, where that is more than 2.17."""
    triton: str
    nccl: str
    libraries: tuple[str, ...]
    """NVIDIA's libraries that its Linux x86_64 wheel on PyPI requires, named as in `knowledge.libraries`."""
    gcc: int | None
    """The least major that builds an extension against it."""
    compile_gcc: int | None
    """The least that builds torch.compile's C++ kernels."""
    numpy2: str
    """`yes`, `no` or `not-windows`."""
    source: str

    @classmethod
    def parse(cls, cells: Cells) -> TorchRelease:
        return cls(
            torch=release_numbers(cells["torch"]) or version_cell(cells["torch"]),
            python_min=series_cell(cells["python_min"]),
            python_max=series_cell(cells["python_max"]),
            glibc=optional_series(cells["glibc"]),
            triton=cells["triton"],
            nccl=cells["nccl"],
            libraries=tuple(cells.get("libraries", "").split()),
            gcc=_optional_major(cells.get("gcc")),
            compile_gcc=_optional_major(cells.get("compile_gcc")),
            numpy2=choice_cell(cells["numpy2"], "yes", "no", "not-windows"),
            source=cells["source"],
        )


class TorchBuild(NamedTuple):
    """One CUDA build of a release, for one platform."""

    torch: Numbers
    os: str
    machine: str
    cuda: Series
    index_name: str
    """Where it is published: `pypi`, `pytorch`, `unconfirmed`, or for a site's own build an index's URL."""
    architectures: tuple[str, ...]
    cudnn: str
    confidence: str
    """`read` from the wheel or its release's build script, or `inferred` from those around it."""
    source: str

    @classmethod
    def parse(cls, cells: Cells) -> TorchBuild:
        return cls(
            torch=release_numbers(cells["torch"]) or version_cell(cells["torch"]),
            os=choice_cell(cells["os"], "linux", "windows"),
            machine=cells["machine"],
            cuda=series_cell(cells["cuda"]),
            index_name=cells["index"],
            architectures=_architectures(cells["architectures"]),
            cudnn=cells["cudnn"],
            confidence=choice_cell(cells["confidence"], "read", "inferred"),
            source=cells["source"],
        )


class Companion(NamedTuple):
    """One release of a compiled package, and the torch that it was built for."""

    package: str
    version: str
    torch: Numbers
    """Three numbers for one release, two for a series."""
    open_ended: bool
    """Whether it also takes every later torch, as packages on the stable ABI do."""
    cuda: Series | None
    """The CUDA of its Linux x86_64 wheel on PyPI."""
    yanked: bool
    source: str

    @classmethod
    def parse(cls, cells: Cells) -> Companion:
        if not (match := _PAIRING.fullmatch(cells["torch"])):
            raise ValueError(f"{cells['torch']!r} is not like ==2.6.0, ==2.6.* or >=2.6")
        version_cell(cells["version"])
        cuda = optional_series(cells["cuda"])
        return cls(
            package=cells["package"],
            version=cells["version"],
            torch=numbers(match[2]),
            open_ended=match[1] == ">=",
            cuda=cuda,
            yanked=bool(cells["yanked"]),
            source=cells["source"],
        )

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

    triton: Numbers
    ptxas: Series
    second_ptxas: Series | None
    second_from: Series | None
    """The capability from which the second ptxas is used."""
    targets: tuple[str, ...]
    source: str

    @classmethod
    def parse(cls, cells: Cells) -> TritonRelease:
        return cls(
            triton=version_cell(cells["triton"]),
            ptxas=series_cell(cells["ptxas"]),
            second_ptxas=optional_series(cells["second_ptxas"]),
            second_from=optional_series(cells["second_from"]),
            targets=_architectures(cells["targets"]),
            source=cells["source"],
        )

    def ptxas_for(self, capability: Series) -> Series:
        if self.second_ptxas and self.second_from and capability >= self.second_from:
            return self.second_ptxas
        return self.ptxas
