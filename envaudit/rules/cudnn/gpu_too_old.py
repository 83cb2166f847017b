from envaudit.knowledge.compatibility import cudnn_that_dropped
from envaudit.knowledge.torch import release_numbers
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, labels
from envaudit.rules.common.gpu_kernels import EXECUTION_FAILED, NO_KERNEL_IMAGE, served
from envaudit.rules.common.load_faults import CONVOLUTIONS
from envaudit.rules.cudnn.common import ARCH_MISMATCH, TORCH_CUDNN_CHECK, dotted_version
from envaudit.rules.rule import Hit, Outcomes, rule

BELOW_TURING = Prediction(
    "RuntimeError: cuDNN version 91900 is not compatible with devices with SM < 7.5.",
    r"cuDNN version \d+ is not compatible with devices with SM",
)
_TORCH_CHECKS_GPU_FROM = (2, 10)


@rule(
    "cudnn/gpu-too-old",
    "cuDNN has dropped the GPU",
    needs=["cudnn.version", "gpus"],
    remedy="Install a torch build with an older cuDNN, or hide that GPU with CUDA_VISIBLE_DEVICES.",
    symptoms=[BELOW_TURING, ARCH_MISMATCH],
    sources=[TORCH_CUDNN_CHECK, "https://github.com/immich-app/immich/pull/23110"],
)
def gpu_too_old(case: Case) -> Outcomes:
    """Turing (capability 7.5) is the oldest generation that cuDNN 9.11 and later run on. torch 2.10 and later refuse
    cuDNN if any visible GPU is older, even where the job uses only the newer ones.
    """
    version = dotted_version(case.env.cudnn.version) or _certainly_at_least(case)
    if not version or case.build.accelerator not in (None, "cuda") or case.is_absent("torch"):
        return
    dropped = {gpu: line for gpu, has in case.capabilities if (line := cudnn_that_dropped(version, has, case.matrices))}
    if not dropped:
        return
    gpus = list(dropped)
    lowest = dropped[gpus[0]].lowest_capability
    major, minor, patch = release_numbers(version)
    number = major * 10000 + minor * 100 + patch
    text = f"RuntimeError: cuDNN version {number} is not compatible with devices with SM < 7.5."
    predicts = [ARCH_MISMATCH, EXECUTION_FAILED, NO_KERNEL_IMAGE]
    if lowest == (7, 5) and (case.torch >= _TORCH_CHECKS_GPU_FROM or not case.torch):
        predicts.insert(0, Prediction(text, BELOW_TURING.regex))
    no_kernels = any(gpu.capability and served(case, gpu.capability) is False for gpu in gpus)
    yield Hit(
        "warning",
        f"cuDNN {version} cannot run on {labels(gpus)}",
        [*map(str, gpus), f"cuDNN {version} needs capability {lowest[0]}.{lowest[1]}"],
        predicts,
        features=CONVOLUTIONS,
        cause="kernels" if no_kernels else "cudnn-kernels",
        fallback=no_kernels,
    )


def _certainly_at_least(case: Case) -> str | None:
    """Where a build's row lacks its cuDNN but has no kernels below Turing, the default build's cuDNN stands in."""
    if not case.build.release or served(case, (7, 0)):
        return None
    rows = case.matrices.builds_of(case.build.release.torch)
    return next((row.cudnn for row in rows if row.index_name == "pypi" and row.cudnn), None)
