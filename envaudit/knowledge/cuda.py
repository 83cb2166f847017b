"""CUDA releases against drivers, GPUs and gcc; cuDNN against GPUs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from envaudit.knowledge.table import Cells, optional_series, series_cell, version_cell
from envaudit.model.versions import Series, numbers

MINOR_COMPATIBLE_FROM = 11
"""From this major on, a driver runs every CUDA of the major that it supports."""
BRANCH_WIDTH = 5
"""Windows numbers a branch's drivers upward from it: R575 holds 576.02, and R580 holds 581.15."""


class CudaRelease(NamedTuple):
    """One toolkit release."""

    cuda: Series
    linux_driver: str
    """The driver that shipped with it."""
    linux_minimum: str
    windows_minimum: str
    lowest_capability: Series
    highest_capability: Series
    lacks: tuple[Series, ...]
    max_gcc: int
    source: str

    @classmethod
    def parse(cls, cells: Cells) -> CudaRelease:
        for column in ("linux_driver", "linux_minimum", "windows_minimum"):
            version_cell(cells[column])
        return cls(
            cuda=series_cell(cells["cuda"]),
            linux_driver=cells["linux_driver"],
            linux_minimum=cells["linux_minimum"],
            windows_minimum=cells["windows_minimum"],
            lowest_capability=series_cell(cells["lowest_capability"]),
            highest_capability=series_cell(cells["highest_capability"]),
            lacks=tuple(map(series_cell, cells["lacks"].split())),
            max_gcc=version_cell(cells["max_gcc"])[0],
            source=cells["source"],
        )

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

    cudnn: Series
    lowest_capability: Series
    highest_capability: Series | None
    cuda13_driver: str
    """The Linux driver that its CUDA 13 build is documented to need, where that is more than CUDA 13 does."""
    source: str

    @classmethod
    def parse(cls, cells: Cells) -> CudnnRelease:
        return cls(
            series_cell(cells["cudnn"]),
            series_cell(cells["lowest_capability"]),
            optional_series(cells["highest_capability"]),
            cells["cuda13_driver"],
            cells["source"],
        )
