from envaudit.model.findings import Prediction, Severity
from envaudit.rules.case import Case
from envaudit.rules.common.gpu_state import BAD_ORDINAL, is_left_out, manual, named, with_fault
from envaudit.rules.rule import Outcomes, rule

LOST = Prediction(
    "Unable to determine the device handle for GPU: GPU is lost.",
    r"Unable to determine the device handle for GPU|GPU is lost|fallen off the bus",
)


@rule(
    "gpu/lost",
    "A GPU has fallen off the bus",
    needs=["driver.cuda_status"],
    remedy="Power-cycle the machine. If the GPU is lost again, check its power, seating and cooling.",
    symptoms=[LOST],
    sources=["https://github.com/NVIDIA/open-gpu-kernel-modules/issues/387"],
)
def lost(case: Case) -> Outcomes:
    """The driver still counts the GPU and cannot reach it. That can keep CUDA from starting on the others too."""
    if indices := with_fault(case, "lost"):
        severity: Severity = "warning" if is_left_out(case).issuperset(indices) else "error"
        hit = manual(severity, f"{named(indices)} is lost", "NVML cannot reach it", lost.remedy, "gpu-count")
        yield hit._replace(predicts=[LOST, BAD_ORDINAL])
