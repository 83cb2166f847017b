from envaudit.knowledge.build import is_beyond
from envaudit.knowledge.torch import TorchRelease, release_numbers
from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, is_prerelease, numbers, series
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule
from envaudit.rules.toolkit.common import CPP_EXTENSION

_GCC_WITH_CXX14_FLAG, _GCC_WITH_CXX20_FLAG = 5, 10
_STANDARD_OF_GCC = {7: 17, 11: 20}
"""Where one of these is a release's least gcc, its headers test for the standard, and not for gcc's version."""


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
    needs=["torch.version", "toolkit.gcc"],
    remedy="Install a newer gcc and g++ and name them in CC and CXX.",
    symptoms=[_header_refusal(11), _unknown_flag(20), _header_refusal(9)],
    sources=[CPP_EXTENSION, pytorch_file("aten/src/ATen/ATen.h"), pytorch_file("torch/_inductor/cpp_builder.py")],
)
def gcc_too_old(case: Case) -> Outcomes:
    """Extensions, and the C++ that torch.compile writes for operations on the CPU, are built with torch's own C++
    standard and headers. Extensions need gcc 9 from torch 2.2.2, 10 from 2.12 and 11 from 2.14.
    """
    env, release = case.env, _release_of_headers(case)
    if not (numbers(env.toolkit.gcc) and release and release.gcc) or env.host.os in ("windows", "macos"):
        return
    # nvcc compiles .cu files with gcc, and g++ compiles the rest. Where g++ was not read, it is taken to match gcc.
    gcc = numbers(env.toolkit.gcc)[0]
    gxx = numbers(env.toolkit.gxx)[0] if numbers(env.toolkit.gxx) else gcc
    if min(gcc, gxx) >= release.gcc:
        if is_beyond(env, case.matrices):
            what = f"the least gcc of {case.torch_name}: that release is newer than the matrices"
            yield Needs(what, listed=case.uses("extensions"))
        return
    found = f"gcc is {env.toolkit.gcc}" if gcc == gxx else f"gcc is {env.toolkit.gcc}, and g++ is {env.toolkit.gxx}"
    evidence = [found, f"the headers of torch {dotted(release.torch)} need gcc {release.gcc}"]
    unread_cxx = None if env.toolkit.gxx or env.variable("CC") else env.variable("CXX")
    if unread_cxx:
        evidence.append(f"CXX names {unread_cxx}, which may be newer, but nvcc still calls gcc")
    hit = Hit(
        "note",
        "Extensions cannot be built: gcc is too old for this torch",
        evidence,
        _refusals(release, min(gcc, gxx), release.gcc),
        features=["extensions"],
        certain=gxx < release.gcc and not unread_cxx and not is_beyond(env, case.matrices),
        cause="old-gcc",
    ).by_hand(_install_gcc(case, release.gcc))
    yield hit
    if release.compile_gcc and gxx < release.compile_gcc and case.uses("compile") and not unread_cxx:
        # A graph that stays on the GPU needs only triton's C launcher.
        yield hit._replace(
            summary="torch.compile cannot build its CPU kernels: gcc is too old for this torch",
            evidence=[found, f"torch {dotted(release.torch)} builds them with gcc {release.compile_gcc} or newer"],
            predicts=_refusals(release, gxx, release.compile_gcc),
            features=["compile"],
            certain=False,
        )
