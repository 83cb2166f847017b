from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, numbers, series
from envaudit.rules.case import Case
from envaudit.rules.rule import Outcomes, rule
from envaudit.rules.toolkit.common import CPP_EXTENSION, NVCC_FAILED, build_hit, unlisted_nvcc


@rule(
    "toolkit/gcc-too-new",
    "gcc is too new for nvcc",
    needs=["toolkit.version", "toolkit.gcc"],
    remedy="Install an older gcc and name it in CC and CXX.",
    symptoms=[
        Prediction(
            "error: #error -- unsupported GNU version! gcc versions later than 11 are not supported!",
            r"unsupported GNU version|current installed version of \S+ \(\S+\) is greater than the maximum",
        )
    ],
    sources=[CPP_EXTENSION, "https://github.com/OpenDriveLab/DriveAdapter/issues/11"],
)
def gcc_too_new(case: Case) -> Outcomes:
    """Each toolkit's headers refuse any gcc that came after it."""
    yield from unlisted_nvcc(case)
    nvcc, gcc = case.matrices.cuda.get(series(case.env.toolkit.version)), case.env.toolkit.gcc
    if nvcc and numbers(gcc)[:1] > (nvcc.max_gcc,) and case.env.host.os != "windows":
        text = f"error: #error -- unsupported GNU version! gcc versions later than {nvcc.max_gcc} are not supported!"
        evidence = [f"gcc is {gcc}", f"nvcc {dotted(nvcc.cuda)} takes gcc up to {nvcc.max_gcc}"]
        step = f"To build extensions, install gcc {nvcc.max_gcc} and name it in CC and CXX."
        predicts = [Prediction(text, gcc_too_new.symptoms[0].regex), NVCC_FAILED]
        yield build_hit("Extensions cannot be built: gcc is too new for nvcc", evidence, predicts).by_hand(step)
