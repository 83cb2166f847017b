from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.gpu_kernels import unknown_cuda
from envaudit.rules.rule import Hit, Outcomes, rule
from envaudit.rules.toolkit.common import APEX, CPP_EXTENSION


@rule(
    "toolkit/other-minor",
    "nvcc is of another CUDA minor than torch",
    needs=["torch.version", "toolkit.version"],
    only_if=["extensions", "apex"],
    remedy="Nothing, unless an extension refuses it: then install the toolkit of torch's CUDA.",
    symptoms=[
        Prediction.literal("has a minor version mismatch with the version that was used to compile PyTorch"),
        APEX,
    ],
    sources=[CPP_EXTENSION],
)
def other_minor(case: Case) -> Outcomes:
    """torch only warns. Apex alone insists on the same minor."""
    yield from unknown_cuda(case)
    nvcc, cuda = series(case.env.toolkit.version), case.build.cuda
    if nvcc and cuda and nvcc[0] == cuda[0] and nvcc != cuda:
        evidence = [f"nvcc is {dotted(nvcc)}", f"{case.torch_name} has CUDA {dotted(cuda)}"]
        yield Hit("note", other_minor.title, evidence, features=["apex"], certain=False, cause="nvcc", fallback=True)
