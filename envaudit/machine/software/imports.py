"""What `import NAME` would find."""

import re
from typing import NamedTuple

from envaudit.files import FileSystem
from envaudit.machine.paths import absolute, parent, text_of
from envaudit.machine.software.search_path import SearchPath


class Module(NamedTuple):
    """A top-level package or module."""

    path: str
    """A package's folder, or a module's file."""
    namespace: bool = False
    """A folder with no __init__.py. It imports as an empty package where nothing else on the path has the name."""
    hooked: bool = False
    """Found through an editable install's import hook."""
    before_path: bool = False
    """That hook is asked before the search path, as scikit-build's is. Those of setuptools and hatch come after it."""

    @property
    def folder(self) -> str:
        return parent(self.path)


def module_in(fs: FileSystem, folder: str, name: str) -> Module | None:
    path = f"{folder.rstrip('/')}/{name}"
    is_folder = fs.is_dir(path)
    if is_folder and (fs.is_file(f"{path}/__init__.py") or fs.is_file(f"{path}/__init__.pyc")):
        return Module(path)
    if fs.is_file(f"{path}.py"):
        return Module(f"{path}.py")
    return Module(path, namespace=True) if is_folder else None


class Importer:
    """Python's path finder, and the finders of editable installs."""

    def __init__(self, fs: FileSystem, search_path: SearchPath) -> None:
        self.fs = fs
        self.search_path = search_path
        self._found: dict[str, list[Module]] = {}

    def find(self, name: str) -> Module | None:
        return next(iter(self.find_all(name)), None)

    def find_all(self, name: str) -> list[Module]:
        """Everything of that name. The first hides the rest."""
        if name not in self._found:
            on_path = [found for folder in self.search_path.folders if (found := module_in(self.fs, folder, name))]
            hooked = [found for finder in self.search_path.finders if (found := self._mapped(finder, name))]
            self._found[name] = [
                *(module for module in hooked if module.before_path),
                *sorted(on_path, key=lambda module: module.namespace),
                *(module for module in hooked if not module.before_path),
            ]
        return self._found[name]

    def has(self, name: str) -> bool:
        """Whether there is more of that name than an empty folder."""
        return any(not module.namespace for module in self.find_all(name))

    def _mapped(self, finder: str, name: str) -> Module | None:
        """setuptools and scikit-build write `'name': 'path'`, and hatch `map_module('name', 'path')`."""
        source = text_of(self.fs, finder)
        appended = "meta_path.append(" in source or "editables.redirector" in source
        for _, path in re.findall(rf"""['"]{name}['"]\s*[:,]\s*(['"])(.+?)\1""", source):
            folder = absolute(path.replace("\\\\", "\\"), parent(finder)).removesuffix("/__init__.py")
            if self.fs.is_file(f"{folder}/__init__.py"):
                return Module(folder, hooked=True, before_path=not appended)
        return None
