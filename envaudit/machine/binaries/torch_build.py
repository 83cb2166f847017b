"""What torch was built for and with, as its own files hold it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from envaudit.elf.constants import returned_words
from envaudit.elf.fatbin import fat_binaries
from envaudit.elf.headers import Elf
from envaudit.elf.symbols import local_function
from envaudit.files import FileSystem
from envaudit.machine.paths import text_of
from envaudit.model.architectures import Architecture
from envaudit.model.versions import dotted

_WITH_KERNELS = ("libtorch_cuda_cu.so", "libtorch_cuda.so", "libcaffe2_gpu.so", "libtorch.so")
_SAMPLE = 16


def _open(fs: FileSystem, folder: str, *names: str) -> Elf | None:
    paths = (f"{folder}/lib/{name}" for name in names)
    return next((Elf.open(fs, path) for path in paths if fs.exists(path)), None)


def read_architectures(fs: FileSystem, folder: str) -> tuple[tuple[str, ...], str] | None:
    """The list behind `torch.cuda.get_arch_list()`, unless the kernels themselves say otherwise; and its origin."""
    bindings, kernels = _open(fs, folder, "libtorch_python.so"), _open(fs, folder, *_WITH_KERNELS)
    stated = max(_listed_targets(bindings), key=len, default=()) if bindings else ()
    found = _usual_targets(islice(fat_binaries(kernels), _SAMPLE)) if kernels else ()
    if bindings and stated and (not found or set(found) == set(stated)):
        return stated, bindings.path
    return (_usual_targets(fat_binaries(kernels)), f"the kernels in {kernels.path}") if kernels and found else None


def _listed_targets(elf: Elf) -> Iterator[tuple[str, ...]]:
    constants = elf.section(".rodata")
    if constants:
        text = elf.view(*constants)
        for found in re.finditer(rb"\0sm_[0-9]{2,3}[af]?(?: (?:sm|compute)_[0-9]{2,3}[af]?){0,64}(?=\0)", text):
            yield tuple(found[0][1:].decode().split())


def _usual_targets(binaries: Iterator[list[str]]) -> tuple[str, ...]:
    """Those that most source files were built for. A few are built for one architecture only, or for extra ones."""
    sets = [set(targets) for targets in binaries if targets]
    counts = Counter(target for targets in sets for target in targets)
    return in_order(target for target, count in counts.items() if 2 * count > len(sets))


def in_order(targets: Iterable[str]) -> tuple[str, ...]:
    """As torch lists them: kernels from the oldest GPU to the newest, then PTX."""
    known = {name: parsed for name in targets if (parsed := Architecture.parse(name))}
    return tuple(sorted(known, key=lambda name: (known[name].ptx, known[name])))


def read_cudnn(fs: FileSystem, folder: str) -> tuple[str, str] | None:
    """The cuDNN that it was compiled against, and its origin."""
    header = f"{folder}/include/caffe2/core/macros.h"
    if stated := re.search(r'"CUDNN_VERSION", "([0-9][0-9.]{2,20})"', text_of(fs, header)):
        return stated[1], header
    bindings = _open(fs, folder, "libtorch_python.so")
    address = bindings and local_function(bindings, b"_ZN12_GLOBAL__N_117getCompileVersionEv")
    if bindings and address:
        version = returned_words(bindings, address, 3)[::-1]  # libstdc++ lays a tuple out backwards.
        if version and 5 < version[0] < 100 and max(version) < 1000:
            return dotted(version), bindings.path
    return None


def read_cxx11_abi(fs: FileSystem, folder: str) -> tuple[bool, str] | None:
    """Whether its strings are those of libstdc++'s newer ABI, and the origin of that."""
    core = _open(fs, folder, "libc10.so")
    constructor = rb"_ZN3c105ErrorC[12]ENS_14SourceLocationE(?:RK)?(Ss|NSt7__cxx11)"
    found = core and re.search(constructor, core.view(*core.strings))
    return (found[1] != b"Ss", core.path) if core and found else None
