from typing import NamedTuple

from envaudit.model.findings import Prediction, Severity
from envaudit.rules.case import Case, spans
from envaudit.rules.common.driver_status import CUDA_NOT_READY, NO_GPUS
from envaudit.rules.common.gpu_state import BUSY, NVML, is_left_out, manual, named, with_fault
from envaudit.rules.rule import Outcomes, rule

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
    needs=["driver.cuda_status"],
    remedy=_RESET,
    symptoms=[ECC],
    sources=[_MEMORY_ERRORS, NVML],
)
def faulty(case: Case) -> Outcomes:
    """Bad memory can stay in use until the GPU is reset, and kills the job that touches it. Rows that await remapping
    are already out of use.
    """
    for name, fault in _FAULTS.items():
        explained = name == "fabric-not-ready" and case.env.driver.cuda_status == CUDA_NOT_READY
        if not explained and (indices := with_fault(case, name)):
            summary = f"{named(indices)} {fault.meaning}"
            severity = _MILDER[fault.severity] if is_left_out(case).issuperset(indices) else fault.severity
            hit = manual(severity, summary, f"NVML reports {name} for GPU {spans(indices)}", fault.step)
            yield hit._replace(predicts=fault.predicts, cause="gpu-memory" if ECC in fault.predicts else None)
