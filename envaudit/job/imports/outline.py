"""A module's syntax tree with only the names and decorators of its functions.

Functions are most of any library, and an import calls few of them, so each is parsed only when it is needed.
"""

import ast
import re
from functools import cached_property
from typing import cast

from envaudit.job.parsing import UnreadableCode, parse

_LONG_TEXT = "|".join(rf"{q}{q}{q}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*{q}{q}{q}" for q in "\"'")
_SHORT_TEXT = "|".join(rf"{q}(?!{q}{q})[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}" for q in "\"'")
_TEXT_OR_COMMENT = rf"{_LONG_TEXT}|{_SHORT_TEXT}|#[^\n]*(?![^\n])"
_REST_OF_LINE = rf"""[^"'#\n]*(?:(?:{_TEXT_OR_COMMENT})[^"'#\n]*)*"""


def _parentheses(depth: int) -> str:
    inner = f"|{_parentheses(depth - 1)}" if depth else ""
    return rf"""\([^()"'#]*(?:(?:{_TEXT_OR_COMMENT}{inner})[^()"'#]*)*\)"""


_FUNCTION_OR_TEXT = re.compile(
    rf"""\n(?P<indent>[ \t]*)(?P<start>(?:async )?def (?P<name>\w+))(?P<signature>{_parentheses(3)}"""
    rf"""[^:"'#(]{{0,2000}}(?:(?:{_SHORT_TEXT}|{_parentheses(1)})[^:"'#(]{{0,2000}}){{0,20}})"""
    r""":[ \t]*(?:#[^\n]*)?(?=\n)"""
    rf"""(?P<body>(?:\n(?:(?P=indent)[ \t]{_REST_OF_LINE}|[ \t]*(?:#[^\n]*)?(?=\n)))*)"""
    rf"""|{_TEXT_OR_COMMENT}|["'].*""",
    re.DOTALL,
)
"""Texts and comments are matched so that a `def` inside one is passed over. One that never ends takes the rest."""
_USED_IN_SIGNATURE = re.compile(r"(?:[:=\[|>] ?|, (?=[\w.]+\]))([A-Za-z_][\w.]*)")
_MOST_TO_PARSE = 1 << 20
"""Characters. A syntax tree takes up to nine hundred times as much memory as its source."""

Definition = ast.FunctionDef | ast.AsyncFunctionDef


class LeftOut:
    """One function's place in the source."""

    def __init__(self, found: re.Match[str], line: int) -> None:
        self._found = found
        self._line = line

    @property
    def name(self) -> str:
        return self._found["name"]

    @property
    def body(self) -> str:
        return self._found["body"]

    def names_in_signature(self) -> list[str]:
        """The dotted names that its defaults and annotations seem to use."""
        return _USED_IN_SIGNATURE.findall(self._found["signature"])

    @cached_property
    def node(self) -> Definition:
        """Raises `UnreadableCode`."""
        indented = bool(self._found["indent"])
        first = _parse(("\n" * (self._line - 2) + "if 1:" * indented + self._found[0])[self._line == 1 :]).body[0]
        return cast(Definition, first.body[0] if isinstance(first, ast.If) else first)


class Outline:
    """A module's source, and which parts of it have been left out."""

    def __init__(self, source: str) -> None:
        self.source = "\n" + source
        self.left_out: dict[int, LeftOut] = {}
        """By the line of the `def`."""

    def statements(self) -> list[ast.stmt]:
        """Raises `UnreadableCode`."""
        try:
            return _parse(self._without_functions()).body
        except UnreadableCode:  # a body ends at the first line that is not indented, which may be inside brackets
            self.left_out.clear()
            return _parse(self.source[1:]).body

    def _without_functions(self) -> str:
        """Line for line."""
        source, parts, done, line = self.source, [], 1, 1
        for found in _FUNCTION_OR_TEXT.finditer(source):
            if found.end("body") > found.start("body"):
                parts.append(source[done : found.end("start")])
                line += parts[-1].count("\n")
                self.left_out[line] = LeftOut(found, line)
                lines = source.count("\n", found.end("start"), found.end())
                parts.append("(): pass" + "\n" * lines)
                done, line = found.end(), line + lines
        return "".join(parts) + source[done:]

    def function_text(self) -> str:
        """The functions' bodies, less `__getattr__`, which is followed whenever it matters."""
        return "".join(each.body for each in self.left_out.values() if each.name != "__getattr__")


def _parse(source: str) -> ast.Module:
    if len(source) > _MOST_TO_PARSE:
        raise UnreadableCode(f"more than {_MOST_TO_PARSE >> 20} MB of statements")
    return parse(source)
