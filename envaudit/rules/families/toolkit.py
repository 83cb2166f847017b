"""The system's nvcc and gcc, which count only when code is built: torch brings its own CUDA libraries."""

from __future__ import annotations

from collections.abc import Sequence

from envaudit.knowledge.build import is_beyond
from envaudit.knowledge.torch import TorchRelease, release_numbers
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import dotted, is_prerelease, numbers, series
from envaudit.rules.case import Case, labels
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule

MISMATCH = r"detected CUDA version \(\S+\) mismatches the version that was used to compile"
DEEPSPEED = Prediction(
    "DeepSpeed Op Builder: Installed CUDA version does not match the version torch was compiled with",
    r"Installed CUDA version \S+ does not match the version torch was compiled with|CUDAMismatchException",
)
APEX = Prediction.literal(
    "RuntimeError: Cuda extensions are being compiled with a version of Cuda that does not match the version used to "
    "compile Pytorch binaries.",
    "being compiled with a version of Cuda that does not match",
)
NVCC_FAILED = Prediction("error: command 'nvcc' failed with exit code 1", r"command '\S*nvcc(\.exe)?' failed with exit")
_GCC_WITH_CXX14_FLAG, _GCC_WITH_CXX20_FLAG = 5, 10
_STANDARD_OF_GCC = {7: 17, 11: 20}
"""Where one of these is a release's least gcc, its headers test for the standard, and not for gcc's version."""
_CPP_EXTENSION = pytorch_file("torch/utils/cpp_extension.py")
_TORCH_COMPARES_FROM = (1, 10)


def _hit(
    summary: str, evidence: Sequence[str], step: str, predicts: Sequence[Prediction] | None = None, certain: bool = True
) -> Hit:
    repairs = [Repair("manual", step)]
    return Hit("note", summary, evidence, predicts, ["extensions"], certain, "nvcc", remedy=step, repairs=repairs)


def _install(case: Case) -> str:
    which = f"CUDA {dotted(case.build.cuda)} toolkit" if case.build.cuda else "toolkit of torch's CUDA"
    return f"To build extensions, install the {which} and point CUDA_HOME at it."


@rule(
    "toolkit/missing",
    "There is no nvcc to build extensions with",
    remedy="Install the toolkit of torch's CUDA and point CUDA_HOME at it.",
    symptoms=[
        Prediction(
            "OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
            r"CUDA_HOME (environment variable is not set|does not exist)"
            r"|No such file or directory: '\S*nvcc'|nvcc: (command )?not found|nvcc was not found",
        )
    ],
    sources=[_CPP_EXTENSION],
)
def missing(case: Case) -> Outcomes:
    """torch looks in CUDA_HOME, CUDA_PATH, beside the nvcc on PATH, and in /usr/local/cuda."""
    if case.is_absent("toolkit.version") and case.build.accelerator == "cuda":
        where = f"{case.env.toolkit.path} has no nvcc" if case.env.toolkit.path else "no CUDA toolkit was found"
        yield _hit(missing.title, [where], _install(case))._replace(minor=True)


@rule(
    "toolkit/other-major",
    "nvcc is of another CUDA major than torch",
    remedy="Install the toolkit of torch's CUDA and point CUDA_HOME at it.",
    symptoms=[
        Prediction(
            "RuntimeError: The detected CUDA version (12.2) mismatches the version that was used to compile PyTorch",
            MISMATCH,
        ),
        DEEPSPEED,
        APEX,
        NVCC_FAILED,
    ],
    sources=[_CPP_EXTENSION, "https://github.com/deepspeedai/DeepSpeed/issues/2902"],
)
def other_major(case: Case) -> Outcomes:
    """torch refuses to build an extension with it. Training itself does not use nvcc, and is not affected."""
    nvcc, cuda = series(case.env.toolkit.version), case.build.cuda
    if nvcc and cuda and nvcc[0] != cuda[0]:
        text = (
            f"RuntimeError: The detected CUDA version ({dotted(nvcc)}) mismatches the version that was used to "
            f"compile PyTorch ({dotted(cuda)})."
        )
        evidence = [f"nvcc is {dotted(nvcc)}", f"{case.torch_name} has CUDA {dotted(cuda)}"]
        checked = not case.torch or case.torch >= _TORCH_COMPARES_FROM
        predicts = [Prediction(text, MISMATCH)] * checked + [DEEPSPEED, APEX, NVCC_FAILED]
        yield _hit("Extensions cannot be built: nvcc is for another CUDA", evidence, _install(case), predicts, checked)


@rule(
    "toolkit/other-minor",
    "nvcc is of another CUDA minor than torch",
    remedy="Nothing, unless an extension refuses it: then install the toolkit of torch's CUDA.",
    symptoms=[
        Prediction.literal("has a minor version mismatch with the version that was used to compile PyTorch"),
        APEX,
    ],
    sources=[_CPP_EXTENSION],
)
def other_minor(case: Case) -> Outcomes:
    """torch only warns. Apex alone insists on the same minor."""
    nvcc, cuda = series(case.env.toolkit.version), case.build.cuda
    if nvcc and cuda and nvcc[0] == cuda[0] and nvcc != cuda and case.uses("extensions", "apex"):
        evidence = [f"nvcc is {dotted(nvcc)}", f"{case.torch_name} has CUDA {dotted(cuda)}"]
        yield Hit("note", other_minor.title, evidence, features=["apex"], certain=False, cause="nvcc", fallback=True)


@rule(
    "toolkit/other-gpu",
    "nvcc cannot build for the GPU",
    remedy="Install a toolkit that knows this GPU and point CUDA_HOME at it.",
    symptoms=[
        Prediction(
            "nvcc fatal : Unsupported gpu architecture 'compute_89'",
            r"Unsupported gpu architecture|Unknown CUDA arch \S+ or GPU not supported"
            r"|not defined for option 'gpu-architecture'",
        )
    ],
    sources=[_CPP_EXTENSION, "https://github.com/facebookresearch/3detr/issues/59"],
)
def other_gpu(case: Case) -> Outcomes:
    """An extension is built for the GPUs that are present, unless TORCH_CUDA_ARCH_LIST names others."""
    nvcc = case.matrices.cuda.get(series(case.env.toolkit.version))
    unknown = [(gpu, capability) for gpu, capability in case.capabilities if nvcc and not nvcc.targets(capability)]
    if nvcc and unknown and not case.env.variable("TORCH_CUDA_ARCH_LIST"):
        gpus, (major, minor) = [gpu for gpu, _ in unknown], unknown[0][1]
        text = f"nvcc fatal : Unsupported gpu architecture 'compute_{major}{minor}'"
        span = f"{dotted(nvcc.lowest_capability)} to {dotted(nvcc.highest_capability)}"
        evidence = [*map(str, gpus), f"nvcc {dotted(nvcc.cuda)} builds for capabilities {span}"]
        predicts = [Prediction(text, other_gpu.symptoms[0].regex), NVCC_FAILED]
        # torch caps the target at its own newest kernels, which may be old enough for this nvcc.
        yield _hit(f"nvcc cannot build for {labels(gpus)}", evidence, other_gpu.remedy, predicts, certain=False)


@rule(
    "toolkit/gcc-too-new",
    "gcc is too new for nvcc",
    remedy="Install an older gcc and name it in CC and CXX.",
    symptoms=[
        Prediction(
            "error: #error -- unsupported GNU version! gcc versions later than 11 are not supported!",
            r"unsupported GNU version|current installed version of \S+ \(\S+\) is greater than the maximum",
        )
    ],
    sources=[_CPP_EXTENSION, "https://github.com/OpenDriveLab/DriveAdapter/issues/11"],
)
def gcc_too_new(case: Case) -> Outcomes:
    """Each toolkit's headers refuse any gcc that came after it."""
    nvcc, gcc = case.matrices.cuda.get(series(case.env.toolkit.version)), case.env.toolkit.gcc
    if nvcc and numbers(gcc)[:1] > (nvcc.max_gcc,) and case.env.host.os != "windows":
        text = f"error: #error -- unsupported GNU version! gcc versions later than {nvcc.max_gcc} are not supported!"
        evidence = [f"gcc is {gcc}", f"nvcc {dotted(nvcc.cuda)} takes gcc up to {nvcc.max_gcc}"]
        step = f"To build extensions, install gcc {nvcc.max_gcc} and name it in CC and CXX."
        predicts = [Prediction(text, gcc_too_new.symptoms[0].regex), NVCC_FAILED]
        yield _hit("Extensions cannot be built: gcc is too new for nvcc", evidence, step, predicts)


def _header_refusal(least: int) -> Prediction:
    if standard := _STANDARD_OF_GCC.get(least):
        text = f"error: #error C++{standard} or later compatible compiler is required to use PyTorch."
        return Prediction(text, r"C\+\+\d\d or later compatible compiler is required|You need C\+\+\d\d to compile")
    text = f"You're trying to build PyTorch with a too old version of GCC. We need GCC {least} or later."
    return Prediction(f'error: #error "{text}"', r"build PyTorch with a too old version of GCC")


def _unknown_flag(standard: int) -> Prediction:
    text = f"g++: error: unrecognized command line option '-std=c++{standard}'"
    return Prediction(text, r"unrecognized command.line option .{1,3}-std=c\+\+(1[47]|20)")


def _refusals(release: TorchRelease, gcc: int, least: int) -> list[Prediction]:
    """A gcc that does not know the standard's flag never reaches the headers."""
    if gcc < _GCC_WITH_CXX20_FLAG <= least:
        return [_unknown_flag(20)]
    if gcc < _GCC_WITH_CXX14_FLAG:
        return [_unknown_flag(17 if release.torch >= (2,) else 14), _header_refusal(least)]
    return [_header_refusal(least)]


def _release_of_headers(case: Case) -> TorchRelease | None:
    """This release, whoever built it. For any other version the one before it, since the least gcc only rises."""
    version, releases = release_numbers(case.env.torch.version), case.matrices.torch_releases
    if version in releases and not is_prerelease(case.env.torch.version):
        return releases[version]
    return next((releases[each] for each in reversed(releases) if each < version), None)


def _install_gcc(case: Case, least: int) -> str:
    nvcc = case.matrices.cuda.get(series(case.env.toolkit.version))
    if nvcc and nvcc.max_gcc < least:
        return f"Install gcc and g++ {least} or newer, name them in CC and CXX, and use a toolkit that takes them."
    span = f"{least} or newer (nvcc {dotted(nvcc.cuda)} takes up to {nvcc.max_gcc})" if nvcc else f"{least} or newer"
    return f"Install gcc and g++ {span} and name them in CC and CXX."


@rule(
    "toolkit/gcc-too-old",
    "gcc is too old for torch's headers",
    remedy="Install a newer gcc and g++ and name them in CC and CXX.",
    symptoms=[_header_refusal(11), _unknown_flag(20), _header_refusal(9)],
    sources=[_CPP_EXTENSION, pytorch_file("aten/src/ATen/ATen.h"), pytorch_file("torch/_inductor/cpp_builder.py")],
)
def gcc_too_old(case: Case) -> Outcomes:
    """Extensions, and the C++ that torch.compile writes for operations on the CPU, are built with torch's own C++
    standard and headers. Extensions need gcc 9 from torch 2.2.2, 10 from 2.12 and 11 from 2.14.
    """
    env, release, gcc = case.env, _release_of_headers(case), numbers(case.env.toolkit.gcc)
    if not (gcc and release and release.gcc) or env.host.os in ("windows", "macos"):
        return
    if gcc[0] >= release.gcc:
        if is_beyond(env, case.matrices) and case.uses("extensions"):
            yield Needs(f"the least gcc of {case.torch_name}: that release is newer than the matrices")
        return
    evidence = [f"gcc is {env.toolkit.gcc}", f"the headers of torch {dotted(release.torch)} need gcc {release.gcc}"]
    other_cxx = None if env.variable("CC") else env.variable("CXX")
    if other_cxx:
        evidence.append(f"CXX names {other_cxx}, which may be newer, but nvcc still calls gcc")
    step = _install_gcc(case, release.gcc)
    hit = Hit(
        "note",
        "Extensions cannot be built: gcc is too old for this torch",
        evidence,
        _refusals(release, gcc[0], release.gcc),
        ["extensions"],
        certain=not other_cxx and not is_beyond(env, case.matrices),
        cause="old-gcc",
        remedy=step,
        repairs=[Repair("manual", step)],
    )
    yield hit
    if release.compile_gcc and gcc[0] < release.compile_gcc and case.uses("compile") and not other_cxx:
        # A graph that stays on the GPU needs only triton's C launcher.
        yield hit._replace(
            summary="torch.compile cannot build its CPU kernels: gcc is too old for this torch",
            evidence=[
                evidence[0],
                f"torch {dotted(release.torch)} builds them with gcc {release.compile_gcc} or newer",
            ],
            predicts=_refusals(release, gcc[0], release.compile_gcc),
            features=["compile"],
            certain=False,
        )
