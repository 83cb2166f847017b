"""Whether an interpreter would start."""

from envaudit.files import MAX_LINKS, FileSystem
from envaudit.machine.paths import absolute, names_in, parent, text_of
from envaudit.machine.software.interpreter import Interpreter


def why_unstartable(fs: FileSystem, python: Interpreter) -> str | None:
    """None where it would start, and where a root's files are withheld: its job may run as another user."""
    program = python.executable
    target = _link_target(fs, program)
    subject = program if target == program else f"{program} leads to {target}, which"
    if not fs.is_file(program):
        if program in fs.refused:
            return f"{subject} is out of this user's reach: {fs.refused[program]}" if fs.live else None
        return f"{subject} is not a program" if fs.exists(program) else f"{subject} is not there"
    if not fs.is_executable(program) and _keeps_modes(fs, parent(target)):
        return f"{subject} is not executable"
    home = (python.venv or {}).get("home")
    lost = home and python.base is None and not fs.exists(home) and home not in fs.refused
    if lost and text_of(fs, program, 4).startswith(("\x7fELF", "MZ")):
        return f"{program} needs the standard library of the Python in {home}, which is not there"
    return None


def _link_target(fs: FileSystem, path: str) -> str:
    for _ in range(MAX_LINKS):
        if (target := fs.readlink(path)) is None:
            break
        path = absolute(target, parent(path))
    return path


def _keeps_modes(fs: FileSystem, folder: str) -> bool:
    """Copying a root can lose every mode, so they count only where some other program has kept its own."""
    others = ("/bin/sh", "/usr/bin/env", *(f"{folder}/{name}" for name in names_in(fs, folder)))
    return fs.live or any(map(fs.is_executable, others))
