from envaudit.model.findings import Prediction, Severity
from envaudit.rules.case import Case
from envaudit.rules.gpu.common import BAD_ORDINAL, left_out, subject, with_fault
from envaudit.rules.rule import Hit, Outcomes, rule

LOST = Prediction(
    "Unable to determine the device handle for GPU: GPU is lost.",
    r"Unable to determine the device handle for GPU|GPU is lost|fallen off the bus",
)


@rule(
    "gpu/lost",
    "A GPU has fallen off the bus",
    needs=["gpus.faults"],
    remedy="Power-cycle the machine. If the GPU is lost again, check its power, seating and cooling.",
    symptoms=[LOST],
    sources=["https://github.com/NVIDIA/open-gpu-kernel-modules/issues/387"],
)
def lost(case: Case) -> Outcomes:
    """The driver still counts the GPU and cannot reach it. That can keep CUDA from starting on the others too."""
    if indices := with_fault(case, "lost"):
        severity: Severity = "warning" if left_out(case).issuperset(indices) else "error"
        summary, evidence = f"{subject(indices)} is lost", ["NVML cannot reach it"]
        yield Hit(severity, summary, evidence, [LOST, BAD_ORDINAL], cause="gpu-count").by_hand(lost.remedy)
