"""What the compiled files of an environment say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from envaudit.model.findings import Repair
from envaudit.model.versions import requirement_name


@lru_cache(maxsize=1024)
def library_stem(name: str) -> str:
    """`cudart` from `libcudart.so.12`, also where a wheel has put a hash into the name."""
    return name.rpartition("/")[2].removeprefix("lib").partition(".")[0].partition("-")[0]


@dataclass(frozen=True)
class Library:
    """A shared library, and the file that the dynamic loader takes for it."""

    name: str
    """As it is asked for: `libnccl.so.2`."""
    path: str | None = None
    """None where the loader finds no file."""
    version: str | None = None
    found_by: str | None = None
    """`LD_PRELOAD`, `RPATH`, `LD_LIBRARY_PATH`, `RUNPATH`, `ld.so.cache`, `default`, or `path` if opened by one."""
    package: str | None = None
    """The installed package whose record lists the file."""
    architectures: tuple[str, ...] | None = None
    stub: bool = False
    """It is one of the CUDA toolkit's stand-ins for the linker, whose functions do nothing."""
    hides: str | None = None
    """The file that loads in its place, and without a fault, once `unshadowed_by` is done."""
    hidden_version: str | None = None
    unshadowed_by: tuple[Repair, ...] = ()

    @property
    def stem(self) -> str:
        return library_stem(self.name)


@dataclass(frozen=True)
class LoadFault:
    """One reason why a compiled file does not load."""

    package: str
    module: str
    """The file that the package opens."""
    kind: Literal["library", "version", "symbol", "stack"]
    """What is missing. `stack` is an executable stack, which `needed_by` asks for and glibc refuses."""
    name: str
    """The library, the symbol version (`GLIBC_2.32`) or the symbol."""
    needed_by: str
    text: str
    """The loader's own line."""
    supplier: Library | None = None
    """The library that is missing or should have what is, where that can be told."""
    part: str | None = None
    """None where the package is of no use without the module. Else the module's name, or for what torch opens on
    first use `cudnn`, `nvrtc` or `linalg`."""
    certain: bool = True
    """False where the package may supply what is missing, or pick another module, in ways that files do not show."""
    other_abi: bool = False
    """The module was compiled for the other C++ string ABI than torch."""


@dataclass(frozen=True)
class Extension:
    """torch, or a package with compiled parts that depend on it."""

    loads: bool | None = None
    architectures: tuple[str, ...] | None = None
    """Every target that any of its kernels has. torch's own are in `torch.architectures`."""
    built_here: bool = False
    """Nothing shows that it came as a published wheel, so it is taken to have been compiled from source."""


@dataclass(frozen=True)
class Binaries:
    """What will load and what has kernels, read from the files."""

    packages: Mapping[str, Extension] = field(default_factory=dict)
    libraries: tuple[Library, ...] = ()
    """The cuDNN, CUDA runtime, cuBLAS and NCCL that torch will load, and any stub that it will."""
    faults: tuple[LoadFault, ...] = ()
    """For each package, the first is the one that the user meets."""

    def loads(self, package: str) -> bool | None:
        """Will this distribution's compiled parts load? None where the files did not tell."""
        return self.packages[package].loads if package in self.packages else None

    def library(self, stem: str) -> Library | None:
        """By its bare name: `cudnn`, `cudart`, `cublas`, `cublasLt`, `nccl`."""
        return next((each for each in self.libraries if each.stem == stem), None)

    def without(self, *packages: str) -> Binaries:
        """What still holds once these packages are replaced or removed."""
        kept = {name: each for name, each in self.packages.items() if name not in packages}
        if "torch" in packages:
            return Binaries({name: replace(each, loads=None) for name, each in kept.items()})
        # A library is known by its wheel's name less the CUDA major, since its CUDA variants write one file.
        wheels = {wheel_family(name) for name in packages}

        def replaced(library: Library | None) -> bool:
            if library is None:
                return False
            if library.package:
                return wheel_family(library.package) in wheels
            return library.path is None and wheel_of(library.name) in wheels

        return replace(self, packages=kept)._keeping(
            [each for each in self.libraries if not replaced(each)],
            [each for each in self.faults if each.package not in packages and not replaced(each.supplier)],
        )

    def after(self, repairs: Iterable[Repair]) -> Binaries:
        """What still holds once these repairs are made."""
        done = set(repairs)
        unset = {each.subject for each in done if each.action == "unset"}

        def unshadowed(library: Library | None) -> bool:
            steps = library.unshadowed_by if library else ()
            return bool(steps) and all(s in done or (s.action == "drop-path" and s.subject in unset) for s in steps)

        libraries = [
            Library(each.name, each.hides, each.hidden_version) if unshadowed(each) else each for each in self.libraries
        ]
        faults = [each for each in self.faults if not unshadowed(each.supplier)]
        changes = ("install", "reinstall", "uninstall", "rebuild")
        changed = [requirement_name(each.subject) for each in done if each.action in changes]
        return self._keeping(libraries, faults).without(*changed)

    def _keeping(self, libraries: list[Library], faults: list[LoadFault]) -> Binaries:
        fixed = {each.package for each in self.faults} - {each.package for each in faults}
        packages = {name: replace(each, loads=None) if name in fixed else each for name, each in self.packages.items()}
        return Binaries(packages, tuple(libraries), tuple(faults))


_WHEELS = {
    "cublasLt": "cublas",
    "cudart": "cuda-runtime",
    "cupti": "cuda-cupti",
    "nvrtc": "cuda-nvrtc",
    "nvToolsExt": "nvtx",
}


def wheel_of(library: str) -> str:
    """The name that NVIDIA's wheel of a library would have, less its `-cu12`."""
    stem = library_stem(library).partition("_")[0]
    return f"nvidia-{_WHEELS.get(stem, stem.lower())}"


def wheel_family(package: str) -> str:
    """`nvidia-nccl` from `nvidia-nccl-cu12`."""
    family, _, major = package.rpartition("-cu")
    return family if major.isdecimal() else package
