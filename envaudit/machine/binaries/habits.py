"""Which of its compiled modules a package needs, for the packages whose own code decides that.

Any other package is taken to need all of its modules that link to torch. Patterns match a module's path from the
package's top folder on, up to the first dot of its name.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envaudit.files import FileSystem
from envaudit.machine.paths import basename, parent, text_of
from envaudit.model.snapshot import Environment
from envaudit.model.versions import series


class Habit(NamedTuple):
    """How a package treats its modules. Those that match neither pattern are optional, and are not judged."""

    main: str = ".*"
    extras: str = ""
    """Modules whose failure costs one feature."""
    survives: bool = False
    """Whether it can be imported, with a warning, when a main module fails."""
    optional: bool = False
    """Whether most of its users never miss its modules."""
    known: bool = True


UNKNOWN = Habit(known=False)
INTEGRATION = Habit(survives=True, optional=True, known=False)
"""It does not require torch, and has compiled modules that do without it, as Open3D has."""
_CODEC_IMAGES = r"torchcodec/libtorchcodec_image"
_CODEC_FFMPEG = r"torchcodec/libtorchcodec(_core|_decoder|_custom_ops)?[0-9]+"
_HABITS = {
    "torchvision": Habit(r"torchvision/_C(_stable)?", r"torchvision/image(_stable)?"),
    "torchaudio": Habit(r"torchaudio/(lib/)?(lib|_)torchaudio"),
    "torchtext": Habit(r"torchtext/(lib/lib|_)torchtext"),
    "torchcodec": Habit(rf"{_CODEC_IMAGES}|{_CODEC_FFMPEG}"),
    "xformers": Habit(r"xformers/_C", survives=True),
    "vllm": Habit(r"vllm/_C(_stable_libtorch)?"),
    "torchao": Habit(r"torchao/_C.*", survives=True, optional=True),
    "bitsandbytes": Habit(survives=True),
}
_PYG = ("torch-scatter", "torch-sparse", "torch-cluster", "torch-spline-conv")


def habit_of(fs: FileSystem, package: str, files: list[str], environment: Environment) -> Habit:
    if package == "torchcodec" and any(_ffmpeg_is_optional(fs, path) for path in files):
        return Habit(_CODEC_IMAGES, _CODEC_FFMPEG)
    if package == "torch-c-dlpack-ext":  # It has a library for each torch that needs one.
        major, minor = series(environment.torch.version) or (0, 0)
        return Habit(rf".*_torch{major}{minor}-[a-z]+", survives=True, optional=True)
    if package in _PYG and any(re.search(r"_cuda\.[^/]*$", path) for path in files):
        return Habit(r".*_cuda")
    return _HABITS.get(package, UNKNOWN)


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
