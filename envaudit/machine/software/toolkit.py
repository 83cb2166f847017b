"""What extensions would be built with: nvcc and the host's compilers. None of them is run.

Source: `_find_cuda_home` in pytorch/pytorch:torch/utils/cpp_extension.py.
"""

import re

from envaudit.machine.compiler_versions import cuda_release, string_in
from envaudit.machine.paths import Shell, basename, names_in, parent, resolved, text_of
from envaudit.machine.provenance import Provenance
from envaudit.model.snapshot import Toolkit
from envaudit.model.versions import dotted, numbers

_WINDOWS_TOOLKITS = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA"
_CACHES = ("ccache", "sccache", "distcc")


def read_toolkit(shell: Shell, notes: Provenance) -> Toolkit:
    home = _cuda_home(shell, notes)
    version = _nvcc_version(shell, home, notes)
    if shell.windows:  # MSVC is found through the registry, and triton-windows brings its own compiler
        return Toolkit(version, path=home, c_compiler=shell.which("cl"), cxx_compiler=shell.which("cl"))
    c_compiler = _compiler(shell, "CC", "gcc", "clang")
    cxx_compiler = _compiler(shell, "CXX", "g++", "c++", "clang++")
    if not c_compiler:
        notes.absent.append("toolkit.c_compiler")
    if not cxx_compiler:
        notes.absent.append("toolkit.cxx_compiler")
    return Toolkit(
        version,
        gcc=_gcc_version(shell, "toolkit.gcc", _nvcc_host_compiler(shell, home), notes),
        path=home,
        c_compiler=c_compiler,
        cxx_compiler=cxx_compiler,
        gxx=_gcc_version(shell, "toolkit.gxx", cxx_compiler, notes),
    )


def _cuda_home(shell: Shell, notes: Provenance) -> str | None:
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if stated := shell.variables.get(variable):
            notes.origins["toolkit.path"] = variable
            return shell.absolute(stated)
    if nvcc := shell.which("nvcc"):
        notes.origins["toolkit.path"] = "nvcc on PATH"
        return parent(nvcc, 2) or "/"
    usual = ["/usr/local/cuda"]
    if shell.windows:
        usual = [f"{_WINDOWS_TOOLKITS}/{name}" for name in names_in(shell.fs, _WINDOWS_TOOLKITS) if name[0] == "v"]
    if usual and shell.fs.exists(usual[0]):
        notes.origins["toolkit.path"] = "the default location"
        return usual[0]
    return None


def _nvcc_version(shell: Shell, home: str | None, notes: Provenance) -> str | None:
    fs = shell.fs
    nvcc = shell.which(f"{home}/bin/nvcc") if home else None
    if nvcc is None:
        notes.absent.append("toolkit.version")
        return None
    program = resolved(fs, shell.unwrapped(nvcc))
    root = parent(program, 2)
    origin, version = program, None
    if listed := re.search(r'"cuda_nvcc"[^}]*"version"\s*:\s*"([0-9.]+)', text_of(fs, f"{root}/version.json")):
        origin, version = f"{root}/version.json", listed[1]
    version = version or cuda_release(fs, program)
    if not version and (listed := re.search(r"CUDA Version ([0-9.]+)", text_of(fs, f"{root}/version.txt"))):
        origin, version = f"{root}/version.txt", listed[1]
    if not version:
        notes.unknown["toolkit.version"] = f"{program} states no version"
        return None
    notes.origins["toolkit.version"] = origin
    return dotted(numbers(version)[:2])


def _compiler(shell: Shell, variable: str, *commands: str) -> str | None:
    """The one that the variable names, past a cache and before any options; else the first of these on PATH."""
    if words := shell.variables.get(variable, "").split():
        commands = (words[1] if basename(words[0]) in _CACHES and len(words) > 1 else words[0],)
    programs = (program for command in commands for program in shell.programs(command))
    return next((each for each in programs if basename(resolved(shell.fs, each)) not in _CACHES), None)


def _nvcc_host_compiler(shell: Shell, home: str | None) -> str | None:
    """torch passes nvcc CC, and otherwise it looks beside itself, then on PATH."""
    stated = shell.variables.get("NVCC_CCBIN")
    usual = [stated, f"{stated}/gcc"] if stated else [f"{home}/bin/gcc", "gcc"] if home else ["gcc"]
    return _compiler(shell, "CC", *usual)


def _gcc_version(shell: Shell, fact: str, compiler: str | None, notes: Provenance) -> str | None:
    if compiler is None:
        notes.absent.append(fact)
        return None
    program = resolved(shell.fs, shell.unwrapped(compiler))
    if "clang" in basename(program):
        notes.unknown[fact] = f"the host compiler is {program}, which is not gcc"
        return None
    # gcc keeps its own files in a folder named after its version, or after its major alone.
    bases = [f"{parent(program, 2)}/{lib}/gcc" for lib in ("lib", "lib64", "libexec")]
    targets = [f"{base}/{target}" for base in bases for target in names_in(shell.fs, base)]
    named = re.search(r"-([0-9]+)(?:\.[0-9]+)*$", program)
    majors = {named[1]} if named else {name.partition(".")[0] for each in targets for name in names_in(shell.fs, each)}
    majors = {major for major in majors if major.isdecimal()}
    pattern = rf"\0((?:{'|'.join(majors)})\.[0-9]+\.[0-9]+)(?: [0-9]{{8}}[^\0]{{0,60}})?(?=\0)".encode()
    version = string_in(shell.fs, program, pattern) if majors else None
    version = version or (majors.pop() if len(majors) == 1 else None)
    if version:
        notes.origins[fact] = program
    else:
        notes.unknown[fact] = f"{program} states no gcc version"
    return version
