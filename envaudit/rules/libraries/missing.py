from envaudit.knowledge.build import platform
from envaudit.knowledge.libraries import wheel_names
from envaudit.model.findings import Prediction, Repair
from envaudit.model.snapshot import DECLARING_SOURCES
from envaudit.rules.case import Case
from envaudit.rules.common.diagnoses import missing_library
from envaudit.rules.common.load_faults import LD_SO, NO_BUILTINS, NOT_IN_WHEELS, failure_hit, failures, library_at_fault
from envaudit.rules.libraries.common import NVIDIA_LIBRARY, judged_by_wheels, pinned_nccl, stated_libraries
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule

_FILES = {"cusparselt": "cusparseLt", "nvjitlink": "nvJitLink", "nvshmem": "nvshmem_host"}
_LOADED_BY_SOME_BUILDS = {"cufile", "cusparselt", "nvjitlink", "nvshmem"}
"""One build of a release may load these at import, and another not need them."""
_LOADED_AT_IMPORT = {"cublas", "cudart", "cudnn", "cufft", "cupti", "curand", "cusparse", "nccl"}
"""A torch that requires one of these does not import without it. Others, such as cuSOLVER, load on first use."""


def _imported_libraries(case: Case) -> list[str]:
    """By this torch's own metadata, else by that of its release on PyPI."""
    release, required = case.build.release, set(stated_libraries(case))
    if release and not required:
        _, machine = platform(case.env, case.matrices)
        defaults = [row.cuda for row in case.matrices.builds_of(release.torch) if row.index_name == "pypi"]
        is_default = machine == "x86_64" and case.build.cuda in defaults
        required = set(release.libraries) if is_default else set(release.libraries) - _LOADED_BY_SOME_BUILDS
    return sorted(required & (_LOADED_AT_IMPORT | _LOADED_BY_SOME_BUILDS))


def _from_package_list(case: Case) -> Outcomes:
    """Where most of NVIDIA's wheels are listed and one is not, it was uninstalled."""
    cuda = case.build.cuda
    if not cuda or not judged_by_wheels(case) or case.env.source in DECLARING_SOURCES:
        return
    needed = _imported_libraries(case)
    libraries = [library for library in needed if all(map(case.lacks_package, wheel_names(library, cuda[0])))]
    if not libraries or 2 * len(libraries) >= len(needed):
        return
    pins = {"cudnn": case.build.cudnn, "nccl": pinned_nccl(case)}
    repairs = [
        Repair("install", f"nvidia-{library}-cu{cuda[0]}=={pins[library]}")
        if pins.get(library)
        else Repair("manual", "Reinstall torch with its dependencies.")
        for library in libraries
    ]
    yield Hit(
        "warning",
        f"torch's wheel for {', '.join(libraries)} is not installed",
        [f"{case.torch_name} has its other NVIDIA wheels", "a copy elsewhere on the library path would serve"],
        [_cannot_open(f"lib{_FILES.get(library, library)}") for library in libraries],
        cause="load:torch",
        package="torch",
        repairs=[*dict.fromkeys(repairs)],
    )


def _cannot_open(name: str) -> Prediction:
    return Prediction(f"ImportError: {name}.so: cannot open shared object file", rf"{name}\.so\S*:? (cannot|not)")


@rule(
    "libraries/missing",
    "A library that torch needs is not there",
    needs=["binaries"],
    remedy="Install torch's dependencies again, or put the folder that holds the library on LD_LIBRARY_PATH.",
    symptoms=[
        Prediction(
            "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
            rf"({NVIDIA_LIBRARY}|libmkl_\w+|libmpi\w*|libopenblas|libgomp)\.so[\d.]*: cannot open shared object file",
        ),
        NOT_IN_WHEELS,
        NO_BUILTINS,
    ],
    sources=[pytorch_file("torch/__init__.py"), LD_SO],
    diagnose=missing_library,
)
def missing(case: Case) -> Outcomes:
    """torch's wheels take their CUDA libraries from other wheels. Those are lost by `pip install --no-deps`, by
    installing them into another folder, and by uninstalling a wheel for another CUDA that wrote the same files.
    """
    yield from _from_package_list(case)
    if case.env.binaries and case.loads("torch") is None:
        yield Needs("the libraries that torch loads", listed=False)
    for faults in failures(case, missing.id):
        yield failure_hit(case, faults, f"{library_at_fault(faults)} is missing")
