"""NVIDIA's libraries: their versions, their stubs, and what they open by themselves."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from envaudit.elf.constants import constants_in
from envaudit.elf.headers import Span, UnreadableElf
from envaudit.elf.loader import Fault, Opened, Process
from envaudit.elf.search import Loaded, System
from envaudit.elf.symbols import Symbols
from envaudit.machine.paths import names_in, parent, resolved
from envaudit.model.binaries import library_stem
from envaudit.model.versions import Numbers, dotted, numbers

_MAX_STUB_BYTES = 1 << 19
_CUDA_ERROR_STUB_LIBRARY = 34


def _thousands(code: int) -> Numbers:
    return code // 1000, code // 100 % 10, code % 100


def _ten_thousands(code: int) -> Numbers:
    return code // 10000, code // 100 % 100, code % 100


def _either(code: int) -> Numbers:
    """cuDNN and NCCL each gave the minor a second digit, in 9.0 and in 2.9."""
    return _thousands(code) if code < 10000 else _ten_thousands(code)


_REPORTERS: tuple[tuple[str, Callable[[int], Numbers]], ...] = (
    ("cudnnGetVersion", _either),
    ("ncclGetVersion", _either),
    ("cublasLtGetVersion", _ten_thousands),
    ("cudaRuntimeGetVersion", lambda code: () if code % 10 else (code // 1000, code // 10 % 100)),
)


def version_of(system: System, file: Loaded) -> str | None:
    """What the library would report, read from its code; else what its file's full name says."""
    path, major = resolved(system.fs, file.path), _major(file)
    symbols: Symbols | None = file.symbols
    with suppress(UnreadableElf):
        if library_stem(file.name) == "cublas":  # It asks libcublasLt, which is released with it.
            symbols = system.read(f"{parent(path)}/libcublasLt.so.{major}")
        elif library_stem(file.name).startswith("cudnn") and major in _CUDNN:
            symbols = system.read(f"{parent(path)}/libcudnn_{_CUDNN[major].core}.so.{major}")
        if symbols and (reported := _reported(symbols, major)):
            return dotted(reported)
    named = numbers(path.rpartition(".so.")[2])
    return dotted(named) if len(named) > 2 else None


def _major(file: Loaded) -> int:
    return (*numbers((file.elf.soname or file.name).rpartition(".so.")[2]), 0)[0]


def _reported(symbols: Symbols, major: int) -> Numbers:
    for function, decode in _REPORTERS:
        codes = constants_in(symbols, function, callees=function == "cudaRuntimeGetVersion")
        if versions := {version for code in codes if code > 1000 and (version := decode(code))[:1] == (major,)}:
            return versions.pop() if len(versions) == 1 else ()
    return ()


def is_stub(symbols: Symbols) -> bool:
    """The toolkit's lib64/stubs: libraries to link against on a machine with no driver."""
    elf = symbols.elf
    if len(elf.data) > _MAX_STUB_BYTES or not re.match("lib(cu|nv)", elf.soname or ""):
        return False
    if library_stem(elf.soname or "") == "cuda":
        return all(_CUDA_ERROR_STUB_LIBRARY in constants_in(symbols, name) for name in ("cuInit", "cuDeviceGet"))
    return elf.find(b"using the stub version of", elf.section(".rodata") or Span(0, 0)) >= 0


def open_builtins(process: Process, nvrtc: Loaded) -> list[Fault]:
    """NVRTC opens a second library by name when it first compiles, and from CUDA 13 has no RUNPATH to find it by."""
    names = names_in(process.system.fs, nvrtc.folder)
    beside = [name for name in names if re.fullmatch(rf"libnvrtc-builtins\.so\.{_major(nvrtc)}\.[0-9]+", name)]
    return process.open(beside[0], caller=nvrtc).faults if len(beside) == 1 else []


class _Parts(NamedTuple):
    """The libraries that one major of cuDNN is split into."""

    core: str
    """It has `cudnnGetVersion`."""
    operations: tuple[str, ...]
    """The first has kernels for every GPU that the release supports."""
    engines: tuple[str, ...] = ()
    """The core opens these."""


_CUDNN = {
    8: _Parts("ops_infer", ("ops_infer", "cnn_infer", "ops_train", "cnn_train")),
    9: _Parts("graph", ("ops", "cnn"), ("engines_precompiled", "engines_runtime_compiled", "heuristic")),
}


class LoadedCudnn(NamedTuple):
    """cuDNN after a first convolution."""

    process: Process
    front: Loaded
    core: Loaded | None
    kernels: Loaded | None
    parts: list[Loaded]
    faults: list[Fault]


def open_cudnn(process: Process, front: Loaded) -> LoadedCudnn:
    """From version 8, libcudnn only forwards calls to libraries that it opens by name on first use."""
    major = _major(front)
    if major not in _CUDNN:
        return LoadedCudnn(
            process=process, front=front, core=front if major < 8 else None, kernels=front, parts=[], faults=[]
        )
    process, parts, version = process.fork(), _CUDNN[major], numbers(version_of(process.system, front))
    endings = [dotted(version[:3]), dotted(version[:2])] if major >= 9 and version else []
    files: dict[str, Loaded] = {}
    for part in dict.fromkeys((parts.core, *parts.operations, *parts.engines)):
        caller = files[parts.core] if part in parts.engines else front
        names = [f"libcudnn_{part}.so.{ending}" for ending in (*endings, major)]
        file, faults = _open_first(process, names, caller)
        if file:
            files[part] = file
        if faults:
            break
    if not faults and major >= 9:
        files.update(_optional_engine(process, files[parts.core], major))
    return LoadedCudnn(
        process=process,
        front=front,
        core=files.get(parts.core),
        kernels=files.get(parts.operations[0]),
        parts=list(files.values()),
        faults=faults,
    )


def _optional_engine(process: Process, core: Loaded, major: int) -> dict[str, Loaded]:
    """Some releases look for an engine that they do not ship, and take another release's (pytorch/pytorch#188892)."""
    name = f"libcudnn_engines_tensor_ir.so.{major}"
    found = process.locate(name, core)
    if found is None or found[0] is process.system.read(f"{core.folder}/{name}"):
        return {}
    asks = core.elf.find(b"libcudnn_engines_tensor_ir.so", core.elf.section(".rodata") or Span(0, 0)) >= 0
    return {name: Loaded(*found, name, None)} if asks else {}


def _open_first(process: Process, names: list[str], caller: Loaded) -> Opened:
    """cuDNN tries its own release's full name first. Parts in one folder are of one release."""
    name = next((name for name in names[:-1] if not process.fork().open(name, caller=caller).faults), names[-1])
    found = process.locate(name, caller)
    parts = [file.path for file in process.files.values() if library_stem(file.name).startswith("cudnn")]
    together = found and all(parent(path) == parent(found[1].path) for path in parts)
    return process.open(name, caller=caller, binding="trusted" if together else "now")
