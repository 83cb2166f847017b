"""The interpreter that a version manager's shim would start: pyenv, asdf and mise."""

import re
from collections.abc import Iterator

from envaudit.machine.paths import Shell, basename, names_in, parent, text_of
from envaudit.model.versions import numbers


def is_shim(program: str) -> bool:
    return basename(parent(program)) == "shims"


def behind_shim(shell: Shell, shim: str) -> str | None:
    """None where the manager would pass the command on to the system, or has no such version."""
    root = parent(shim, 2)
    if shell.fs.is_dir(f"{root}/versions"):
        installs, wanted = f"{root}/versions", _pyenv_versions(shell, root)
    else:
        installs, wanted = f"{root}/installs/python", _tool_versions(shell)
    for version in wanted:
        if version == "system":
            return None
        program = f"{installs}/{_installed_as(shell, installs, version)}/bin/{basename(shim)}"
        if shell.fs.is_file(program):
            return program
    return None


def _installed_as(shell: Shell, installs: str, version: str) -> str:
    """`3.11` means the newest 3.11 that is installed."""
    names = names_in(shell.fs, installs)
    fitting = [name for name in names if re.fullmatch(rf"{re.escape(version)}(\.[0-9]+)+", name)]
    return version if version in names else max(fitting, key=numbers, default=version)


def _upwards(shell: Shell, *names: str) -> Iterator[str]:
    """Files of these names, from the working folder up."""
    cwd = (shell.cwd or "").rstrip("/")
    return (f"{parent(cwd, levels)}/{name}" for levels in range(cwd.count("/") + 1) for name in names)


def _pyenv_versions(shell: Shell, root: str) -> list[str]:
    if stated := shell.variables.get("PYENV_VERSION"):
        return stated.split(":")
    for path in (*_upwards(shell, ".python-version"), f"{root}/version"):
        if versions := re.findall(r"(?m)^\s*([^\s#]+)", text_of(shell.fs, path)):
            return versions
    return []


def _tool_versions(shell: Shell) -> list[str]:
    if stated := shell.variables.get("ASDF_PYTHON_VERSION") or shell.variables.get("MISE_PYTHON_VERSION"):
        return stated.split()
    personal = (f"{shell.home}/.tool-versions", f"{shell.home}/.config/mise/config.toml")
    for path in (*_upwards(shell, "mise.toml", ".mise.toml", ".tool-versions"), *personal):
        if line := re.search(r"(?m)^python[ \t=]+([^#\n]+)", text_of(shell.fs, path)):
            return re.findall(r"[\w.-]+", line[1])
    return []
