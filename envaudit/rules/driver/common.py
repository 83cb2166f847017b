"""What the driver answered when it was started. All of these share one cause: CUDA does not start."""

from collections.abc import Sequence

from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, pytorch_file

NVML_NOT_LOADED, NVML_MISMATCH = 9, 18
CUDA_STUB, CUDA_NO_DEVICE, CUDA_NOT_READY, CUDA_MISMATCH, CUDA_COMPAT, CUDA_UNKNOWN = 34, 100, 802, 803, 804, 999
TORCH_SOURCE = pytorch_file("c10/cuda/CUDAFunctions.cpp")
CUDA_CODES = "https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__TYPES.html"
NO_DRIVER = Prediction("RuntimeError: Found no NVIDIA driver on your system.", r"Found no NVIDIA driver on your system")
NO_GPUS = Prediction(
    "RuntimeError: No CUDA GPUs are available",
    r"No CUDA GPUs are available|no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE|no GPUs found",
)


def start_error(code: int, text: str, name: str) -> Prediction:
    """People quote the codes from 802 on by their number alone. The others could be any program's."""
    by_number = rf"|\b(Error|cudaError|CUDA failure):? {code}\b" * (code >= CUDA_NOT_READY)
    return Prediction(
        f"Unexpected error from cudaGetDeviceCount(). ... Error {code}: {text}",
        f"{text}|CUDA_ERROR_{name}{by_number}",
    )


def start_hit(
    summary: str,
    evidence: Sequence[str],
    step: str,
    predicts: Sequence[Prediction] | None = None,
    severity: Severity = "error",
) -> Hit:
    repairs = [Repair("manual", step)]
    return Hit(severity, summary, evidence, predicts, cause="cuda-start", remedy=step, repairs=repairs)


def library_folder(case: Case) -> list[Repair]:
    """The item of LD_LIBRARY_PATH that brings the libcuda in use, as a repair."""
    library = case.env.driver.library or ""
    items = (case.env.variable("LD_LIBRARY_PATH") or "").split(":")
    folder = library.rpartition("/")[0]
    return [Repair("drop-path", "LD_LIBRARY_PATH", item) for item in items if item and item.rstrip("/") == folder][:1]


def loaded_library(case: Case) -> list[str]:
    driver = case.env.driver
    facts = (("the libcuda in use is", driver.library), ("the loaded kernel module is", driver.kernel_module))
    return [f"{what} {value}" for what, value in facts if value]
