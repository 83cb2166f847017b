"""Finds the lines of a large log that each of hundreds of patterns may match, without running the patterns.

A pattern can match only where its literal words are. A log's lines are mostly a few shapes with changing numbers, so
words are looked for in the distinct shapes.
"""

import importlib
import re
import string
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

Words = frozenset[bytes]

# The parser of `re` has no public name.
_parser: Any = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_KEPT = (string.ascii_letters + ":\n").encode() + bytes(range(128, 256))
_LETTERS = bytes(code if code in _KEPT else ord(" ") for code in range(256)).lower()
_MOST_ALTERNATIVES = 48


def shape(text: str) -> bytes:
    """A text in lower case, with its digits dropped and a space for all punctuation but the colon."""
    return text.encode("utf-8", "replace").translate(_LETTERS, string.digits.encode())


def required_words(pattern: str) -> list[Words]:
    """For each alternative of a pattern, the words that a text's `shape` must hold, and the numbers for the text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return _alternatives(_parser.parse(pattern))
        except RecursionError:
            return [Words()]


def _alternatives(sequence: Any) -> list[Words]:
    found, literal = [Words()], ""
    for operation, operand in sequence:
        if operation is _parser.LITERAL:
            char = chr(operand)
            literal += char if char.isascii() or char.lower() == char.upper() else " "
            continue
        literal += " "
        inner = _inner_alternatives(operation, operand)
        if len(found) * len(inner) <= _MOST_ALTERNATIVES:
            found = [each | more for each in found for more in inner]
    words = shape(literal).split() + re.findall(b"[0-9]+", literal.encode("utf-8", "replace"))
    return [each.union(words) for each in found]


def _inner_alternatives(operation: Any, operand: Any) -> list[Words]:
    if operation is _parser.BRANCH:
        return [each for branch in operand[1] for each in _alternatives(branch)]
    if operation is _parser.SUBPATTERN or (operation in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and operand[0]):
        return _alternatives(operand[-1])
    return [Words()]


def _is_word(word: bytes) -> bool:
    """Not a number, or what may be left of a hash: those differ from line to line."""
    return bool(word.strip(b"0123456789abcdef"))


def _holding(shapes: Iterable[bytes], words: list[bytes]) -> Iterable[bytes]:
    for word in words:
        shapes = [each for each in shapes if word in each]
    return shapes


class _Alternative(NamedTuple):
    pattern: int
    words: list[bytes]
    number: str
    """The longest that it spells out, such as an error's code. Empty if it has none."""


class Prefilter:
    """Keeps every line that one of the patterns matches, and few others."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.words = [required_words(pattern) for pattern in patterns]
        self._alternatives = [
            _Alternative(
                index, list(filter(_is_word, words)), max(filter(bytes.isdigit, words), key=len, default=b"").decode()
            )
            for index, alternatives in enumerate(self.words)
            for words in alternatives
        ]
        self._among = lru_cache(maxsize=8)(self._alternatives_among)  # a log repeats its words from chunk to chunk

    def _alternatives_among(self, words: Words) -> list[_Alternative]:
        vocabulary = b" ".join(words)
        return [each for each in self._alternatives if all(word in vocabulary for word in each.words)]

    def filter(self, text: str) -> Iterator[tuple[int, str, list[int]]]:
        """The lines that some patterns may match: each one's index, its text, and those patterns' indices in order."""
        shapes = shape(text).split(b"\n")
        distinct = set(shapes)
        fitting: dict[bytes, list[_Alternative]] = {}
        for alternative in self._among(Words(filter(_is_word, set(b" ".join(distinct).split())))):
            for each in _holding(distinct, alternative.words):
                fitting.setdefault(each, []).append(alternative)
        for index, (line, its_shape) in enumerate(zip(text.split("\n"), shapes, strict=True)):
            if patterns := [each.pattern for each in fitting.get(its_shape, ()) if each.number in line]:
                yield index, line, list(dict.fromkeys(patterns))
