"""A place in one of the user's files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A file as the user named it, and a line counted from 1."""

    file: str
    line: int | None = None
    cell: int | None = None
    """In a notebook: the cell, counted from 1, that `line` is in."""

    def __str__(self) -> str:
        return self.file + (f"[cell {self.cell}]" if self.cell else "") + (f":{self.line}" if self.line else "")
