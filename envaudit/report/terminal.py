"""Laying out text for a terminal or a log: wrapped to a width, coloured on request, and safe whatever it holds."""

import textwrap
from collections.abc import Iterable, Sequence

from envaudit.report.plain import printable

_STYLES = {
    "error": "1;31",
    "fail": "1;31",
    "warning": "1;33",
    "warn": "1;33",
    "unknown": "1;35",
    "pass": "1;32",
    "note": "36",
    "bold": "1",
    "dim": "2",
}
_LABEL_WIDTH = 11
_NARROWEST, _WIDEST_CELL = 20, 40


class Page:
    """Lines of output, in the making."""

    def __init__(self, width: int = 80, colour: bool = False) -> None:
        self.width, self.colour = max(width, 40), colour
        self.lines: list[str] = []

    def styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and style and text.strip() else text

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def heading(self, text: str) -> None:
        self.gap()
        self.lines.append(self.styled(printable(text), "bold"))

    def verbatim(self, text: str, style: str = "") -> None:
        """Never wrapped, so that it can be copied."""
        self.lines += ["  " + self.styled(printable(line), style) for line in text.split("\n")]

    def hang(self, lead: str, text: str, lead_style: str = "", style: str = "", fold: bool = False) -> None:
        """`text`, wrapped beside `lead`. With `fold`, a word that is longer than a line is broken too."""
        lead = printable(lead)
        for index, line in enumerate(_wrap(printable(text), self.width - _cells(lead), fold)):
            self.lines.append(
                (" " * _cells(lead) if index else self.styled(lead, lead_style)) + self.styled(line, style)
            )

    def series(self, lead: str, items: Iterable[str], lead_style: str = "") -> None:
        """Items between dots, with lines broken only between them."""
        lines: list[str] = []
        for item in map(printable, items):
            if lines and len(lead) + len(lines[-1]) + len(item) + 3 <= self.width:
                lines[-1] += f" · {item}"
            else:
                lines.append(item)
        for index, line in enumerate(lines):
            self.hang(" " * len(lead) if index else lead, line, lead_style)

    def field(self, label: str, texts: Iterable[str]) -> None:
        """Texts under one another, with `label` beside the first."""
        for index, text in enumerate(texts):
            self.hang(f"  {'' if index else label:<{_LABEL_WIDTH}}", text, "dim")

    def listing(self, heading: str, items: Sequence[str]) -> None:
        """Nothing, where there are no items."""
        if items:
            self.heading(heading)
        for item in items:
            self.hang("  ", item)

    def paragraph(self, *texts: str, style: str = "") -> None:
        """After a gap, each text on a line of its own. Nothing, where there are none."""
        if texts:
            self.gap()
        for text in texts:
            self.hang("", text, style=style)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Columns that fit the width. A row that does not fit them has its cells under one another."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        for widest in range(_WIDEST_CELL, max(map(len, header)) - 1, -1):
            fitting = [row for row in cells if all(_cells(cell) <= widest for cell in row)]
            widths = [max(map(_cells, column)) for column in zip(*fitting, strict=True)]
            if sum(widths) + 2 * len(widths) <= self.width:
                break
        for index, row in enumerate(cells):
            lead = "  " + "".join(
                cell + " " * (width + 2 - _cells(cell)) for cell, width in zip(row[:-1], widths, strict=False)
            )
            aligned = all(_cells(cell) <= width for cell, width in zip(row[:-1], widths, strict=False))
            if aligned and _cells(lead) + min(_cells(row[-1]), _NARROWEST) <= self.width:
                style = "" if index else "dim"
                self.hang(lead, row[-1], style, style, fold=True)
            elif index:
                self.hang("  ", row[0], fold=True)
                for label, cell in zip(header[1:], row[1:], strict=True):
                    self.hang(f"    {label:<{max(map(len, header[1:]))}}  ", cell, "dim", fold=True)

    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self.lines) + "\n"


def _cells(text: str) -> int:
    """How many columns of a terminal it takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _wrap(text: str, width: int, fold: bool) -> list[str]:
    """Chinese has no spaces to break at, and takes two cells a character."""
    width = max(width, _NARROWEST)
    if max(text, default="") >= "\u2e80":
        from rich.cells import chop_cells

        return chop_cells(text, width)
    return textwrap.wrap(text, width, break_long_words=fold, break_on_hyphens=False) or [""]
