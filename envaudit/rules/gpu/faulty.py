from typing import NamedTuple

from envaudit.model.findings import Prediction, Severity
from envaudit.rules.case import Case, spans
from envaudit.rules.common.driver import NO_GPUS, CuInit
from envaudit.rules.gpu.common import BUSY, NVML, left_out, subject, with_fault
from envaudit.rules.rule import Hit, Outcomes, rule

ECC = Prediction("CUDA error: uncorrectable ECC error encountered", r"uncorrectable ECC error")
_MEMORY_ERRORS = "https://docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt/index.html"


class _Fault(NamedTuple):
    severity: Severity
    meaning: str
    step: str
    predicts: tuple[Prediction, ...]


_MILDER: dict[Severity, Severity] = {"error": "warning", "warning": "note", "note": "note"}
_RESET = "As root, with no job running: nvidia-smi --gpu-reset, or reboot."
_FAULTS = {
    "reset-required": _Fault("error", "needs a reset", _RESET, (BUSY,)),
    "no-permission": _Fault("warning", "may not be opened by this user", "Grant access to /dev/nvidia*.", (NO_GPUS,)),
    "remap-failed": _Fault("warning", "has bad memory that could not be remapped", "Have the GPU replaced.", (ECC,)),
    "uncorrected-ecc": _Fault("warning", "has had an uncorrected memory error", _RESET, (ECC,)),
    "retirement-pending": _Fault("warning", "has bad memory pages awaiting retirement", _RESET, (ECC,)),
    "remap-pending": _Fault("note", "has bad memory rows, set aside until a reset remaps them", _RESET, ()),
    "fabric-not-ready": _Fault("warning", "has not joined the NVLink fabric", "Restart nvidia-fabricmanager.", ()),
}


@rule(
    "gpu/faulty",
    "A GPU has a pending hardware fault",
    needs=["gpus.faults"],
    remedy=_RESET,
    symptoms=[ECC],
    sources=[_MEMORY_ERRORS, NVML],
)
def faulty(case: Case) -> Outcomes:
    """Bad memory can stay in use until the GPU is reset, and kills the job that touches it. Rows that await remapping
    are already out of use.
    """
    for name, fault in _FAULTS.items():
        explained = name == "fabric-not-ready" and case.env.driver.cuda_status == CuInit.SYSTEM_NOT_READY
        if not explained and (indices := with_fault(case, name)):
            yield Hit(
                _MILDER[fault.severity] if left_out(case).issuperset(indices) else fault.severity,
                f"{subject(indices)} {fault.meaning}",
                [f"NVML reports {name} for GPU {spans(indices)}"],
                fault.predicts,
                cause="gpu-memory" if ECC in fault.predicts else None,
            ).by_hand(fault.step)
