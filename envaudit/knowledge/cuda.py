"""CUDA releases against drivers, GPUs and gcc; cuDNN against GPUs."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from envaudit.knowledge.table import OptionalSeries, SeriesCell, VersionText, series_cell, version_cell
from envaudit.model.versions import Series, numbers

MINOR_COMPATIBLE_FROM = 11
"""From this major on, a driver runs every CUDA of the major that it supports."""
BRANCH_WIDTH = 5
"""Windows numbers a branch's drivers upward from it: R575 holds 576.02, and R580 holds 581.15."""


class CudaRelease(NamedTuple):
    """One toolkit release."""

    cuda: SeriesCell
    linux_driver: VersionText
    """The driver that shipped with it."""
    linux_minimum: VersionText
    windows_minimum: VersionText
    lowest_capability: SeriesCell
    highest_capability: SeriesCell
    lacks: Annotated[tuple[Series, ...], lambda text: tuple(map(series_cell, text.split()))]
    max_gcc: Annotated[int, lambda text: version_cell(text)[0]]
    source: str

    @property
    def branch(self) -> int:
        return numbers(self.linux_driver)[0]

    def minimum_driver(self, os: str | None) -> str:
        return self.windows_minimum if os in ("windows", "wsl") else self.linux_minimum

    def targets(self, capability: Series) -> bool:
        """Can its compilers build for this GPU?"""
        return self.lowest_capability <= capability <= self.highest_capability and capability not in self.lacks


def driver_runs(supported: Series, cuda: Series) -> bool:
    """Does a driver whose newest CUDA is `supported` run a program built with `cuda`?"""
    return supported[0] >= cuda[0] if cuda[0] >= MINOR_COMPATIBLE_FROM else supported >= cuda


class CudaTable:
    """Every CUDA release, oldest first."""

    def __init__(self, rows: Iterable[CudaRelease]) -> None:
        self.rows = sorted(rows)
        self._by_version = {row.cuda: row for row in self.rows}

    def get(self, cuda: Series | None) -> CudaRelease | None:
        return self._by_version.get(cuda) if cuda else None

    def supported_by(self, driver: str | None) -> Series | None:
        """The newest CUDA of a driver's branch. For a branch `is_beyond` the table, that is a lower bound."""
        branch = numbers(driver)[:1]
        return max((row.cuda for row in self.rows if (row.branch,) <= branch), default=None)

    def is_beyond(self, driver: str | None) -> bool:
        return numbers(driver)[:1] >= (self.rows[-1].branch + BRANCH_WIDTH,)


class CudnnRelease(NamedTuple):
    """One major.minor line of cuDNN."""

    cudnn: SeriesCell
    lowest_capability: SeriesCell
    highest_capability: OptionalSeries
    cuda13_driver: str
    """The Linux driver that its CUDA 13 build is documented to need, where that is more than CUDA 13 does."""
    source: str
