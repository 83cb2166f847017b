"""The driver: the CUDA that it supports, what it answers when it starts, and the errors that follow."""

from enum import IntEnum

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
NO_GPUS = Prediction(
    "RuntimeError: No CUDA GPUs are available",
    r"No CUDA GPUs are available|no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE|no GPUs found",
)
CUDA_START = "cuda-start"
"""The cause that all hits share which keep CUDA from starting."""


class CuInit(IntEnum):
    """The answers of `cuInit` that have a rule of their own, named as in CUDA's `CUresult`."""

    STUB_LIBRARY = 34
    NO_DEVICE = 100
    SYSTEM_NOT_READY = 802
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804


def describe_driver(case: Case) -> str:
    version = case.env.driver.version
    return f"driver {version}" if version else "the driver"


def supported_cuda(case: Case) -> Series | None:
    """The newest CUDA that the driver will support, with the help of an image's cuda-compat."""
    return max(filter(None, (case.driver_cuda, forward_compatible_cuda(case))), default=None)
