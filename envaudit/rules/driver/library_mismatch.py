from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.driver_status import (
    CUDA_MISMATCH,
    NVML_MISMATCH,
    TORCH_SOURCE,
    library_folder,
    loaded_library,
    start_error,
    start_hit,
)
from envaudit.rules.rule import Outcomes, rule

NVML_VERSION_MISMATCH = Prediction(
    "Failed to initialize NVML: Driver/library version mismatch",
    r"Driver/library version mismatch|NVMLError_LibRmVersionMismatch|NVRM: API mismatch"
    r"|kernel version \S+ does not match DSO version",
)


@rule(
    "driver/library-mismatch",
    "The driver's libraries and its kernel module differ",
    needs=["driver.cuda_status"],
    remedy="Reboot, so that the module of the installed driver loads. If that does not help, reinstall the driver.",
    symptoms=[
        start_error(
            CUDA_MISMATCH, "system has unsupported display driver / cuda driver combination", "SYSTEM_DRIVER_MISMATCH"
        ),
        NVML_VERSION_MISMATCH,
    ],
    sources=["https://github.com/NVIDIA/nvidia-docker/issues/1256", TORCH_SOURCE],
)
def library_mismatch(case: Case) -> Outcomes:
    """The libraries were upgraded under the loaded module, often by an unattended upgrade, or another driver's
    libcuda comes first on the search path.
    """
    driver = case.env.driver
    nvml, cuda = driver.nvml_status == NVML_MISMATCH, driver.cuda_status == CUDA_MISMATCH
    if not nvml and not cuda:
        return
    evidence = (
        ["NVML answers: Driver/library version mismatch"] * nvml + ["cuInit answers 803"] * cuda + loaded_library(case)
    )
    hit = start_hit("The driver's libraries do not match its kernel module", evidence, library_mismatch.remedy)
    if driver.cuda_status == 0:  # NCCL starts NVML; plain CUDA does not
        hit = hit._replace(severity="warning", predicts=[NVML_VERSION_MISMATCH], features=["distributed"])
    elif not nvml and (repairs := library_folder(case)):
        hit = hit._replace(remedy=f"Take {repairs[0].value} out of LD_LIBRARY_PATH.", repairs=repairs)
    yield hit
