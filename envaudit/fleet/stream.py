"""JSON documents out of a stream of any length, going on past those that are damaged.

One document, JSON lines, documents joined with `cat` and an array of documents are all read alike, gzipped or not.
"""

import json
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

from envaudit.encoding import read_pieces

MAX_REPORT_SIZE = 32 << 20
CHUNK = 1 << 20

_GAP = re.compile(r"[\s,\ufeff]*")
_NEXT_DOCUMENT = re.compile(r'\{(?:(?<=\n\{)|(?=\s{0,64}"schema_version"))')
_LONGEST_MARK = 100
_DAMAGED = "it is cut short, or is not valid JSON"
_DECODER = json.JSONDecoder()


class Item(NamedTuple):
    """A document, or why there is none."""

    line: int
    value: object = None
    problem: str | None = None


def read_items(stream: BufferedReader) -> Iterator[Item]:
    """At least one item, so that an empty stream is noticed."""
    window = _Window(read_pieces(stream))
    items = arrays = 0
    problem = None
    while char := window.next_char():
        if char == "[" or (char == "]" and arrays):
            arrays += 1 if char == "[" else -1
            window.position += 1
            continue
        item = window.take()
        items, problem = items + 1, item.problem
        yield item
    if window.failure and problem != window.failure:
        yield Item(window.line, problem=window.failure)
    elif arrays and not problem:
        yield Item(window.line, problem="it is cut short")
    elif not items:
        yield Item(1, problem="it is empty")


class _Window:
    """The part of a text that is being read."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.chunks = chunks
        self.text = ""
        self.position = 0
        self._line = 1
        self._counted = 0
        self.failure: str | None = None

    def extend(self) -> bool:
        """Drop what has been read and at least double the rest. False at the end of the stream."""
        parts, wanted = [self.text[self.position :]], max(CHUNK, len(self.text) - self.position)
        try:
            while wanted > 0 and (chunk := next(self.chunks, None)) is not None:
                parts.append(chunk)
                wanted -= len(chunk)
        except EOFError:
            self.failure = "its gzip stream is cut short"
        except (OSError, zlib.error) as error:
            self.failure = f"it cannot be read to its end: {error}"
        if len(parts) > 1:
            self._line, self._counted = self.line, 0
            self.text, self.position = "".join(parts), 0
        return len(parts) > 1

    @property
    def line(self) -> int:
        """Counted only when asked for, and from the first line feed on: `find` is far quicker than `count`."""
        first = self.text.find("\n", self._counted, self.position)
        self._line += self.text.count("\n", first, self.position) if first >= 0 else 0
        self._counted = self.position
        return self._line

    def next_char(self) -> str:
        """What follows the white space and commas between documents; nothing at the end."""
        while True:
            gap = _GAP.match(self.text, self.position)
            self.position = gap.end() if gap else self.position
            if self.position < len(self.text) or not self.extend():
                return self.text[self.position : self.position + 1]

    def take(self) -> Item:
        line = self.line
        value, problem = self._decode() if self.text[self.position] == "{" else (None, "it is not a JSON object")
        if problem:
            self._skip_document()
        return Item(line, value, problem)

    def _decode(self) -> tuple[object, str | None]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so only an error on the last line can be the window's own end.
                if self.text.find("\n", error.pos) >= 0:
                    return None, _DAMAGED
                if len(self.text) - self.position > MAX_REPORT_SIZE:
                    return None, f"it is not a JSON object of at most {MAX_REPORT_SIZE >> 20} MB"
                if not self.extend():
                    return None, self.failure or _DAMAGED
            except (ValueError, RecursionError):
                return None, "its JSON nests too deeply, or holds too long a number"
            else:
                self.position = end
                return value, None

    def _skip_document(self) -> None:
        while not (found := _NEXT_DOCUMENT.search(self.text, self.position + 1)):
            self.position = max(self.position, len(self.text) - _LONGEST_MARK)
            if not self.extend():
                break
        self.position = found.start() if found else len(self.text)
