"""What the dynamic loader will fail on, for torch and for each package that is compiled against it."""

from __future__ import annotations

import posixpath
import shlex

from envaudit.model.binaries import LoadFault
from envaudit.model.findings import Prediction, Repair
from envaudit.rules.case import Case
from envaudit.rules.families.host import wheel_needs_glibc
from envaudit.rules.families.library_wheels import wheel_missing
from envaudit.rules.load_faults import (
    CUDNN_MIXED,
    CUDNN_PART,
    EXECUTABLE_STACK,
    LD_SO,
    NO_BITSANDBYTES,
    NO_BUILTINS,
    NOT_IN_WHEELS,
    failure_hit,
    failures,
)
from envaudit.rules.pairing import NO_DLL_FOR_MODULE
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, pytorch_issue, rule

_NVIDIA = (
    r"lib(cu(dart|blas|blasLt|dnn|fft|rand|solver|sparse|sparseLt|pti|file)|nccl|nv(JitLink|rtc|ToolsExt|shmem_host))"
)
_OLD_GLIBC = "https://github.com/Dao-AILab/flash-attention/issues/1708"


def _supplier(faults: list[LoadFault]) -> str:
    return faults[0].supplier.name if faults[0].supplier else "a library"


@rule(
    "libraries/missing",
    "A library that torch needs is not there",
    remedy="Install torch's dependencies again, or put the folder that holds the library on LD_LIBRARY_PATH.",
    symptoms=[
        Prediction(
            "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
            rf"({_NVIDIA}|libmkl_\w+|libmpi\w*|libopenblas|libgomp)\.so[\d.]*: cannot open shared object file",
        ),
        NOT_IN_WHEELS,
        NO_BUILTINS,
    ],
    sources=[pytorch_file("torch/__init__.py"), LD_SO],
)
def missing(case: Case) -> Outcomes:
    """torch's wheels take their CUDA libraries from other wheels. Those are lost by `pip install --no-deps`, by
    installing them into another folder, and by uninstalling a twin for another CUDA that wrote the same files.
    """
    yield from wheel_missing(case)
    for faults in failures(case, missing.id):
        yield failure_hit(case, faults, f"{_supplier(faults)} is missing")


@rule(
    "libraries/undefined-symbol",
    "A library lacks a function that torch calls",
    remedy="Restore the release of that library which torch pins.",
    symptoms=[
        Prediction(
            "ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister",
            r"undefined symbol: (nccl|cuda|cupti|cublas|cusparse|cufft|cusolver|nvshmem|nvrtc)[A-Z_L]|"
            rf"undefined symbol: \w+, version {_NVIDIA}(?<!cudnn)\.so|"
            r"symbol cu\w+,? version lib\S+ not defined in file",
        ),
        Prediction("ImportError: libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent", r"undefined symbol: iJIT_"),
    ],
    sources=[pytorch_issue(157381), pytorch_issue(123097)],
)
def undefined_symbol(case: Case) -> Outcomes:
    """A library keeps its file name from one release to the next, so an older one is found, and then fails on the
    first function that was added since. Mostly another package has pinned it, or has overwritten its file.
    """
    for faults in failures(case, undefined_symbol.id):
        yield failure_hit(case, faults, f"its {_supplier(faults)} is not the one that it was built for")


@rule(
    "torch/mixed-libraries",
    "torch's own libraries do not fit together",
    remedy="Uninstall torch until none is left, move what remains of its folder aside, and install it again.",
    symptoms=[
        Prediction(
            "ImportError: libtorch_python.so: undefined symbol: _ZN5torch...",
            r"lib(torch(_python|_cpu|_cuda)?|shm|c10_cuda)\.so: undefined symbol: _Z"
            r"|libtorch_python\.so: undefined symbol: _?Py|libtorch_global_deps\.so: cannot open",
        ),
        NO_DLL_FOR_MODULE,
    ],
    sources=[pytorch_file("torch/__init__.py")],
)
def mixed_libraries(case: Case) -> Outcomes:
    """An install that was cut short, or one made over another, leaves files of two builds in one folder."""
    for faults in failures(case, mixed_libraries.id):
        yield failure_hit(case, faults, "its files are not those of one build")


@rule(
    "cudnn/sublibrary",
    "A part of cuDNN does not load",
    remedy="Reinstall cuDNN, and install what its libraries need (zlib).",
    symptoms=[
        CUDNN_PART,
        CUDNN_MIXED,
        Prediction(
            "Invalid handle. Cannot load symbol cudnnCreateTensorDescriptor",
            r"(Could not|Cannot) load symbol cudnn|undefined symbol: cudnn[A-Z]|Could not locate cudnn\w+\.dll",
        ),
    ],
    sources=["https://github.com/ultralytics/ultralytics/issues/17170", pytorch_issue(119989)],
)
def cudnn_sublibrary(case: Case) -> Outcomes:
    """From version 8, libcudnn opens the libraries that do the work on first use. `import torch` succeeds without
    them, and the first convolution ends the process.
    """
    for faults in failures(case, cudnn_sublibrary.id):
        yield failure_hit(
            case, faults, f"{_supplier(faults)} is {'missing' if faults[0].kind == 'library' else 'of another release'}"
        )


def _extension_hit(case: Case, faults: list[LoadFault]) -> Hit:
    fault = faults[0]
    stem = fault.supplier.stem if fault.supplier else None
    if fault.other_abi:
        hit = failure_hit(case, faults, "it uses the other C++ ABI than torch")
        abi = int(bool(case.env.torch.cxx11_abi))
        evidence = f"{case.torch_name} has _GLIBCXX_USE_CXX11_ABI={abi}, and {fault.package} {1 - abi}"
        return hit._replace(evidence=[*hit.evidence, evidence])
    if stem is None:
        why = "it was built for another Python" if "Py" in fault.name[:3] else "it was built for another torch"
        return failure_hit(case, faults, why if fault.certain else "it calls a function that nothing loaded has")
    if fault.kind != "library":
        return failure_hit(case, faults, f"it was built for a newer {_supplier(faults)}")
    if stem.startswith(("torch_cuda", "c10_cuda")) or stem == "cudart":
        cpu = case.build.accelerator == "cpu"
        why = "it was built for another CUDA" if stem == "cudart" else "it was built for another torch"
        return failure_hit(case, faults, "it is a CUDA build, and torch is not" if cpu else why)
    if stem.startswith("bitsandbytes"):
        cuda = f"CUDA {stem[-3:-1]}.{stem[-1]}"
        hit = failure_hit(case, faults, f"it has no library for {cuda}")
        if case.env.variable("BNB_CUDA_VERSION"):
            return hit._replace(repairs=[Repair("unset", "BNB_CUDA_VERSION")])
        advice = f"Install a bitsandbytes that has a library for {cuda}: a newer release, or conda's CUDA build"
        return hit._replace(remedy=f"{advice}.", repairs=[Repair("manual", advice)])
    if stem.startswith(("av", "sw")):
        advice = "Install FFmpeg's shared libraries, in a version that this package supports"
        hit = failure_hit(case, faults[:1], "FFmpeg is missing")
        return hit._replace(remedy=f"{advice}.", repairs=[Repair("manual", advice)])
    hit = failure_hit(case, faults, f"{_supplier(faults)} is missing")
    return hit._replace(remedy=f"Install {_supplier(faults)}, or put its folder on LD_LIBRARY_PATH.")


@rule(
    "companion/will-not-load",
    "A companion package's compiled files do not load beside this torch",
    remedy="Install the release that pairs with this torch, from the same index.",
    symptoms=[
        Prediction(
            "OSError: Could not load this library: torchaudio/lib/libtorchaudio.so",
            r"Could not load this library: \S*torch(audio|codec|text|vision)|libav(util|codec)\.so\.\d+: cannot open",
        )
    ],
    sources=["https://github.com/pytorch/vision/blob/main/torchvision/extension.py", LD_SO],
)
def companion_will_not_load(case: Case) -> Outcomes:
    """Its files ask for libraries or functions that this torch does not have, whatever the version numbers say.
    torchvision hides the loader's error, and fails later with another.
    """
    for faults in failures(case, companion_will_not_load.id):
        yield _extension_hit(case, faults)


@rule(
    "extension/will-not-load",
    "A package's compiled files do not load beside this torch",
    remedy="Install the build for this torch and CUDA, or rebuild the package against them.",
    symptoms=[
        Prediction(
            "ImportError: _C.so: undefined symbol: _ZN2at4_ops...",
            r"undefined symbol: (_Z[A-Z]*(2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_|torch_[a-z]|THP[A-Z])"
            r"|libc10\.so: cannot open",
        ),
        NO_BITSANDBYTES,
    ],
    sources=["https://github.com/Dao-AILab/flash-attention/issues/931", LD_SO],
)
def extension_will_not_load(case: Case) -> Outcomes:
    """A compiled extension binds to the very functions of the torch that it was built against. This holds for any
    package that links to torch, one's own included.
    """
    for faults in failures(case, extension_will_not_load.id):
        yield _extension_hit(case, faults)._replace(rule="extension/other-abi" if faults[0].other_abi else None)


@rule(
    "host/glibc-too-old",
    "A compiled file needs a newer glibc",
    remedy="Use a build for older systems, build the package here, or run in a container with a newer distribution.",
    symptoms=[
        Prediction("ImportError: libc.so.6: version `GLIBC_2.32' not found", r"version .?GLIBC_\w[\w.]*.? not found")
    ],
    sources=[_OLD_GLIBC, "https://peps.python.org/pep-0600/"],
)
def glibc_too_old(case: Case) -> Outcomes:
    """A file needs the glibc of the system that built it, or a later one. glibc cannot be upgraded by itself."""
    yield from wheel_needs_glibc(case)
    for faults in failures(case, glibc_too_old.id):
        hit = failure_hit(case, faults, f"it needs glibc {faults[0].name.removeprefix('GLIBC_')}")
        here = [f"this system has glibc {case.env.host.glibc}"] if case.env.host.glibc else []
        yield hit._replace(evidence=[*hit.evidence, *here])


@rule(
    "host/executable-stack",
    "A compiled file asks for an executable stack, which glibc refuses",
    remedy="Install a later release of the package, or clear the file's flag with `patchelf --clear-execstack`.",
    symptoms=[
        Prediction.literal(f"ImportError: libtorch_cpu.so: {EXECUTABLE_STACK}: Invalid argument", EXECUTABLE_STACK)
    ],
    sources=["https://github.com/conda-forge/pytorch-cpu-feedstock/issues/350"],
)
def executable_stack(case: Case) -> Outcomes:
    """From 2.41 on, as in Debian 13, glibc does not load such a file into a running program. Some builds of torch
    carry the flag by a slip of the linker, and have no use for it.
    """
    for faults in failures(case, executable_stack.id):
        files = shlex.join(posixpath.normpath(each.needed_by) for each in faults if each.kind == "stack")
        step = f"Install a later release, or clear the flag: patchelf --clear-execstack {files}"
        hit = failure_hit(case, faults, "this glibc refuses it an executable stack")
        yield hit._replace(remedy=step, repairs=[Repair("manual", step)])


@rule(
    "host/libstdcxx-symbols",
    "A compiled file needs a newer libstdc++",
    remedy="Update the libstdc++ that loads (in conda, libstdcxx-ng), or rebuild with a compiler as old as it.",
    symptoms=[
        Prediction(
            "ImportError: libstdc++.so.6: version `GLIBCXX_3.4.32' not found",
            r"version .?(GLIBCXX|CXXABI|GCC)_[\d.]+.? not found|undefined symbol: _ZSt28__throw_bad_array_new_length",
        )
    ],
    sources=["https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html"],
)
def libstdcxx_symbols(case: Case) -> Outcomes:
    """A process has one libstdc++, the first that is loaded. A conda environment's own comes before the system's, and
    is often older than the system's compiler.
    """
    for faults in failures(case, libstdcxx_symbols.id):
        hit = failure_hit(case, faults, f"the {_supplier(faults)} that loads is too old for it")
        owner = faults[0].supplier.package if faults[0].supplier else None
        advice = f"Update {owner} from conda-forge, to one that has {faults[0].name}"
        yield hit._replace(repairs=[Repair("manual", advice)]) if owner and owner.startswith("lib") else hit
