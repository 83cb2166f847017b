from envaudit.model.architectures import Coverage, describe
from envaudit.rules.case import Case, labels
from envaudit.rules.common.compiled_kernels import gpus_with
from envaudit.rules.common.gpu_kernels import EXECUTION_FAILED, NO_KERNEL_IMAGE
from envaudit.rules.common.load_faults import CONVOLUTIONS
from envaudit.rules.cudnn.common import ARCH_MISMATCH, TORCH_CUDNN_CHECK
from envaudit.rules.rule import Hit, Needs, Outcomes, rule


@rule(
    "cudnn/no-kernels",
    "cuDNN has no kernels for the GPU",
    needs=["binaries", "gpus"],
    repaired_by=["torch"],
    remedy="Install a cuDNN, or a torch build with one, that supports this GPU.",
    symptoms=[ARCH_MISMATCH],
    sources=[TORCH_CUDNN_CHECK],
)
def no_kernels(case: Case) -> Outcomes:
    """cuDNN has its own list of targets, whatever torch was built for."""
    cudnn = case.env.binaries.library("cudnn") if case.env.binaries else None
    if cudnn and not cudnn.architectures:
        yield Needs("cuDNN's list of kernels", listed=False)
    elif cudnn and cudnn.architectures and (gpus := gpus_with(case, cudnn.architectures, Coverage.NONE)):
        name = f"cuDNN {cudnn.version or ''}".rstrip()
        yield Hit(
            "warning",
            f"{name} has no kernels for {labels(gpus)}",
            [*map(str, gpus), f"{name} was built for {describe(cudnn.architectures)}"],
            [ARCH_MISMATCH, EXECUTION_FAILED, NO_KERNEL_IMAGE],
            features=CONVOLUTIONS,
            cause="cudnn-kernels",
            fallback=True,
        )
