"""The driver's version against torch's CUDA and against the GPUs."""

from envaudit.model.findings import Prediction
from envaudit.model.versions import Series
from envaudit.rules.case import Case
from envaudit.rules.common.cuda_compat import forward_compatible_cuda

MINOR_COMPATIBILITY = "https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html"
INSUFFICIENT = Prediction(
    "CUDA error: CUDA driver version is insufficient for CUDA runtime version",
    r"driver version is insufficient for CUDA runtime|cudaErrorInsufficientDriver",
)
NO_DEVICES = Prediction("No devices were found", r"\bNo devices were found")


def describe_driver(case: Case) -> str:
    version = case.env.driver.version
    return f"driver {version}" if version else "the driver"


def supported_cuda(case: Case) -> Series | None:
    """The newest CUDA that the driver will support, with the help of an image's cuda-compat."""
    return max(filter(None, (case.driver_cuda, forward_compatible_cuda(case))), default=None)
