"""`sys.path` as the interpreter and its `site` module would build it, less the script's own folder."""

import re
from typing import NamedTuple

from envaudit.files import FileSystem
from envaudit.machine.paths import Shell, absolute, basename, names_in, parent, text_of
from envaudit.machine.software.interpreter import Interpreter, read_version

_PATH_CALL = r"""(addsitedir|path\.append|path\.insert)\((?:\s*0\s*,)?\s*r?(['"])([^'"]+)\2\s*\)"""


class SearchPath(NamedTuple):
    """Where imports are looked for."""

    folders: tuple[str, ...]
    finders: tuple[str, ...] = ()
    """The modules that editable installs hook into the import system."""
    sites: tuple[str, ...] = ()
    """The folders that installers write to, there or not. Their .pth files are read."""
    named: tuple[str, ...] = ()
    """The folders that PYTHONPATH and .pth files add, there or not."""
    user_site: str | None = None


def read_search_path(shell: Shell, python: Interpreter) -> SearchPath:
    site = _Site(shell.fs)
    for folder in (*shell.folders("PYTHONPATH"), *_standard_folders(python)):
        site.add(folder)
    for folder in _site_folders(shell, python):
        site.add_site(folder)
    named = tuple(folder for folder in site.tried if folder not in site.sites)
    return SearchPath(tuple(site.folders), tuple(site.finders), tuple(site.sites), named, _user_site(shell, python))


def _standard_folders(python: Interpreter) -> list[str]:
    if python.stdlib is None:
        return []
    if python.library:
        return [python.stdlib, f"{python.stdlib}/lib-dynload"]
    return [f"{python.base}/DLLs", python.stdlib]


def _site_folders(shell: Shell, python: Interpreter) -> list[str]:
    site_module = text_of(shell.fs, f"{python.stdlib}/site.py") if python.stdlib else ""
    folders = _under(python, python.prefix, site_module) if python.venv is not None else []
    if python.sees_base:
        folders += [] if shell.variables.get("PYTHONNOUSERSITE") else [_user_site(shell, python)]
        if python.base == "/usr" and "RPM_BUILD_ROOT" in site_module:  # Fedora and Red Hat send pip to /usr/local
            folders += _under(python, "/usr/local", site_module)
        folders += [] if python.base is None else _under(python, python.base, site_module)
    return folders


def _under(python: Interpreter, prefix: str, site_module: str) -> list[str]:
    """`site.getsitepackages` for one prefix."""
    if not python.library:
        return [prefix, f"{prefix}/Lib/site-packages"]
    libs = dict.fromkeys([basename(parent(python.stdlib)) if python.stdlib else "lib", "lib"])
    usual = [f"{prefix}/{lib}/{python.library}/site-packages" for lib in libs]
    if "local/lib" not in site_module or "dist-packages" not in site_module:
        return usual
    debian = [f"local/lib/{python.library}", "lib/python3", f"lib/{python.library}"]
    return [*(usual if python.venv is not None else []), *(f"{prefix}/{each}/dist-packages" for each in debian)]


def _user_site(shell: Shell, python: Interpreter) -> str:
    stated = shell.variables.get("PYTHONUSERBASE")
    base = shell.absolute(stated) if stated else None
    if not python.library:
        version, _ = read_version(shell.fs, python) or ("", "")
        base = base or shell.absolute(shell.variables.get("APPDATA") or shell.home) + "/Python"
        return f"{base}/Python{''.join(version.split('.')[:2])}/site-packages"
    if ".framework/" in (python.base or ""):
        base = base or f"{shell.home}/Library/Python/{python.library.removeprefix('python')}"
        return f"{base}/lib/python/site-packages"
    return f"{base or shell.home + '/.local'}/lib/{python.library}/site-packages"


class _Site:
    """The path as it grows. Lines of code in .pth files are recognised by their look, never run."""

    def __init__(self, fs: FileSystem) -> None:
        self.fs = fs
        self.folders: dict[str, None] = {}
        self.finders: list[str] = []
        self.sites: list[str] = []
        self.tried: list[str] = []

    def add(self, folder: str, first: bool = False) -> None:
        self.tried.append(folder)
        if self.fs.is_dir(folder):
            self.folders = {folder: None, **self.folders} if first else self.folders
            self.folders.setdefault(folder)

    def add_site(self, folder: str) -> None:
        if folder in self.sites:
            return
        self.sites.append(folder)
        self.add(folder)
        for name in names_in(self.fs, folder):
            if name.endswith(".pth") and not name.startswith("."):
                for line in text_of(self.fs, f"{folder}/{name}").removeprefix("\ufeff").splitlines():
                    if line.startswith(("import ", "import\t")):
                        self._read_code(folder, line)
                    elif line.strip() and not line.startswith("#"):
                        self.add(absolute(line.rstrip(), folder))

    def _read_code(self, folder: str, line: str) -> None:
        if hook := re.match(r"import\s+(\w*editable\w*)", line):
            self.finders.append(f"{folder}/{hook[1]}.py")
        for call, _, path in re.findall(_PATH_CALL, line) if "path." in line or "addsitedir" in line else ():
            if call == "addsitedir":
                self.add_site(absolute(path, folder))
            else:
                self.add(absolute(path, folder), first=call == "path.insert")
