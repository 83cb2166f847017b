"""Telling, without running them, which of hundreds of patterns may match which lines of a large log.

A pattern can match only where its literal words are. A log's lines are mostly a few shapes with changing numbers, so
each shape is examined once.
"""

from __future__ import annotations

import importlib
import re
import string
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

Words = frozenset[bytes]

# The parser of `re` has no public name.
_parser: Any = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_KEPT = (string.ascii_letters + ":\n").encode() + bytes(range(128, 256))
_LETTERS = bytes(code if code in _KEPT else ord(" ") for code in range(256)).lower()
_DIGITS = string.digits.encode()
_HEX = b"abcdef"
_MOST_WAYS = 48
_REMEMBERED_BYTES = 1 << 20


def shape(text: str) -> bytes:
    """A text in lower case, with its digits dropped and a space for all punctuation but the colon."""
    return text.encode("utf-8", "replace").translate(_LETTERS, _DIGITS)


def required_words(pattern: str) -> list[Words]:
    """The ways in which a pattern can match. Each holds words for the text's `shape`, and numbers for the text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return _ways(_parser.parse(pattern))
        except RecursionError:
            return [Words()]


def _ways(sequence: Any) -> list[Words]:
    ways, literal = [Words()], ""
    for operation, operand in sequence:
        if operation is _parser.LITERAL:
            char = chr(operand)
            literal += char if char.isascii() or char.lower() == char.upper() else " "
            continue
        literal += " "
        inner = _inner_ways(operation, operand)
        if len(ways) * len(inner) <= _MOST_WAYS:
            ways = [way | more for way in ways for more in inner]
    words = shape(literal).split() + re.findall(b"[0-9]+", literal.encode("utf-8", "replace"))
    return [way.union(words) for way in ways]


def _inner_ways(operation: Any, operand: Any) -> list[Words]:
    if operation is _parser.BRANCH:
        return [way for branch in operand[1] for way in _ways(branch)]
    if operation is _parser.SUBPATTERN or (operation in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and operand[0]):
        return _ways(operand[-1])
    return [Words()]


class _Way(NamedTuple):
    pattern: int
    words: list[bytes]
    """Longest first, as the likeliest to be missing."""
    number: str


class Sieve:
    """Keeps every line that a pattern matches. Its memory is bounded."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.ways = [required_words(pattern) for pattern in patterns]
        self._ways = [
            _Way(
                index,
                sorted((word for word in way if not word.isdigit()), key=len, reverse=True),
                max(filter(bytes.isdigit, way), key=len, default=b"").decode(),
            )
            for index, ways in enumerate(self.ways)
            for way in ways
        ]
        self._known: dict[bytes, tuple[_Way, ...]] = {}
        self._remembered = 0

    def sift(self, text: str) -> Iterator[tuple[int, str, list[int]]]:
        """The lines that some patterns may match: each one's index, its text, and those patterns' indices in order."""
        shapes = shape(text).split(b"\n")
        distinct = set(shapes)
        if self._remembered > _REMEMBERED_BYTES:
            self._known, self._remembered = {}, 0
        if fresh := distinct.difference(self._known):
            self._learn(fresh)
        known = self._known
        if any(map(known.__getitem__, distinct)):
            for index, (line, ways) in enumerate(zip(text.split("\n"), map(known.__getitem__, shapes), strict=True)):
                if ways and (patterns := [way.pattern for way in ways if way.number in line]):
                    yield index, line, list(dict.fromkeys(patterns))

    def _learn(self, fresh: set[bytes]) -> None:
        joined = b" ".join(fresh)
        self._remembered += len(joined)
        self._known.update(dict.fromkeys(fresh, ()))
        vocabulary = set(joined.split())
        every_word = b" ".join(vocabulary)
        but_hashes = b" ".join(word for word in vocabulary if word.strip(_HEX))

        @cache
        def is_present(word: bytes) -> bool:
            return word in (but_hashes if word.strip(_HEX) else every_word)

        @cache
        def holders(word: bytes) -> list[bytes]:
            return [each for each in fresh if word in each]

        for way in self._ways:
            if all(map(is_present, way.words)):
                for each in holders(way.words[0]) if way.words else fresh:
                    if all(word in each for word in way.words):
                        self._known[each] += (way,)
