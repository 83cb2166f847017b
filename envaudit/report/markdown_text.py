"""Building blocks of GitHub-flavoured Markdown in which any text stays text."""

import re
from collections.abc import Iterable, Sequence

from envaudit.report.plain import printable

# An underscore inside a word, as in sm_86, starts no emphasis. The last two branches are what opens a list.
_MARKUP = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|^[0-9]+[.)](?= |$)"
_QUOTED = r"(?<![^ (])`([^` ](?:[^`]*[^` ])?)`(?![^ .,:;)])"


def escape(text: str) -> str:
    """One line that shows as it is written, in a paragraph, a heading, a list item or a table cell."""
    return _escaped(_one_line(text))


def prose(text: str) -> str:
    """As `escape`, but what stands between backticks shows as code."""
    pieces = re.split(_QUOTED, _one_line(text))
    return "".join(f"`{piece}`" if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def code(text: str) -> str:
    """A code span. In a table, give it to `table`, which protects its bars."""
    line = _one_line(text)
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if "`" in line or not line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def code_block(lines: Iterable[str], language: str = "") -> str:
    """A fenced block that nothing in the lines can close."""
    body = "\n".join(printable(part) for line in lines for part in line.split("\n"))
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def link(address: str) -> str:
    """A link where this is a web address, else text."""
    return f"<{address}>" if is_web_address(address) else escape(address)


def is_web_address(text: str) -> bool:
    return bool(re.fullmatch(r"https?://[-\w.~:/?#@!$&'()*+,;=%]+", text, re.ASCII))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are Markdown already: from `escape`, `code` or `link`."""
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in line) + " |" for line in lines)


def _escaped(line: str) -> str:
    return re.sub(_MARKUP, lambda markup: f"{markup[0][:-1]}\\{markup[0][-1]}", line)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
