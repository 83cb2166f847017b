"""Which of its compiled modules a package needs, for the packages of which `packages.csv` says so.

Any other package is taken to need all of its modules that link to torch. Patterns match a module's path from the
package's top folder on, up to the first dot of its name.
"""

import re
from typing import NamedTuple

from envaudit.files import FileSystem
from envaudit.knowledge.packages import known_package
from envaudit.machine.paths import basename, parent, text_of
from envaudit.model.snapshot import Environment
from envaudit.model.versions import series


class NeededModules(NamedTuple):
    """How a package treats its modules. Those that match neither pattern are optional, and are not judged."""

    main: str = ".*"
    extras: str = ""
    """Modules whose failure costs one feature."""
    survives: bool = False
    """Whether it can be imported, with a warning, when a main module fails."""
    optional: bool = False
    """Whether most of its users never miss its modules."""
    known: bool = True


INTEGRATION = NeededModules(survives=True, optional=True, known=False)
"""It does not require torch, and has compiled modules that do without it, as Open3D has."""


def needed_modules(fs: FileSystem, package: str, files: list[str], environment: Environment) -> NeededModules:
    row = known_package(package)
    if package == "torchcodec" and any(_ffmpeg_is_optional(fs, path) for path in files):
        return NeededModules("torchcodec/libtorchcodec_image", extras=row.main_modules)
    if any(matches(row.cuda_modules, path) for path in files):
        return NeededModules(row.cuda_modules)
    if not row.main_modules:
        return NeededModules(known=False)
    major, minor = series(environment.torch.version) or (0, 0)
    main = row.main_modules.replace("{torch}", f"{major}{minor}")
    return NeededModules(
        main, row.extra_modules, survives=row.on_failure != "raises", optional=row.on_failure == "optional"
    )


def matches(pattern: str, path: str) -> bool:
    return bool(pattern and re.search(rf"/(?:{pattern})\.[^/]*$", path))


def in_loading_order(fs: FileSystem, paths: list[str]) -> list[str]:
    """A library is opened before the module that binds it, except in torchaudio from 2.11."""
    setups = (f"{parent(parent(path))}/_extension/__init__.py" for path in paths if "/_torchaudio." in path)
    library_last = any('_load_lib("_torchaudio")' in text_of(fs, setup) for setup in setups)
    return sorted(paths, key=lambda path: basename(path).startswith("lib") == library_last)


def _ffmpeg_is_optional(fs: FileSystem, path: str) -> bool:
    """From 0.16, torchcodec is imported without it, and only its video and audio classes fail."""
    return "libtorchcodec_image." in path and "_FFMPEG_AVAILABLE" in text_of(fs, f"{parent(path)}/_core/ops.py")


def bitsandbytes_library(fs: FileSystem, files: list[str], environment: Environment) -> str | None:
    """The one of its libraries, a file for each CUDA, that it opens beside this torch. That file may not exist."""
    cuda = series(environment.torch.cuda)
    built = {found[1]: path for path in files if (found := re.search(r"/libbitsandbytes_cuda([0-9]+)\.so$", path))}
    own = next((path for path in files if re.search(r"/libbitsandbytes_(cpu|cuda[0-9]+)\.so$", path)), None)
    if not cuda or not own:
        return None
    folder, chosen = parent(own), environment.variable("BNB_CUDA_VERSION")
    major, minor = cuda
    if not chosen and "No prebuilt binary for" in text_of(fs, f"{folder}/cextension.py"):
        # Later releases take the nearest of the same major, an older one before a newer.
        minors = [int(tag[-1]) for tag in built if tag[:-1] == str(major)]
        minor = max((each for each in minors if each <= minor), default=min(minors, default=minor))
    return f"{folder}/libbitsandbytes_cuda{chosen or f'{major}{minor}'}.so"
