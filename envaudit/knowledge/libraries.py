"""NVIDIA's library wheels, each under the short name that cuda-toolkit's extras give it: `cudart`, `cublas`.

Also the libraries that wheels expect of the system, from `matrices/system_libraries.csv`.
"""

import re
from collections.abc import Iterable

from envaudit.knowledge.data import data_folder, read_rows
from envaudit.model.versions import requirement_name

_WHEEL_STEMS = {"cudart": "cuda-runtime", "cupti": "cuda-cupti", "nvrtc": "cuda-nvrtc"}
_LIBRARIES = {stem: library for library, stem in _WHEEL_STEMS.items()}
_UNSUFFIXED_FROM = 13
SHARED_PATHS = r"nvidia-(nccl|cudnn|cusparselt|nvshmem)-cu([0-9]+)"
"""The wheels that install the same file names for every CUDA major."""


def wheel_names(library: str, major: int) -> tuple[str, ...]:
    """What its wheel may be called. From CUDA 13 on, the toolkit's own wheels have no suffix."""
    name = f"nvidia-{_WHEEL_STEMS.get(library, library)}"
    return (f"{name}-cu{major}", name) if major >= _UNSUFFIXED_FROM else (f"{name}-cu{major}",)


def required_libraries(requirements: Iterable[str]) -> tuple[str, ...]:
    """Those that these requirements ask for, by their wheels' names or as extras of cuda-toolkit."""
    found = set()
    for requirement in requirements:
        if wheel := re.fullmatch(r"nvidia-(.+?)(-cu[0-9]+)?", requirement_name(requirement)):
            found.add(_LIBRARIES.get(wheel[1], wheel[1]))
        elif extras := re.match(r"cuda[-_]toolkit *\[([^]]*)", requirement):
            found.update(re.findall(r"[\w-]+", extras[1]))
    return tuple(sorted(found))


def system_library(name: str) -> str | None:
    """The Debian package that holds a library, which may be named without its number."""
    rows = read_rows(data_folder() / "system_libraries.csv")
    return next((row["debian_package"] for row in rows if f"{row['library']}.".startswith(f"{name}.")), None)
