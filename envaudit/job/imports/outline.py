"""A module's syntax tree without the bodies of its functions.

Bodies are most of any library, and an import runs few of them, so each is parsed only when it is called.
"""

import ast
import re
from functools import cached_property

from envaudit.job.parsing import UnreadableCode, parse

_LONG_TEXT = "|".join(rf"{q}{q}{q}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*{q}{q}{q}" for q in "\"'")
_SHORT_TEXT = "|".join(rf"{q}(?!{q}{q})[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}" for q in "\"'")
_TEXT_OR_COMMENT = rf"{_LONG_TEXT}|{_SHORT_TEXT}|#[^\n]*(?![^\n])"
_REST_OF_LINE = rf"""[^"'#\n]*(?:(?:{_TEXT_OR_COMMENT})[^"'#\n]*)*"""


def _parentheses(depth: int) -> str:
    inner = f"|{_parentheses(depth - 1)}" if depth else ""
    return rf"""\([^()"'#]*(?:(?:{_TEXT_OR_COMMENT}{inner})[^()"'#]*)*\)"""


_FUNCTION_OR_TEXT = re.compile(
    rf"""\n(?P<indent>[ \t]*)(?:async )?def (?P<name>\w+){_parentheses(3)}"""
    rf"""[^:"'#(]*(?:(?:{_SHORT_TEXT}|{_parentheses(1)})[^:"'#(]*)*:[ \t]*(?:#[^\n]*)?(?=\n)"""
    rf"""(?P<body>(?:\n(?:(?P=indent)[ \t]{_REST_OF_LINE}|[ \t]*(?:#[^\n]*)?(?=\n)))*)"""
    rf"""|{_TEXT_OR_COMMENT}""",
    re.DOTALL,
)
"""Texts and comments are matched so that a `def` inside one is passed over."""
_MARK = "left out "
_MOST_TO_PARSE = 1 << 20
"""Characters. A syntax tree takes up to nine hundred times as much memory as its source."""


class Body:
    """The statements of one function."""

    def __init__(self, name: str, text: str, line: int) -> None:
        self.name = name
        self.text = text
        self._line = line

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """Raises `UnreadableCode`."""
        holder, *_ = _parse("\n" * (self._line - 1) + "if 1:" + self.text).body
        return holder.body if isinstance(holder, ast.If) else []


class Outline:
    """Raises `UnreadableCode`."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._bodies: list[Body] = []
        try:
            self.statements = _parse(self._without_bodies()).body
        except UnreadableCode:  # a body ends at the first line that is not indented, which may be inside brackets
            self.statements = _parse(source).body

    def _without_bodies(self) -> str:
        """Line for line."""
        source, parts, done, line = "\n" + self.source, [], 1, 1
        for found in _FUNCTION_OR_TEXT.finditer(source):
            if body := found["body"]:
                parts.append(source[done : found.start("body")])
                line += parts[-1].count("\n")
                lines = body.count("\n")
                parts.append(f'\n{found["indent"]} "{_MARK}{len(self._bodies)}"' + "\n" * (lines - 1))
                self._bodies.append(Body(found["name"], body, line))
                done, line = found.end(), line + lines
        return "".join(parts) + source[done:]

    def body_of(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Body | None:
        """None where the node has its own statements."""
        match node.body:
            case [ast.Expr(ast.Constant(str(text)))] if number := re.fullmatch(_MARK + "([0-9]{1,9})", text):
                return self._bodies[int(number[1])] if int(number[1]) < len(self._bodies) else None
        return None

    @cached_property
    def function_text(self) -> str:
        """The functions' bodies, less `__getattr__`, which is followed whenever it matters."""
        return "".join(body.text for body in self._bodies if body.name != "__getattr__")


def _parse(source: str) -> ast.Module:
    if len(source) > _MOST_TO_PARSE:
        raise UnreadableCode(f"more than {_MOST_TO_PARSE >> 20} MB of statements")
    return parse(source)
