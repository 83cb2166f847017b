"""torch_releases.csv, and the rows of torch_builds.csv for PyPI's builds, from torch's own wheels."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence

from envaudit.files import FileSystem
from envaudit.knowledge.libraries import required_libraries
from envaudit.machine.binaries.torch_build import read_architectures
from envaudit.model.versions import dotted, series
from tools.refresh_matrices.companions import Row
from tools.refresh_matrices.index import IndexFault, Wheel

_WITH_TARGETS = r"torch/lib/lib(torch_python|torch_cuda|torch_cuda_cu)\.so"
_FIRST_ON_NEWER_GLIBC = (2, 7)
_GCC_GUARD = "c10/util/C++17.h"
_GUARDED_HEADERS = (_GCC_GUARD, "ATen/ATen.h")
_INDUCTOR_PREFIXES = ("torch/_inductor/codegen/cpp_prefix.h", "torch/include/torch/csrc/inductor/cpp_prefix.h")
_GCC_WITH_FLAG = {"11": 4, "14": 5, "17": 5, "20": 10, "23": 11}
"""The first gcc that takes `-std=c++NN`."""
_GCC_WITH_STANDARD = {"201402": 5, "201703": 7, "202002": 11, "202302": 14}
"""The first whose `__cplusplus` reaches that value: gcc 10 takes `-std=c++20`, and says 201709."""


def _pinned(wheel: Wheel, *names: str) -> str:
    wanted = wheel.requirement(*names)
    found = re.search(r"[=~]=([0-9.]+)", str(wanted.specifier)) if wanted else None
    return found[1] if found else ""


def _library(wheel: Wheel, name: str) -> str:
    return _pinned(wheel, *(f"nvidia-{name}-cu{major}" for major in range(11, 20)))


def cuda_of(wheel: Wheel) -> str:
    """Empty for a CPU build."""
    stated = re.search(r"^cuda\b[^=]*= '([0-9.]+)'", wheel.text("torch/version.py"), re.MULTILINE)
    return dotted(series(stated[1]) or ()) if stated else ""


def _gcc_for_flag(source: str) -> int:
    """Of several standards in one file, the later is for another compiler, such as SYCL's. 0 where it names none."""
    standards = re.findall(r'(?:std=|std_num: str = ")c\+\+([0-9]{2})', source)
    return _gcc_in(_GCC_WITH_FLAG, min(standards)) if standards else 0


def _gcc_in(table: dict[str, int], standard: str) -> int:
    if standard not in table:
        raise IndexFault(f"torch asks for C++ {standard}: add the first gcc that has it to {__name__}")
    return table[standard]


def least_gccs(wheel: Wheel) -> tuple[str, str]:
    """For extensions, and for inductor's C++ kernels, which include few of the headers."""
    headers = "".join(wheel.text(f"torch/include/{name}") for name in _GUARDED_HEADERS)
    stated = max(map(int, re.findall(r"__GNUC__ < ([0-9]+)", headers)), default=0)
    tested = [_gcc_in(_GCC_WITH_STANDARD, value) for value in re.findall(r"__cplusplus < ([0-9]{6})", headers)]
    extensions = max(stated, *tested, _gcc_for_flag(wheel.text("torch/utils/cpp_extension.py")))
    inductor = _gcc_for_flag(wheel.text("torch/_inductor/cpp_builder.py") or wheel.text("torch/_inductor/codecache.py"))
    if 0 < inductor < stated and _includes(wheel, _INDUCTOR_PREFIXES, _GCC_GUARD):
        inductor = stated
    return str(extensions or ""), str(inductor or "")


def _includes(wheel: Wheel, files: Sequence[str], header: str) -> bool:
    """Directly or through others of torch's. The headers for each kind of vector unit are many, and are left out."""
    reached = list(files)
    for file in reached:
        names = re.findall(r"^#include <((?:c10|ATen(?!/cpu/vec)|torch)/\S+)>", wheel.text(file), re.MULTILINE)
        if header in names:
            return True
        reached += [path for name in names if (path := f"torch/include/{name}") not in reached]
    return False


def release_row(wheel: Wheel, siblings: list[Wheel], shipped: Row | None) -> Row:
    """Whether a build takes NumPy 2 is not in its metadata: that cell is kept, and every new release does."""
    tags = [tag for each in siblings if each.is_for("x86_64") for tag in each.tags]
    pythons = sorted((int(tag.interpreter[2]), int(tag.interpreter[3:])) for tag in tags)
    glibc = next((found for tag in wheel.tags if (found := re.match(r"manylinux_(\d+)_(\d+)", tag.platform))), None)
    gcc, compile_gcc = least_gccs(wheel)
    return {
        "torch": dotted(wheel.version.release),
        "python_min": dotted(pythons[0]),
        "python_max": dotted(pythons[-1]),
        "glibc": f"{glibc[1]}.{glibc[2]}" if glibc and wheel.version.release >= _FIRST_ON_NEWER_GLIBC else "",
        "triton": _pinned(wheel, "triton"),
        "nccl": _library(wheel, "nccl"),
        "libraries": " ".join(required_libraries(map(str, wheel.requirements()))),
        "gcc": gcc,
        "compile_gcc": compile_gcc,
        "numpy2": shipped["numpy2"] if shipped else "yes",
        "source": shipped["source"] if shipped else f"PyPI torch {wheel.version}",
    }


def build_row(wheel: Wheel, machine: str, shipped: Row | None, read_kernels: bool) -> Row:
    """Reading the kernels downloads most of the wheel, so it is done for a new build, or on request."""
    source = f"PyPI torch {wheel.version}"
    return {
        "torch": dotted(wheel.version.release),
        "os": "linux",
        "machine": machine,
        "cuda": cuda_of(wheel),
        "index": "pypi",
        "architectures": architectures(wheel) if read_kernels or not shipped else shipped["architectures"],
        "cudnn": _library(wheel, "cudnn") or (shipped["cudnn"] if shipped else ""),
        "confidence": "read" if read_kernels or not shipped else shipped["confidence"],
        "source": shipped["source"] if shipped else source,
    }


def architectures(wheel: Wheel) -> str:
    """With the reader that `check` uses."""
    with tempfile.TemporaryDirectory(prefix="envaudit-") as folder:
        for member in wheel.archive.namelist():
            if re.fullmatch(_WITH_TARGETS, member):
                wheel.archive.extract(member, folder)
        found = read_architectures(FileSystem(folder), "/torch")
    if not found:
        raise IndexFault(f"no architectures can be read from {wheel.filename}")
    return " ".join(found[0])
