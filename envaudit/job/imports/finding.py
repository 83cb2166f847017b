"""Which file an import would load, and when it is sure that there is none."""

from abc import ABC

from envaudit.job.imports import effects
from envaudit.job.imports.skimming import Skimming
from envaudit.job.imports.sources import PYTHON
from envaudit.job.imports.values import (
    UNKNOWN,
    Module,
    Value,
)
from envaudit.knowledge.import_names import packages_used_by
from envaudit.machine.software.imports import Found
from envaudit.model.versions import normalise


class Finder(Skimming, ABC):
    own_folders: list[str]
    """Where the job's own modules may be."""

    def find_module(self, name: str) -> Value:
        """A module that is not yet loaded, None, or `UNKNOWN`. Its package must have been imported."""
        above, _, last = name.rpartition(".")
        if not last.isidentifier():
            return UNKNOWN
        if above:
            return self._find_submodule(name, self.loaded.get(above))
        found = self.install.find(name)
        built_in = not found and self.install.may_be_built_in(name)
        own = self._own_module(name, found)
        if own is UNKNOWN or (own and built_in):
            return UNKNOWN
        if own:
            return Module(name, own, own=True)
        if built_in or (found and self.install.is_standard(found)):
            replaced = name == "distutils" and "setuptools" in self.install.env.packages
            return UNKNOWN if replaced else Module(name, found, PYTHON)
        if found and not self._is_vendored_first(name):
            return Module(name, found, self.install.owner(found))
        return UNKNOWN if found or self.is_hooked(name) or not self.install.is_complete else None

    def _own_module(self, name: str, installed: Found | None) -> Value:
        """`UNKNOWN` where there are several, since how the job is started decides which one is imported."""
        candidates = [each for folder in self.own_folders if (each := self.own_finder.find([folder], name))]
        regular = {each.path: each for each in candidates if not each.is_namespace}
        if installed and not regular:
            return UNKNOWN if candidates and installed.is_namespace else None
        if len(regular) > 1 or (installed and installed.path not in regular):
            return UNKNOWN
        return next(iter(regular.values()), None) or self.own_finder.find(self.own_folders, name)

    def _is_vendored_first(self, name: str) -> bool:
        importer = self.frames[-1].module.package
        hooks = [(hook, source) for hook, source in self.hooks if hook.package == importer and "path.insert" in source]
        return any(self.install.vendors(hook.package, name, source) for hook, source in hooks if hook.package)

    def _find_submodule(self, name: str, parent: Module | None) -> Value:
        if parent is None or parent.found is None:
            return UNKNOWN
        if found := self.file_of(parent, name.rpartition(".")[2]):
            package = self.install.owner(found) if parent.found.is_namespace and not parent.own else parent.package
            return Module(name, found, package, parent.own)
        top = self.loaded.get(name.partition(".")[0], parent)
        self.skim(parent)
        self.skim(top)
        now = self.modules.get(parent.name)
        replaced = "sys.modules[__name__] =" in (parent.source or "") and not (type(now) is Module and now.lazy)
        extends_path = replaced or effects.extends_path(parent.source or "") or (parent.own and not parent.outline)
        compiled = not parent.found.source and not parent.found.is_namespace
        if extends_path or compiled or parent.package == PYTHON or self.is_hooked(name):
            return UNKNOWN
        return None if parent.found.is_namespace or parent.outline else UNKNOWN

    def is_hooked(self, name: str, may_be_attribute: bool = False) -> bool:
        """May code that was not followed have made this module importable?

        A package's hook may serve any module below it. After `from ... import`, only the nearest package's counts.
        """
        top, (above, _, last) = name.partition(".")[0], name.rpartition(".")
        if effects.quotes(self.install.startup_code, top) and (above == top or not may_be_attribute):
            return True
        for hook, source in self.hooks:
            if effects.quotes(source, name) and (above or "sys.modules" in source or "meta_path" in source):
                return True
            if above:
                if f"{above.rpartition('.')[2]}.__path__" in source:
                    return True
                is_above = (
                    hook is self.modules.get(above) if may_be_attribute else f"{name}.".startswith(f"{hook.name}.")
                )
                spells_aliases = hook.skimmed and "meta_path" not in source and f'modules["{hook.name}"]' not in source
                if (is_above and not spells_aliases) or (
                    hook.name.partition(".")[0] == top and effects.quotes(source, last)
                ):
                    return True
            elif (hook.own and not self._is_a_distributions(name)) or (
                "sys.path" in source and self.install.vendors(hook.package or "", top, source)
            ):
                return True
        return False

    def _is_a_distributions(self, name: str) -> bool:
        """A folder that the job adds to the path is unlikely to hold what a package of the install requires."""
        importer = self.frames[-1].module.package
        required = {normalise(each.name) for each in self.install.unmet(importer)} if importer else set()
        return not required.isdisjoint(packages_used_by(name))
