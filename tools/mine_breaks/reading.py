"""What a release's code asks of other packages at import, and which names a release has, by reading its wheel.

Reading only proposes, and real imports confirm.
"""

from __future__ import annotations

import ast
import json
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tools.mine_breaks.packages import Package
from tools.mine_breaks.releases import Release, content_key, write_whole

_FUNCTION = re.compile(r"^( *)(?:async )?def (\w+)\(.*\n(?:\1[ )].*\n|\n)*", re.M)
_DEFINED = re.compile(rb"^(?:class |def |(?=\w+ =))(\w+)", re.M)
_QUOTED = re.compile(r"""["'](\w+)["']""")
_REQUIREMENT = re.compile(r"[A-Za-z][\w.-]*[<>=!]=?[0-9][\w.,<>=!*]*")
_ON_VERSION = re.compile(r"[0-9]|version", re.I)


class Import(NamedTuple):
    """One name of an import statement at a module's top level."""

    module: str
    """With the leading dots of a relative one."""
    name: str
    """Empty for `import module`."""
    when: str
    """The conditions around it."""
    how: str
    """`plain`; `lazy`, under TYPE_CHECKING; or `guarded`, by `try` or by a test of a version."""


class Outline(NamedTuple):
    """What matters of one module."""

    imports: list[Import]
    names: list[str]
    requirements: list[str]
    """Strings such as `tokenizers>=0.14,<0.19`, with which a package may test versions."""


class Ask(NamedTuple):
    """Something that an importer needs of another package: a module, a name in it, or a version."""

    module: str
    name: str = ""
    requirement: str = ""


def outline(source: str) -> Outline:
    """Empty for a file that does not parse."""
    found = Outline([], [], [])
    for text in (_FUNCTION.sub(r"\1def \2(): pass\n", source), source):  # bodies are most of the text, and do not run
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(text)
        except (SyntaxError, ValueError):
            continue
        _take(tree.body, "", "plain", found)
        if "__getattr__" in found.names or "sys.modules[" in text or "globals()" in text:
            found.names.extend(set(_QUOTED.findall(source)))
        break
    return found


def _take(body: Sequence[ast.stmt], when: str, how: str, found: Outline) -> None:
    for node in body:
        if isinstance(node, ast.Import):
            found.imports.extend(Import(each.name, "", when, how) for each in node.names)
            found.names.extend(each.asname or each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            found.imports.extend(Import(module, each.name, when, how) for each in node.names)
            found.names.extend(each.asname or each.name for each in node.names)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.names.append(node.name)
        elif isinstance(node, ast.If):
            test = ast.unparse(node.test)
            inner = "guarded" if how == "plain" and _ON_VERSION.search(test) else how
            if "TYPE_CHECKING" in test:
                _take(node.body, when, "lazy", found)
                _take(node.orelse, when, how, found)
            else:
                _take([*node.body, *node.orelse], f"{when} {test}", inner, found)
        elif isinstance(node, ast.Try):
            passed_on = all(isinstance(each.body[-1], ast.Raise) for each in node.handlers)
            guarded = "guarded" if how == "plain" else how
            _take(node.body, when, how if passed_on else guarded, found)
            _take([line for each in node.handlers for line in each.body] + node.orelse, when, guarded, found)
        elif isinstance(node, ast.With):
            _take(node.body, when, "guarded" if how == "plain" else how, found)
        else:
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    found.names.append(part.id)
                elif isinstance(part, ast.Constant) and _REQUIREMENT.fullmatch(str(part.value)):
                    found.requirements.append(str(part.value))


class Source:
    """The modules of one release."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self.kept = release.shelf.folder("outlines")
        self._outlines: dict[str, Outline] = {}

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        return self.release.open()

    @cached_property
    def files(self) -> dict[str, zipfile.ZipInfo | None]:
        """By module. None for a compiled one, and for a folder with no `__init__.py`."""
        found: dict[str, zipfile.ZipInfo | None] = {}
        for member in self.archive.infolist():
            if member.filename.endswith((".py", ".so")):
                parts = member.filename.partition(".")[0].removesuffix("/__init__").split("/")
                for end in range(1, len(parts) + 1):
                    found.setdefault(".".join(parts[:end]), None)
                if member.filename.endswith(".py"):
                    found[".".join(parts)] = member
        return found

    @cached_property
    def definitions(self) -> dict[str, list[str]]:
        """The modules that define each name, for lazy packages that list no names."""
        found: dict[str, list[str]] = {}
        for module, member in self.files.items():
            if member and "dummy" not in module:
                kept = self.kept / f"{content_key(member)}.names"
                if not kept.exists():
                    write_whole(kept, b" ".join(_DEFINED.findall(self.archive.read(member))))
                for name in kept.read_text().split():
                    found.setdefault(name, []).append(module)
        return found

    def outline(self, module: str) -> Outline:
        """With absolute names of modules."""
        member = self.files.get(module)
        if not member:
            return Outline([], [], [])
        if module not in self._outlines:
            kept = self.kept / content_key(member)
            if not kept.exists():
                write_whole(kept, json.dumps(outline(self.archive.read(member).decode("utf-8", "replace"))).encode())
            imports, names, requirements = json.loads(kept.read_bytes())
            inside = f"{module}.__init__" if member.filename.endswith("/__init__.py") else module
            imports = [Import(_absolute(target, inside), *rest) for target, *rest in imports]
            self._outlines[module] = Outline(imports, names, requirements)
        return self._outlines[module]

    def has(self, module: str, name: str, depth: int = 0) -> bool:
        """True also where reading cannot tell."""
        if module not in self.files:
            parent, _, last = module.rpartition(".")
            return bool(parent) and self.has(parent, last, depth)  # it may be put into `sys.modules`
        if not name or f"{module}.{name}" in self.files or name.startswith("__") or depth > 8:
            return True
        found = self.outline(module)
        if name in found.names or not self.files[module]:
            return True
        stars = [each for each in found.imports if each.name == "*"]
        if any(each.how == "lazy" for each in stars):
            return bool(self._defining(module, name))
        return any(each.module not in self.files or self.has(each.module, name, depth + 1) for each in stars)

    def _defining(self, package: str, name: str) -> list[str]:
        return [module for module in self.definitions.get(name, ()) if module.startswith(f"{package}.")]

    def asks(self, statement: str) -> dict[Ask, str]:
        """What the statement needs from outside, in the order of running, with the conditions on the way to it."""
        found: dict[Ask, str] = {}
        entered: dict[str, str] = {}

        def follow(module: str, name: str, when: str) -> None:
            parts = module.split(".")
            if parts[0] not in self.files:
                for ask in (Ask(module), Ask(module, name.strip("*"))):
                    if parts[0] not in sys.stdlib_module_names and (ask not in found or not when):
                        found[ask] = when
                return
            for each in [".".join(parts[:end]) for end in range(1, len(parts) + 1)] + [f"{module}.{name}"]:
                if each in self.files and (each not in entered or (entered[each] and not when)):
                    entered[each] = when
                    enter(each, when)
            for target in self._lazy_homes(module, name):
                follow(target, name, when)

        def enter(module: str, when: str) -> None:
            for text in self.outline(module).requirements:
                found.setdefault(Ask("", requirement=text), when)
            for each in self.outline(module).imports:
                if each.how == "plain":
                    follow(each.module, each.name, when + each.when)

        words = statement.split()
        follow(words[1], words[3] if words[0] == "from" else "", "")
        return found

    def _lazy_homes(self, module: str, name: str) -> Iterator[str]:
        imports = self.outline(module).imports
        if not name or any(each.name == name and each.how == "plain" for each in imports):
            return
        lazy = [each for each in imports if each.how == "lazy" and each.module.startswith(f"{module}.")]
        named = [each.module for each in lazy if each.name == name]
        if named or name in self.outline(module).names:
            yield from named[:1]
        elif any(each.name == "*" and "dummy" not in each.module for each in lazy):
            yield from self._defining(module, name)[:1]


def _absolute(target: str, inside: str) -> str:
    dots = len(target) - len(target.lstrip("."))
    return ".".join(filter(None, [*inside.split(".")[:-dots], target[dots:]])) if dots else target


@cache
def required(ask: Ask) -> Requirement | None:
    try:
        wanted = Requirement(ask.requirement)
    except InvalidRequirement:
        return None
    wanted.name = canonicalize_name(wanted.name)
    return wanted


def is_of(ask: Ask, provider: Package) -> bool:
    if wanted := required(ask):
        return wanted.name == provider.name
    return any(f"{ask.module}.{ask.name}.".startswith(f"{module}.") for module in provider.modules)


class Readings:
    """What was read of each release, kept from run to run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._asks: dict[Release, dict[str, dict[Ask, str]]] = {}

    def asks(self, release: Release, statements: Sequence[str]) -> dict[str, dict[Ask, str]]:
        """For each statement."""
        if release in self._asks:
            return self._asks[release]
        kept = self.folder / f"asks-{release}.json"
        known = json.loads(kept.read_bytes()) if kept.exists() else {}
        if not set(statements) <= known.keys():
            source = Source(release)
            known = {statement: list(source.asks(statement).items()) for statement in statements}
            write_whole(kept, json.dumps(known).encode())
        self._asks[release] = {each: {Ask(*ask): when for ask, when in known[each]} for each in statements}
        return self._asks[release]

    def lacks(self, release: Release, asks: Sequence[Ask]) -> set[Ask]:
        """Those of `asks` that the release does not meet."""
        kept = self.folder / f"has-{release}.json"
        known = json.loads(kept.read_bytes()) if kept.exists() else {}
        names = {ask: f"{ask.module}:{ask.name}" for ask in asks if ask.module}
        if new := [ask for ask, key in names.items() if key not in known]:
            source = Source(release)
            known |= {names[ask]: source.has(ask.module, ask.name) for ask in new}
            write_whole(kept, json.dumps(known).encode())
        refused = {ask for ask in asks if (wanted := required(ask)) and release.version not in wanted.specifier}
        return refused | {ask for ask, key in names.items() if not known[key]}
