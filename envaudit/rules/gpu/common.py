"""GPUs that are lost, faulty, hidden or too few, and features that a GPU lacks."""

from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.rules.case import Case, spans
from envaudit.rules.rule import Hit
from envaudit.rules.visibility import model_of, named_devices

BAD_ORDINAL = Prediction("RuntimeError: CUDA error: invalid device ordinal", r"invalid device ordinal")
BUSY = Prediction(
    "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    r"CUDA-capable device(s|\(s\)) (is/)?are busy or unavailable",
)
NVML = "https://docs.nvidia.com/deploy/nvml-api/index.html"
OUT_OF_THE_IMAGE = "Take CUDA_VISIBLE_DEVICES out of the image's ENV, or set it to GPUs as the container starts."


def with_fault(case: Case, fault: str) -> list[int]:
    return [index for index, gpu in enumerate(case.env.gpus or ()) if fault in (gpu.faults or ())]


def is_left_out(case: Case) -> set[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves out, while CUDA offers all that it names."""
    named = named_devices(case.env.variable("CUDA_VISIBLE_DEVICES") or "")
    if not named or case.offer.devices != len(named):
        return set()
    # CUDA numbers the GPUs without a lost one, so only its own count shows that it started.
    doubted = [] if case.env.driver.visible_gpus else with_fault(case, "lost")
    return set(range(len(case.env.gpus or ()))) - {*case.offered, *doubted}


def named(indices: list[int]) -> str:
    return f"each of GPUs {spans(indices)}" if indices[1:] else f"GPU {indices[0]}"


def manual(severity: Severity, summary: str, evidence: str, step: str, cause: str | None = None) -> Hit:
    summary = summary[0].upper() + summary[1:]
    return Hit(severity, summary, [evidence], cause=cause, remedy=step, repairs=[Repair("manual", step)])


def unjudged_reason(case: Case) -> dict[int, str]:
    """The names of the GPUs of which CUDA offers none of the same model."""
    models = {model_of(gpu) for gpu in case.offered.values()}
    gpus = enumerate(case.env.gpus or ())
    return {index: gpu.name for index, gpu in gpus if gpu.name and model_of(gpu) not in models}
