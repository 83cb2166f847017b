from envaudit.model.findings import Prediction
from envaudit.model.versions import series
from envaudit.rules.case import Case
from envaudit.rules.rule import Outcomes, rule
from envaudit.rules.triton import ptxas


@rule(
    "triton/ptxas-too-new",
    "triton does not know the CUDA of the ptxas that it is given",
    needs=["damage", "host.variables", "gpus"],
    remedy="Unset TRITON_PTXAS_PATH, or move to a torch with a newer triton.",
    symptoms=[
        Prediction.literal("RuntimeError: Triton only support CUDA 10.0 or higher", "Triton only support CUDA 10.0")
    ],
    sources=["https://github.com/triton-lang/triton/blob/v3.3.1/third_party/nvidia/backend/compiler.py"],
)
def ptxas_too_new(case: Case) -> Outcomes:
    """triton picks a PTX version from its ptxas's CUDA, and a release knows only the majors that existed then. Its
    message says "or higher" all the same.
    """
    yield from ptxas.unknown(case)
    for assembler, gpus in ptxas.in_use(case):
        cuda, highest = series(assembler.version), assembler.highest_major
        if cuda and highest and cuda[0] > highest:
            detail = f"this triton knows CUDA up to {highest}"
            yield ptxas.hit(case, f"triton cannot use a ptxas from CUDA {cuda[0]}", assembler, gpus, detail)
