from envaudit.model.findings import Prediction
from envaudit.model.versions import series
from envaudit.rules.case import Case
from envaudit.rules.common.ptxas import in_use, ptxas_hit
from envaudit.rules.rule import Outcomes, rule


@rule(
    "triton/ptxas-too-new",
    "triton does not know the CUDA of the ptxas that it is given",
    needs=["binaries", "gpus", "driver.version"],
    remedy="Unset TRITON_PTXAS_PATH, or move to a torch with a newer triton.",
    symptoms=[
        Prediction.literal("RuntimeError: Triton only support CUDA 10.0 or higher", "Triton only support CUDA 10.0")
    ],
    sources=["https://github.com/triton-lang/triton/blob/v3.3.1/third_party/nvidia/backend/compiler.py"],
)
def too_new(case: Case) -> Outcomes:
    """triton picks a PTX version from its ptxas's CUDA, and a release knows only the majors that existed then. Its
    message says "or higher" all the same.
    """
    for assembler, gpus in in_use(case):
        cuda, highest = series(assembler.version), assembler.highest_major
        if cuda and highest and cuda[0] > highest:
            more = f"this triton knows CUDA up to {highest}"
            yield ptxas_hit(
                case, f"triton cannot use a ptxas from CUDA {cuda[0]}", assembler, gpus, more, too_new.symptoms[0]
            )
