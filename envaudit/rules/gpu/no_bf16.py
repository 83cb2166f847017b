from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, labels
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule


@rule(
    "gpu/no-bf16",
    "The GPU has no native bfloat16",
    needs=["gpus"],
    only_if=["bf16"],
    repaired_by=[],
    remedy="Use float16 with a gradient scaler on this GPU.",
    symptoms=[
        Prediction(
            "RuntimeError: Current CUDA Device does not support bfloat16. Please switch dtype to float16.",
            r"CUDA Device does not support bfloat16|Bfloat16 is only supported on GPUs with compute capability"
            r"|Your setup doesn't support bf16",
        ),
        Prediction.literal("does not support bfloat16 compilation natively, skipping"),
        Prediction("Feature '.bf16' requires .target sm_80 or higher", r"bf16.{0,20} requires \.target sm_80"),
    ],
    sources=[pytorch_file("torch/amp/autocast_mode.py"), pytorch_file("torch/_inductor/compile_fx.py")],
)
def no_bf16(case: Case) -> Outcomes:
    """bfloat16 needs capability 8.0. Below that, older torch refuses it, and newer torch emulates it slowly."""
    gpus = [gpu for gpu, capability in case.capabilities if capability < (8, 0)]
    if gpus:
        summary = f"There is no native bfloat16 on {labels(gpus)}"
        yield Hit("warning", summary, [f"{gpu}; it needs sm_80" for gpu in gpus], features=["bf16"], certain=False)
