"""What reading code, without running it, can tell of a value and of whether a line runs.

Hundreds of thousands of these are made, so they are plain classes with slots.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from envaudit.model.location import Location

Value: TypeAlias = "str | ast.Constant | Call | Member | Derived | Table | Parameter | Definition | Instance | None"
"""A `str` is the dotted name of something imported from outside the code, and `None` is unknown."""

MAX_STEPS = 8
"""How many calls a value is followed through."""


class Block:
    """Statements that run together: the body of a definition, or a branch that may not be taken."""

    __slots__ = ("cell", "other", "owner", "parent")

    def __init__(self, owner: Definition, cell: int | None, parent: Block | None = None) -> None:
        self.owner = owner
        self.cell = cell
        self.parent = parent
        self.other: Block | None = None
        """The branch that is taken when this one is not."""

    def branch(self) -> Block:
        return Block(self.owner, self.cell, self)

    def fork(self) -> tuple[Block, Block]:
        first, second = self.branch(), self.branch()
        first.other, second.other = second, first
        return first, second

    def at(self, line: int) -> Location:
        return Location(self.owner.file, line, self.cell)


class Definition:
    """A module, class or function of the code that is read."""

    __slots__ = ("bases", "body", "calls", "file", "kind", "members", "mentions", "parent", "returns")

    def __init__(self, kind: Literal["module", "class", "function"], file: str, parent: Block | None = None) -> None:
        self.kind = kind
        self.file = file
        self.parent = parent
        """The block that defines it."""
        self.members: dict[str, Value] = {}
        """A module's globals; the attributes of a class and of its instances."""
        self.bases: list[Value] = []
        self.calls: list[Call] = []
        """The calls of it."""
        self.mentions: list[Block] = []
        """Where it is imported, subclassed or handed to other code."""
        self.body: list[Call] = []
        """The calls that it makes."""
        self.returns: list[Value] = []

    def lineage(self) -> Iterator[Value]:
        """Itself, then its bases and theirs."""
        line: list[Value] = [self]
        for each in line:
            yield each
            if isinstance(each, Definition):
                line += [base for base in each.bases if base not in line]

    def member(self, name: str) -> Value:
        if name in self.members or not self.bases:
            return self.members.get(name)
        owners = (each for each in self.lineage() if isinstance(each, Definition) and name in each.members)
        return next((owner.members[name] for owner in owners), None)


class Instance:
    """`self`."""

    __slots__ = ("of",)

    def __init__(self, of: Definition) -> None:
        self.of = of


class Call:
    """A call, standing also for its result."""

    __slots__ = ("arguments", "block", "callee", "cudnn_off", "keywords", "line")

    def __init__(
        self,
        callee: Value,
        arguments: list[Value],
        keywords: dict[str, Value],
        block: Block,
        line: int,
        cudnn_off: bool,
    ) -> None:
        self.callee = callee
        self.arguments = arguments
        self.keywords = keywords
        """Has the key `*` where more arguments are unpacked into the call."""
        self.block = block
        self.line = line
        self.cudnn_off = cudnn_off

    def argument(self, names: Iterable[str], position: int | None, default: Value = None) -> Value:
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        return None if "*" in self.keywords else default


class Member:
    """An attribute of something, whose value is not known."""

    __slots__ = ("name", "of")

    def __init__(self, of: Value, name: str) -> None:
        self.of = of
        self.name = name


class Derived:
    """One of several values, or something computed from them."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[Value]) -> None:
        self.parts = parts


class Table:
    """A dict with literal keys."""

    __slots__ = ("items",)

    def __init__(self, items: dict[str, Value]) -> None:
        self.items = items


class Parameter:
    """A parameter of a function, or of the class that the function constructs."""

    __slots__ = ("default", "name", "of", "position")

    def __init__(self, of: Definition, name: str, position: int | None, default: Value) -> None:
        self.of = of
        self.name = name
        self.position = position
        self.default = default

    def passed(self) -> list[tuple[Value, Block | None]]:
        """What each call gives it, and where. With no caller in sight, its default."""
        given: list[tuple[Value, Block | None]]
        given = [(call.argument((self.name,), self.position, self.default), call.block) for call in self.of.calls]
        return given or [(None if self.of.mentions else self.default, None)]


def either(first: Value, second: Value) -> Value:
    """A value that is one of two."""
    if first == second:
        return first
    if isinstance(first, ast.Constant) and isinstance(second, ast.Constant) and first.value == second.value:
        return first
    return Derived([first, second])


def truth(value: Value) -> bool | None:
    return bool(value.value) if isinstance(value, ast.Constant) else None
