"""The host facts that a file system and a set of variables can tell."""

import os
import re
import sys
from collections.abc import Mapping

from envaudit.files import FileSystem
from envaudit.machine.compiler_versions import string_in
from envaudit.machine.paths import Shell, basename, names_in, resolved, settings_in, text_of
from envaudit.machine.provenance import Provenance
from envaudit.model.platforms import machine_of
from envaudit.model.secrets import is_secret_variable
from envaudit.model.snapshot import Host

_PREFIXES = (
    "CUDA",
    "CUDNN",
    "CUBLAS",
    "NVCC",
    "NCCL",
    "TRITON",
    "PYTORCH",
    "TORCH",
    "TORCHINDUCTOR",
    "TORCHDYNAMO",
    "BNB",
)
_NAMES = (
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES", "CC", "CXX"),
    *("PYTHONPATH", "PYTHONNOUSERSITE", "PYTHONUSERBASE"),
    *("MKL_THREADING_LAYER", "MKL_SERVICE_FORCE_INTEL"),
    *("NVIDIA_DISABLE_REQUIRE", "NVIDIA_TF32_OVERRIDE", "NVIDIA_PRODUCT_NAME", "NVIDIA_BUILD_ID", "NVIDIA_CPU_ONLY"),
    *("NVIDIA_GDS", "NVIDIA_MOFED", "NVIDIA_NVSWITCH", "NVIDIA_GDRCOPY", "NVIDIA_IMEX_CHANNELS"),
)
_NVIDIA_ENDINGS = ("_DEVICES", "_VERSION", "_CAPABILITIES")
_ELF_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}


def read_system(shell: Shell, executable: str | None, notes: Provenance) -> Host:
    fs = shell.fs
    system, machine = _running() if fs.live else ("linux", _built_for(fs, executable))
    release = settings_in(text_of(fs, "/etc/os-release") or text_of(fs, "/usr/lib/os-release"))
    if name := shell.variables.get("ENVAUDIT_HOST_NAME") or os.environ.get("ENVAUDIT_HOST_NAME"):
        notes.origins["host.name"] = "ENVAUDIT_HOST_NAME"
    return Host(
        name=name or None,
        os=system,
        machine=machine,
        distribution=release.get("pretty_name") or release.get("name"),
        glibc=_glibc(fs, machine, notes) if system in ("linux", "wsl") else None,
        variables=cuda_variables(shell.variables),
    )


def cuda_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that affect CUDA, and never one that may hold a credential."""
    return {
        name: value.encode(errors="replace").decode()
        for name, value in sorted(variables.items())
        if _affects_cuda(name) and not is_secret_variable(name, value)
    }


def _affects_cuda(name: str) -> bool:
    if name.startswith("NVIDIA_"):  # NVIDIA's cloud services use this prefix too
        return name in _NAMES or name.startswith("NVIDIA_REQUIRE_") or name.endswith(_NVIDIA_ENDINGS)
    return name in _NAMES or name.partition("_")[0] in _PREFIXES


def _running() -> tuple[str, str | None]:
    if sys.platform == "win32":
        return "windows", machine_of(os.environ.get("PROCESSOR_ARCHITECTURE", "")) or None
    uname = os.uname()
    wsl = "microsoft" in uname.release.lower() or "wsl" in uname.release.lower()
    system = "macos" if uname.sysname == "Darwin" else "wsl" if wsl else uname.sysname.lower()
    return system, machine_of(uname.machine)


def _built_for(fs: FileSystem, executable: str | None) -> str | None:
    for program in filter(None, (executable, "/bin/sh", "/usr/bin/env")):
        try:
            with fs.open(program) as file:
                header = file.read(20)
        except (OSError, ValueError):
            continue
        if header.startswith(b"\x7fELF"):
            return _ELF_MACHINES.get(int.from_bytes(header[18:], "little"))
    return None


def _glibc(fs: FileSystem, machine: str | None, notes: Provenance) -> str | None:
    if fs.live and "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        try:
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
        except OSError:
            pass
    for lib in (f"lib/{machine}-linux-gnu", "lib64", "lib"):
        for libc in (f"/{lib}/libc.so.6", f"/usr/{lib}/libc.so.6"):
            named = re.fullmatch(r"libc-([0-9.]+)\.so", basename(resolved(fs, libc)))
            if version := named[1] if named else string_in(fs, libc, rb"release version ([0-9]+\.[0-9]+)\D"):
                notes.origins["host.glibc"] = libc
                return version
    if any(name.startswith("ld-musl-") for name in names_in(fs, "/lib")):
        notes.absent.append("host.glibc")
    return None
