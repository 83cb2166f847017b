"""The system's nvcc and gcc, which count only when code is built: torch brings its own CUDA libraries."""

from collections.abc import Sequence

from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file

APEX = Prediction.literal(
    "RuntimeError: Cuda extensions are being compiled with a version of Cuda that does not match the version used to "
    "compile Pytorch binaries.",
    "being compiled with a version of Cuda that does not match",
)
NVCC_FAILED = Prediction("error: command 'nvcc' failed with exit code 1", r"command '\S*nvcc(\.exe)?' failed with exit")
CPP_EXTENSION = pytorch_file("torch/utils/cpp_extension.py")


def build_hit(
    summary: str, evidence: Sequence[str], predicts: Sequence[Prediction] | None = None, *, certain: bool = True
) -> Hit:
    """A note, until the job is seen to build extensions."""
    return Hit("note", summary, evidence, predicts, features=["extensions"], certain=certain, cause="nvcc")


def unlisted_nvcc(case: Case) -> Outcomes:
    nvcc = series(case.env.toolkit.version)
    if nvcc and not case.matrices.cuda.get(nvcc):
        yield Needs(f"the limits of nvcc {dotted(nvcc)}: the matrices do not list it", listed=False)


def install_matching_toolkit(case: Case) -> str:
    which = f"CUDA {dotted(case.build.cuda)} toolkit" if case.build.cuda else "toolkit of torch's CUDA"
    return f"To build extensions, install the {which} and point CUDA_HOME at it."
