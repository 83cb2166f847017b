"""NVIDIA's library wheels against torch, for environments whose files were not read."""

from __future__ import annotations

import re

from envaudit.knowledge.build import platform
from envaudit.knowledge.derive import uses_library_wheels
from envaudit.knowledge.libraries import required_libraries, wheel_names
from envaudit.model.findings import Prediction, Repair
from envaudit.model.snapshot import DECLARING_SOURCES
from envaudit.model.versions import dotted, numbers
from envaudit.rules.case import Case
from envaudit.rules.families.driver import INSUFFICIENT
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule

NCCL_SYMBOL = Prediction(
    "ImportError: libtorch_cuda.so: undefined symbol: ncclComm...", r"undefined symbol:? nccl[A-Z]"
)
_TOO_OLD = {
    "nvjitlink": Prediction(
        "ImportError: libcusparse.so.12: undefined symbol: __nvJitLink..., version libnvJitLink.so.12",
        r"undefined symbol: __nvJitLink|symbol __nvJitLink\w+,? version",
    ),
    "cudart": Prediction(
        "ImportError: libc10_cuda.so: undefined symbol: cudaNAME, version libcudart.so",
        r"undefined symbol: cuda\w+, version libcudart",
    ),
    "cupti": Prediction(
        "ImportError: libtorch_cpu.so: undefined symbol: cupti..., version libcupti.so", r"undefined symbol: cupti"
    ),
}
SHARED_PATHS = r"nvidia-(nccl|cudnn|cusparselt|nvshmem)-cu([0-9]+)"
"""The wheels that install the same file names for every CUDA major."""
_FILES = {"cusparselt": "cusparseLt", "nvjitlink": "nvJitLink", "nvshmem": "nvshmem_host"}
_LOADED_BY_SOME_BUILDS = {"cufile", "cusparselt", "nvjitlink", "nvshmem"}
"""One build of a release may need these and another not."""
_LOADED_AT_IMPORT = {
    "cublas",
    "cudart",
    "cudnn",
    "cufft",
    "cupti",
    "curand",
    "cusparse",
    "nccl",
} | _LOADED_BY_SOME_BUILDS
"""A torch that requires one of these does not import without it. Others, such as cuSOLVER, load on first use."""


def twin_wheels(case: Case) -> Outcomes:
    """What a list of packages shows of `libraries/overwritten`."""
    env, cuda = case.env, case.build.cuda
    torch_unknown = not env.torch.version and not case.is_absent("torch")
    if env.damage or case.build.accelerator not in (None, "cuda") or not (uses_library_wheels(env) or torch_unknown):
        return
    wheels = [match for name in sorted(env.packages) if (match := re.fullmatch(SHARED_PATHS, name))]
    for match in wheels:
        name, library = match[0], match[1]
        major = cuda[0] if cuda else max(int(each[2]) for each in wheels if each[1] == library)
        own = f"nvidia-{library}-cu{major}"
        if own != name and own in env.packages and numbers(env.packages[own])[:1] == numbers(env.packages[name])[:1]:
            evidence = [case.present(f"{own} {env.packages[own]}", f"{name} {env.packages[name]}")]
            yield Hit(
                "warning",
                f"{name} may have overwritten {own}",
                evidence,
                [NCCL_SYMBOL, INSUFFICIENT] if library == "nccl" else [],
                cause=f"twins:{library}",
                package=own,
                repairs=[Repair("uninstall", name), Repair("reinstall", own)] if cuda else [],
            )


def _stated_libraries(case: Case) -> tuple[str, ...]:
    installed = case.env.distribution("torch")
    return required_libraries(installed.requires) if installed else ()


def _imported_libraries(case: Case) -> list[str]:
    """By this torch's own metadata, else by that of its release on PyPI."""
    release, required = case.build.release, set(_stated_libraries(case))
    if release and not required:
        _, machine = platform(case.env, case.matrices)
        defaults = [row.cuda for row in case.matrices.builds_of(release.torch) if row.index_name == "pypi"]
        is_default = machine == "x86_64" and case.build.cuda in defaults
        required = set(release.libraries) if is_default else set(release.libraries) - _LOADED_BY_SOME_BUILDS
    return sorted(required & _LOADED_AT_IMPORT)


def _judged_by_wheels(case: Case) -> bool:
    in_doubt = case.loads("torch") is None and not case.torch_has_imported
    return bool(case.build.release or _stated_libraries(case)) and uses_library_wheels(case.env) and in_doubt


def _pinned_nccl(case: Case) -> str:
    """The matrices give that of PyPI's build. Builds for an older CUDA may pin an older one."""
    release, cuda = case.build.release, case.build.cuda
    builds = case.matrices.builds_of(release.torch) if release else []
    is_same_major = cuda and any(row.index_name == "pypi" and row.cuda[0] <= cuda[0] for row in builds)
    return release.nccl if release and is_same_major else ""


def wheel_missing(case: Case) -> Outcomes:
    """What a list of packages shows of `libraries/missing`. Where most of NVIDIA's wheels are listed and one is not,
    it was uninstalled, and torch imports only if the system has that library.
    """
    cuda = case.build.cuda
    if not cuda or not _judged_by_wheels(case) or case.env.source in DECLARING_SOURCES:
        return
    needed = _imported_libraries(case)
    libraries = [library for library in needed if all(map(case.lacks_package, wheel_names(library, cuda[0])))]
    if libraries and 2 * len(libraries) < len(needed):
        files = [_FILES.get(library, library) for library in libraries]
        predicts = [
            Prediction(
                f"ImportError: lib{name}.so: cannot open shared object file", rf"lib{name}\.so\S*:? (cannot|not)"
            )
            for name in files
        ]
        evidence = [
            f"{case.torch_name} has its other NVIDIA wheels",
            "a copy elsewhere on the library path would serve",
        ]
        summary = f"torch's wheel for {', '.join(libraries)} is not installed"
        pins = {"cudnn": case.build.cudnn, "nccl": _pinned_nccl(case)}
        repairs = [
            Repair("install", f"nvidia-{library}-cu{cuda[0]}=={pins[library]}")
            if pins.get(library)
            else Repair("manual", "Reinstall torch with its dependencies.")
            for library in libraries
        ]
        yield Hit(
            "warning",
            summary,
            evidence,
            predicts,
            cause="load:torch",
            package="torch",
            repairs=[*dict.fromkeys(repairs)],
        )


@rule(
    "libraries/wheel-too-old",
    "A CUDA library wheel is older than torch's",
    remedy="Reinstall torch with its dependencies, so that it gets the versions it pins.",
    symptoms=[*_TOO_OLD.values(), NCCL_SYMBOL],
    sources=[pytorch_issue(111469)],
)
def wheel_too_old(case: Case) -> Outcomes:
    """Another package pinned an older release, which lacks functions that torch's libraries call."""
    cuda, packages = case.build.cuda, case.env.packages
    if not cuda or not _judged_by_wheels(case):
        return
    wanted = {library: (dotted(cuda), text) for library, text in _TOO_OLD.items()}
    if nccl := _pinned_nccl(case):
        wanted["nccl"] = (nccl, NCCL_SYMBOL)
    for library, (least, text) in wanted.items():
        names = wheel_names(library, cuda[0])
        own = next((name for name in names if name in packages), names[0])
        # Without its own, torch loads the NCCL of any other major's wheel: they all have the same path.
        strangers = [name for name in packages if library == "nccl" and name.startswith("nvidia-nccl-cu")]
        for name in [own] if own in packages else strangers:
            if (have := numbers(packages[name])[:2]) and have < numbers(least)[: len(have)]:
                evidence = [case.present(f"{name} {packages[name]}"), f"{case.torch_name} was built with {least}"]
                pin = Repair("install", f"{own}=={least}" + (".*" if library != "nccl" else ""))
                yield Hit(
                    "warning",
                    f"{name} is older than this torch needs",
                    evidence,
                    [text],
                    cause="load:torch",
                    package=name,
                    repairs=[pin] if name == own else [Repair("uninstall", name), pin],
                )
