"""Python's import system: finding and loading modules, and looking up their names."""

import ast
import re
import sys
from abc import ABC
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from envaudit.files import LiveFileSystem
from envaudit.job.imports import effects
from envaudit.job.imports.install import Install, read_source
from envaudit.job.imports.operations import text_of
from envaudit.job.imports.outline import Outline
from envaudit.job.imports.state import MAX_DEPTH
from envaudit.job.imports.statements import Statements
from envaudit.job.imports.values import (
    MAYBE,
    MISSING,
    UNKNOWN,
    Frame,
    Imported,
    Lack,
    Module,
    Names,
    Raised,
    Unsure,
    Value,
    VersionText,
    lineage_of,
)
from envaudit.job.parsing import UnreadableCode
from envaudit.knowledge.data import read_lines
from envaudit.knowledge.import_names import packages_used_by
from envaudit.knowledge.packages import comes_with_torch
from envaudit.machine.software.imports import Found, PathFinder
from envaudit.model.versions import normalise

PYTHON = "python"
"""In place of a distribution, for the standard library."""
_NO_SUCH_NAME = "no_module_has_this_name"


class Importing(Statements, ABC):
    models: Names
    """What stands for names of the standard library and of `packaging`, by dotted name."""

    def __init__(self, install: Install) -> None:
        super().__init__(install)
        self.loaded: dict[str, Module] = {}
        """Each module as it was loaded, whatever has since replaced it in `sys.modules`."""
        self.hooks: list[tuple[Module, str]] = []
        """The modules that may make others importable, and their sources."""
        self.own_sources: list[str] = []
        self.unread: dict[str, str] = {}
        self.own_finder = PathFinder(LiveFileSystem())
        self.own_folders: list[str] = []
        self._self_contained = frozenset(read_lines("self_contained.txt"))
        self._skimming = False
        self._skims: dict[str | None, bool] = {PYTHON: True}

    def import_module(self, name: str) -> Value:
        if name in self.modules:
            return self.modules[name]
        if name in self.models:
            return self.models[name]
        above, _, last = name.rpartition(".")
        if above:
            if type(self.import_module(above)) is not Module and above not in self.loaded:
                return self.doubt(about_imports=True)
            if name in self.modules:
                return self.modules[name]
        module = self.find_module(name)
        if module is UNKNOWN:
            return self.doubt(about_imports=True)
        if module is None:
            parent = self.loaded.get(above)
            not_package = (
                f"; {above!r} is not a package" if parent and parent.found and not parent.found.folders else ""
            )
            raise self.error(ModuleNotFoundError, f"No module named {name!r}{not_package}", Lack(name, None, parent))
        self.modules[name] = self.loaded[name] = module
        try:
            self._load(module)
        except Raised:
            self.modules.pop(name, None)
            raise
        if type(parent := self.modules.get(above)) is Module:
            parent.names[last] = self.modules[name]
        return self.modules[name]

    def find_module(self, name: str) -> Value:
        """A module that is not yet loaded, None, or `UNKNOWN`. Its package must have been imported."""
        above, _, last = name.rpartition(".")
        if not last.isidentifier():
            return UNKNOWN
        if above:
            return self._find_submodule(name, self.loaded.get(above))
        found = self.install.find(name)
        if found and self.install.is_standard(found):
            if name == "distutils" and "setuptools" in self.install.env.packages:  # which puts its own in place
                return UNKNOWN
            return Module(name, found, PYTHON)
        if not found and self.install.may_be_built_in(name):
            return Module(name, None, PYTHON)
        own = self.own_finder.find(self.own_folders, name)
        if own and not (
            found and own.is_namespace
        ):  # whether it hides an installed one turns on how the job is started
            return UNKNOWN if found and not self.frames[-1].module.own else Module(name, own, own=True)
        if found and not (found.is_namespace and any(hook.own for hook, _ in self.hooks)):
            return Module(name, found, self.install.owner(found))
        return UNKNOWN if self._is_hooked(name) or not self.install.is_complete else None

    def _find_submodule(self, name: str, parent: Module | None) -> Value:
        if parent is None or parent.found is None:
            return UNKNOWN
        if found := self._file_of(parent, name.rpartition(".")[2]):
            package = self.install.owner(found) if parent.found.is_namespace and not parent.own else parent.package
            return Module(name, found, package, parent.own)
        top = self.loaded.get(name.partition(".")[0], parent)
        self._skim(parent)
        self._skim(top)
        now = self.modules.get(parent.name)
        replaced = "sys.modules[__name__] =" in (parent.source or "") and not (type(now) is Module and now.lazy)
        extends_path = replaced or "__path__" in (parent.source or "")
        compiled = not parent.found.source and not parent.found.is_namespace
        if extends_path or compiled or parent.package == PYTHON or self._is_hooked(name):
            return UNKNOWN
        return None if parent.found.is_namespace or parent.outline else UNKNOWN

    def _file_of(self, package: Module, name: str) -> Found | None:
        finder = self.own_finder if package.own else self.install.finder
        return finder.find(package.found.folders, name) if package.found else None

    def _is_hooked(self, name: str, may_be_attribute: bool = False) -> bool:
        """May code that was not followed have made this module importable?

        A package's hook may serve any module below it. After `from ... import`, only the nearest package's counts.
        """
        top, (above, _, last) = name.partition(".")[0], name.rpartition(".")
        if _quotes(self.install.startup_code, top) and (above == top or not may_be_attribute):
            return True
        for hook, source in self.hooks:
            if _quotes(source, name):
                return True
            if above:
                is_above = (
                    hook is self.modules.get(above) if may_be_attribute else f"{name}.".startswith(f"{hook.name}.")
                )
                spells_aliases = hook.skimmed and "meta_path" not in source and f'modules["{hook.name}"]' not in source
                if (is_above and not spells_aliases) or (hook.name.partition(".")[0] == top and _quotes(source, last)):
                    return True
            elif "sys.path" in source and (hook.own or self.install.vendors(hook.package or "", top)):
                return True
        return False

    def _load(self, module: Module) -> None:
        found = module.found
        package = module.name if found and found.folders else module.name.rpartition(".")[0]
        module.names.update(__name__=module.name, __package__=package, __spec__=UNKNOWN, __doc__=UNKNOWN)
        module.names.update(__file__=found.source if found and found.source else UNKNOWN)
        if found and found.folders:
            module.names["__path__"] = UNKNOWN
        if found and found.is_namespace:
            return
        if not found or not found.source:
            self.escape(module)
            if module.package != PYTHON:
                self.doubt(about_imports=True)
        elif self._is_skimmed(module.package) and not self._is_bridge(module):
            module.skimmed = True
            if module.package != PYTHON:
                self.doubt(about_imports=True)
        elif len(self.frames) >= MAX_DEPTH:
            self._give_up(module, f"imports are nested more than {MAX_DEPTH} deep")
        else:
            self.run_module(module, self.read(module))

    def _is_skimmed(self, package: str | None) -> bool:
        """A self-contained distribution agrees with itself, and with others so long as its requirements are met."""
        if package not in self._skims:
            listed = package is not None and package in self._self_contained
            unmet = self.install.unmet(package) if package and listed else []
            self._skims[package] = listed and all(comes_with_torch(normalise(each.name)) for each in unmet)
        return self._skims[package]

    def _is_bridge(self, module: Module) -> bool:
        """Is it a part that serves an optional package, as `torch.utils.tensorboard` is?"""
        parent = self.loaded.get(module.name.rpartition(".")[0])
        if parent is None or module.package == PYTHON or self._skimming:
            return False
        if parent.outline and not parent.skimmed:
            return True
        with suppress(UnreadableCode), self._outside_call():
            names = set(re.findall(r"\n(?:import|from) (\w+)", "\n" + self._source(module))) - sys.stdlib_module_names
            required = {
                normalise(each.name) for each in self.install.requirements(module.package or "") if not each.marker
            }
            names -= {module.name.partition(".")[0], "numpy"}
            return any(required.isdisjoint(packages_used_by(name)) for name in names)
        return False

    def _source(self, module: Module) -> str:
        """Raises `UnreadableCode`."""
        if module.source is None:
            fs = self.own_finder.fs if module.own else self.install.fs
            module.source = read_source(fs, (module.found and module.found.source) or "")
            self.spend(len(module.source) // 256)
        return module.source

    def read(self, module: Module) -> list[ast.stmt]:
        try:
            source = self._source(module)
            outline = Outline(source)
            statements = outline.statements()
        except UnreadableCode as error:
            self._give_up(module, str(error))
            return []
        module.outline, module.source = outline, outline.source
        module.changing = frozenset(effects.global_names(source))
        module.names.update(dict.fromkeys(module.changing - module.names.keys(), MAYBE))
        functions = outline.function_text() if outline.left_out else source
        if effects.binds_any_global(functions) or effects.sets_any_attribute(functions, module.name):
            self.escape(module)
        if module.package != PYTHON and effects.changes_imports(source):
            self.hooks.append((module, source))
        return statements

    def _give_up(self, module: Module, why: str) -> None:
        self.escape(module)
        self.doubt(about_imports=True)
        if not module.skimmed and not module.own and not self.guards:
            self.unread[module.name] = why

    def run_module(self, module: Module, statements: Sequence[ast.stmt], cell: int | None = None) -> None:
        """The calls that a module makes have succeeded if it loads, so only doubts about imports outlive it."""
        frame, doubts, import_doubts = Frame(module, module.names, cell=cell), self.doubts, self.import_doubts
        frame.function_text = module.outline.function_text() if module.outline else ""
        self.frames.append(frame)
        module.loading = True
        try:
            with self._outside_call():
                self.run(statements, frame)
        except Unsure:
            self.escape(module)
        finally:
            module.loading = False
            self.frames.pop()
        self.doubts = doubts + (self.import_doubts != import_doubts)

    @contextmanager
    def _outside_call(self) -> Iterator[None]:
        """Steps that do not count against the call under way."""
        limit, started, handling = self.call_limit, self.steps, self.handling
        self.call_limit, self.handling = None, []
        try:
            yield
        finally:
            self.call_limit, self.handling = limit and limit + self.steps - started, handling

    def _skim(self, module: Module) -> None:
        """Bind the names of a skimmed module: to what it imports, where that is unconditional."""
        if not module.skimmed or module.outline or self.has_escaped(module.names):
            return
        with self._outside_call():
            statements = self.read(module)
        for node in statements:
            did = effects.effects_of([node])
            certain = isinstance(node, (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign))
            for name in did.bound | did.deleted:
                if type(module.names.get(name)) is not Module:
                    kept = module.names.get(name, MAYBE) is not MAYBE and name not in did.deleted
                    module.names[name] = UNKNOWN if certain or kept else MAYBE
            for each in did.imports:
                self._skim_import(module, each, certain)
            replaces_itself = any(target.attr == "__class__" for target in did.attributes)
            if did.binds_any_name or replaces_itself or "__getattr__" in did.bound:
                self.escape(module)
        if any(each in (module.source or "") for each in ("sys.modules[__name__]", "global_enum", "._convert_(")):
            self.escape(module)

    def _skim_import(self, module: Module, node: ast.Import | ast.ImportFrom, certain: bool) -> None:
        source = absolute_name(node, module) if isinstance(node, ast.ImportFrom) else None
        for alias in node.names:
            if alias.name == "*":
                module.stars.append(source or "")
            elif certain and type(module.names[bound := effects.bound_by(alias)]) is not Module:
                whole = alias.name if alias.asname else bound
                module.names[bound] = Imported(source, alias.name) if source else Imported(whole)

    def module_attribute(self, module: Module, name: str, required: bool = False) -> Value:
        model = self.models.get(f"{module.name}.{name}", MISSING)
        if model is not MISSING and not module.own:
            return model
        value = self._skimmed_attribute(module, name) if module.skimmed else module.names.get(name, MISSING)
        if value is MISSING:
            value = self._computed_attribute(module, name, required)
        if value is MAYBE:
            self.doubt(about_imports=module.package != PYTHON or self.frames[-1].tries > 0)
        return value

    def _skimmed_attribute(self, module: Module, name: str) -> Value:
        if name == "__version__" and "." not in module.name and module.package != PYTHON:
            env = self.install.env
            version = env.torch.version if module.name == "torch" else env.packages.get(module.package or "")
            return VersionText(version) if version else UNKNOWN
        if name not in module.names and not module.outline and self._plainly_defines(module, name):
            module.names[name] = UNKNOWN
        if name not in module.names:
            self._skim(module)
        value = module.names.get(name, MISSING)
        if type(value) is Imported:
            module.names[name] = UNKNOWN
            module.names[name] = value = self._module_behind(value)
        stars, module.stars = module.stars, []  # stars can form a cycle
        try:
            for source in stars if value is MISSING and not name.startswith("__") else ():
                other = self._module_behind(Imported(source))
                if type(other) is not Module or not other.skimmed or self.module_attribute(other, name) is not MISSING:
                    return MAYBE
        finally:
            module.stars = stars
        return value

    def _plainly_defines(self, module: Module, name: str) -> bool:
        """Which saves parsing it."""
        with suppress(UnreadableCode), self._outside_call():
            source = self._source(module)
            return any(
                each in source for each in (f"\ndef {name}(", f"\nclass {name}(", f"\nclass {name}:", f"\n{name} = ")
            )
        return False

    def _module_behind(self, imported: Imported) -> Value:
        """Of a skimmed module's values, only the modules of its own distribution are known."""
        name = f"{imported.module}.{imported.name}" if imported.name else imported.module
        above, _, last = name.rpartition(".")
        top = self.loaded.get(name.partition(".")[0])
        if not (top and top.skimmed):
            return UNKNOWN
        if above:
            parent = self._module_behind(Imported(above))
            if type(parent) is not Module or not self._file_of(parent, last):
                return UNKNOWN
            self._skim(parent)
            own_name = parent.names.get(last)
            if imported.name and type(own_name) is Imported and own_name.module == name:
                return UNKNOWN  # `from .f import f` hides the module behind the function
        doubts = self.doubts, self.import_doubts
        self._skimming = True
        try:
            module = self.import_module(name)
        finally:
            self._skimming = False
        self.doubts, self.import_doubts = doubts
        return module

    def _computed_attribute(self, module: Module, name: str, required: bool) -> Value:
        """A name that no statement has bound."""
        is_open = self.has_escaped(module.names) or module.loading or module.own or name.startswith("__")
        is_open |= bool(module.found and module.found.is_namespace) and _quotes(self.install.startup_code, module.name)
        if module.lazy or (not module.skimmed and "__getattr__" in module.names):
            try:
                return self._ask(module, name)
            except Raised as raised:
                if AttributeError not in lineage_of(raised.error.of) or (raised.lack and raised.about_install):
                    raise
                if (is_open and not self._refuses_by_name(module, name, raised)) or self._file_of(module, name):
                    return MAYBE
                if required:
                    raise self.raised(raised.error, Lack(module.name, name, module)) from None
                return MISSING
        if is_open or self._file_of(module, name):
            return MAYBE
        if required:
            text = f"module {module.name!r} has no attribute {name!r}"
            raise self.error(AttributeError, text, Lack(module.name, name, module))
        return MISSING

    def _ask(self, module: Module, name: str) -> Value:
        """A module's `__getattr__`. If it took a guess on the way, its refusal is not sure."""
        value = module.lazy(name) if module.lazy else self.call(self.known(module.names["__getattr__"]), [name])
        return MAYBE if value is UNKNOWN and name not in module.names else value

    def _refuses_by_name(self, module: Module, name: str, raised: Raised) -> bool:
        """Has `__getattr__` words of its own for this name, as NumPy's has for those that it removed?"""
        try:
            self._ask(module, _NO_SUCH_NAME)
        except Raised as usual:
            return text_of(self, usual.error).replace(_NO_SUCH_NAME, name) != text_of(self, raised.error)
        return False

    def run_import(self, node: ast.Import | ast.ImportFrom, frame: Frame) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = self.imported(alias.name, None, frame)
                top = effects.bound_by(alias)
                self.bind(top, module if alias.asname else self.modules.get(top, UNKNOWN), frame)
            return
        source = absolute_name(node, frame.module)
        if source == "__future__":
            frame.module.postpones_annotations |= any(each.name == "annotations" for each in node.names)
        if not source:
            raise Unsure
        for alias in node.names:
            if alias.name == "*":
                self._import_all(self.imported(source, None, frame), frame)
            else:
                self.bind(alias.asname or alias.name, self.imported(source, alias.name, frame), frame)

    def imported(self, source: str, name: str | None, frame: Frame) -> Value:
        """`import source`, or `from source import name`."""
        module = self.import_module(source)
        if name is None:
            return module
        if type(module) is not Module:
            value = self.look_up(module, name)
            return self.doubt(about_imports=True) if value in (MAYBE, MISSING) else self.known(value)
        doubts = self.doubts, self.import_doubts
        value = self.module_attribute(module, name)
        if value is not MISSING and value is not MAYBE:
            return self.known(value)
        if f"{source}.{name}" in self.modules or (self._file_of(module, name) and module.names.get(name) is not MAYBE):
            self.doubts, self.import_doubts = doubts
            return self.import_module(f"{source}.{name}")
        if value is MAYBE or self._is_hooked(f"{source}.{name}", may_be_attribute=True) or not module.found:
            return self.doubt(about_imports=module.package != PYTHON or frame.tries > 0)
        text = f"cannot import name {name!r} from {source!r}"
        raise self.error(ImportError, text, Lack(source, name, module))

    def _import_all(self, module: Value, frame: Frame) -> None:
        if type(module) is not Module:
            self.escape(frame.module)
            return
        self._skim(module)
        listed = self.known(module.names.get("__all__", MISSING))
        if type(listed) in (list, tuple) and all(type(each) is str for each in listed):
            for name in listed:
                frame.names[name] = self.imported(module.name, name, frame)
            return
        self.spend(len(module.names) // 16)
        for name, value in list(module.names.items()):
            if listed is MISSING and not module.skimmed and not name.startswith("_"):
                frame.names[name] = value
            elif (
                (listed is not MISSING or not name.startswith("_"))
                and not name.startswith("__")
                and frame.names.get(name, MISSING) is not value
            ):
                frame.names[name] = UNKNOWN if frame.names.get(name, MAYBE) is not MAYBE else MAYBE
        has_more = (
            module.lazy
            or module.stars
            or "__getattr__" in module.names
            or (listed is not MISSING and "__path__" in module.names)
        )
        if has_more or module.loading or self.has_escaped(module.names):
            self.escape(frame.module)


def _quotes(source: str, name: str) -> bool:
    """Does it hold a text that is this name, or ends in it after a dot?"""
    return any(f"{start}{name}{quote}" in source for quote in "'\"" for start in (quote, "."))


def absolute_name(node: ast.ImportFrom, module: Module) -> str | None:
    if not node.level:
        return node.module
    package = module.names.get("__package__")
    parts = package.split(".") if type(package) is str and package else []
    if node.level > len(parts):
        return None
    return ".".join([*parts[: len(parts) - node.level + 1], *filter(None, [node.module])])
