from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, labels
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule


@rule(
    "gpu/no-fp8",
    "The GPU has no FP8",
    needs=["gpus"],
    only_if=["fp8"],
    repaired_by=[],
    remedy="Use bfloat16 or float16 on this GPU.",
    symptoms=[
        Prediction(
            "RuntimeError: torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9",
            r"_scaled_mm is only supported on (CUDA )?devices with compute capability",
        ),
        Prediction("type fp8e4nv not supported in this architecture", r"fp8e4nv.{0,20} not supported"),
        Prediction.literal("Device compute capability 8.9 or higher required for FP8 execution."),
    ],
    sources=[pytorch_file("aten/src/ATen/native/cuda/ScaledBlas.cpp")],
)
def no_fp8(case: Case) -> Outcomes:
    """FP8 matrix products need capability 8.9. Merely storing tensors in FP8 works anywhere."""
    gpus = [gpu for gpu, capability in case.capabilities if capability < (8, 9)]
    if gpus:
        summary = f"There is no FP8 arithmetic on {labels(gpus)}"
        yield Hit("warning", summary, [f"{gpu}; it needs sm_89" for gpu in gpus], features=["fp8"])
