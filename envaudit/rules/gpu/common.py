"""For the rules on GPUs that are lost, faulty, hidden or too few."""

from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, spans
from envaudit.rules.visibility import model_of, named_devices

BAD_ORDINAL = Prediction("RuntimeError: CUDA error: invalid device ordinal", r"invalid device ordinal")
BUSY = Prediction(
    "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    r"CUDA-capable device(s|\(s\)) (is/)?are busy or unavailable",
)
NVML = "https://docs.nvidia.com/deploy/nvml-api/index.html"
UNHIDE = "Unset CUDA_VISIBLE_DEVICES or set it to GPUs that exist. Start a container with its GPUs."
UNHIDE_IN_IMAGE = "Take CUDA_VISIBLE_DEVICES out of the image's ENV, or set it to GPUs as the container starts."


def with_fault(case: Case, fault: str) -> list[int]:
    return [index for index, gpu in enumerate(case.env.gpus or ()) if fault in (gpu.faults or ())]


def left_out(case: Case) -> set[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves out, while CUDA offers all that it names."""
    named = named_devices(case.env.variable("CUDA_VISIBLE_DEVICES") or "")
    if not named or case.visible.devices != len(named):
        return set()
    # CUDA numbers the GPUs without a lost one, so only its own count shows that it started.
    doubted = [] if case.env.driver.visible_gpus else with_fault(case, "lost")
    return set(range(len(case.env.gpus or ()))) - {*case.offered, *doubted}


def subject(indices: list[int]) -> str:
    """To start a sentence whose verb is singular."""
    return f"Each of GPUs {spans(indices)}" if len(indices) > 1 else f"GPU {indices[0]}"


def unjudged_gpus(case: Case) -> dict[int, str]:
    """The names of the GPUs of which CUDA offers none of the same model."""
    models = {model_of(gpu) for gpu in case.offered.values()}
    gpus = enumerate(case.env.gpus or ())
    return {index: gpu.name for index, gpu in gpus if gpu.name and model_of(gpu) not in models}
