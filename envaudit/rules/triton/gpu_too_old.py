from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, labels
from envaudit.rules.common.gpu_kernels import served
from envaudit.rules.rule import Outcomes, rule
from envaudit.rules.triton.common import INDUCTOR_ERRORS, compiles_for_gpu, triton_hit


@rule(
    "triton/gpu-too-old",
    "The GPU is too old for torch.compile",
    needs=["torch.version", "gpus"],
    repaired_by=[],
    remedy="Do not use torch.compile on this GPU: TORCH_COMPILE_DISABLE=1 turns it off.",
    symptoms=[
        Prediction(
            "RuntimeError: Found Tesla P100 which is too old to be supported by the triton GPU compiler",
            r"too old to be supported by the triton GPU compiler|GPUTooOldForTriton|Triton only supports devices of",
        )
    ],
    sources=[INDUCTOR_ERRORS],
)
def gpu_too_old(case: Case) -> Outcomes:
    """torch.compile refuses GPUs below capability 7.0."""
    gpus = [
        gpu for gpu, capability in case.capabilities if capability < (7, 0) and served(case, capability) is not False
    ]
    if gpus and compiles_for_gpu(case):
        text = f"RuntimeError: Found {gpus[0].name} which is too old to be supported by the triton GPU compiler"
        predicts = [Prediction(text, gpu_too_old.symptoms[0].regex)]
        evidence = [f"{gpu}; triton needs sm_70" for gpu in gpus]
        yield triton_hit(f"torch.compile cannot run on {labels(gpus)}", evidence, predicts)._replace(package=None)
