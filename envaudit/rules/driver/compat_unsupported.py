from envaudit.rules.case import Case
from envaudit.rules.common.driver_status import (
    CUDA_COMPAT,
    TORCH_SOURCE,
    library_folder,
    loaded_library,
    start_error,
    start_hit,
)
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Outcomes, rule


@rule(
    "driver/compat-unsupported",
    "A forward-compatibility libcuda is loaded on a GPU that cannot use it",
    needs=["driver.cuda_status"],
    probe=GPU_WORK,
    remedy="Take the cuda-compat folder off the search path; if none is on it, the driver was upgraded: reboot.",
    symptoms=[
        start_error(
            CUDA_COMPAT, "forward compatibility was attempted on non supported HW", "COMPAT_NOT_SUPPORTED_ON_DEVICE"
        )
    ],
    sources=["https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html", TORCH_SOURCE],
)
def compat_unsupported(case: Case) -> Outcomes:
    """A libcuda newer than the kernel module works on datacenter GPUs only. Elsewhere it comes from an image's
    cuda-compat folder, or from a driver upgrade that still awaits its reboot.
    """
    if case.env.driver.cuda_status != CUDA_COMPAT:
        return
    evidence = ["cuInit answers 804", *loaded_library(case)]
    hit = start_hit(
        "libcuda is newer than the kernel module, on a GPU that refuses that", evidence, compat_unsupported.remedy
    )
    if repairs := library_folder(case):
        hit = hit._replace(remedy=f"Take {repairs[0].value} out of LD_LIBRARY_PATH.", repairs=repairs)
    yield hit
