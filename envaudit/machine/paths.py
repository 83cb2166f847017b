"""Paths and small files of an audited system. Paths use `/`, on Windows too."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping

from envaudit.files import FileSystem

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SCRIPT_BYTES = 4096
_MAX_WRAPPERS = 8


def absolute(path: str, cwd: str | None = None) -> str:
    """Normalised, with no link followed."""
    if re.match(r"[A-Za-z]:[\\/]", path):
        return posixpath.normpath(path.replace("\\", "/"))
    if os.name == "nt":
        path = path.replace("\\", "/")
    return posixpath.normpath(posixpath.join(absolute(cwd) if cwd else "/", path))


def parent(path: str, levels: int = 1) -> str:
    """The folder above. The root is the empty string, so that `f"{parent(path)}/name"` is always a path."""
    for _ in range(levels):
        path = path.rpartition("/")[0]
    return path


def basename(path: str) -> str:
    return path.rpartition("/")[2]


def resolved(fs: FileSystem, path: str) -> str:
    """With links followed; as it is where they lead nowhere."""
    try:
        return absolute(fs.realpath(path))
    except (OSError, ValueError):
        return path


def text_of(fs: FileSystem, path: str, limit: int = 1 << 20) -> str:
    """The start of a file that need not be there; empty where it cannot be read."""
    try:
        return fs.read_text(path, limit)
    except (OSError, ValueError):
        return ""


def names_in(fs: FileSystem, folder: str) -> list[str]:
    """What a folder that need not be there holds; nothing where it cannot be read."""
    try:
        return fs.listdir(folder or "/")
    except OSError:
        return []


def refusal(fs: FileSystem, folder: str) -> str | None:
    """Why a folder that is there cannot be listed. Such a folder is not known to be empty."""
    try:
        fs.listdir(folder)
    except OSError as error:
        return why(error, folder)
    return None


def settings_in(text: str) -> dict[str, str]:
    """The `key = value` lines of a file such as pyvenv.cfg or os-release, with keys in lower case."""
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip().lower(): value.strip().strip('"') for key, equals, value in pairs if equals}


def why(error: OSError, path: str) -> str:
    """The reason that goes with an unknown fact."""
    return f"{path} cannot be read: {error.strerror or error}"


class Shell:
    """What a process on the audited system would start with: its files, variables and working folder."""

    def __init__(self, fs: FileSystem, variables: Mapping[str, str], cwd: str | None) -> None:
        self.fs = fs
        self.variables = variables
        self.cwd = absolute(cwd) if cwd else None
        self.windows = fs.live and os.name == "nt"

    def absolute(self, path: str) -> str:
        return absolute(path, self.cwd)

    @property
    def home(self) -> str:
        home = self.variables.get("USERPROFILE" if self.windows else "HOME")
        return self.absolute(home or (os.path.expanduser("~") if self.fs.live else "/root")).rstrip("/")

    def folders(self, variable: str, default: str = "") -> list[str]:
        """The items of a variable such as PATH. An empty one is the working folder."""
        value = self.variables.get(variable, default)
        return [self.absolute(item) for item in value.split(";" if self.windows else ":")] if value else []

    def programs(self, name: str) -> Iterator[str]:
        """Each file that this command could mean, in PATH's order."""
        name += ".exe" if self.windows and not name.lower().endswith(".exe") else ""
        if "/" in name or "\\" in name:
            paths = [self.absolute(name)]
        else:
            paths = [f"{folder.rstrip('/')}/{name}" for folder in self.folders("PATH", DEFAULT_PATH)]
        return (path for path in dict.fromkeys(paths) if self._is_program(path))

    def which(self, name: str) -> str | None:
        return next(self.programs(name), None)

    def _is_program(self, path: str) -> bool:
        # Unpacking an image can lose the mode, so only a live system's is believed.
        return self.fs.is_executable(path) if self.fs.live else self.fs.is_file(path)

    def unwrapped(self, program: str) -> str:
        """The program behind scripts that end in `exec /some/program "$@"`."""
        for _ in range(_MAX_WRAPPERS):
            script = text_of(self.fs, program, _SCRIPT_BYTES)
            target = script.startswith("#!") and re.search(r'(?m)^\s*(?:exec\s+)?"?(/[^\s"$]+)"?\s.*\$[@*]', script)
            if not target or not self.fs.is_file(target[1]):
                break
            program = absolute(target[1])
        return program
