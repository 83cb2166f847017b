from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.driver import CuInit
from envaudit.rules.driver import common
from envaudit.rules.rule import Outcomes, rule

_UNSUPPORTED = "system has unsupported display driver / cuda driver combination"
NVML_VERSION_MISMATCH = Prediction(
    "Failed to initialize NVML: Driver/library version mismatch",
    r"Driver/library version mismatch|NVMLError_LibRmVersionMismatch|NVRM: API mismatch"
    r"|kernel version \S+ does not match DSO version",
)


@rule(
    "driver/library-mismatch",
    "The driver's libraries and its kernel module differ",
    needs=["driver.cuda_status", "driver.nvml_status"],
    remedy="Reboot, so that the module of the installed driver loads. If that does not help, reinstall the driver.",
    symptoms=[
        common.start_error(CuInit.SYSTEM_DRIVER_MISMATCH, _UNSUPPORTED),
        NVML_VERSION_MISMATCH,
    ],
    sources=["https://github.com/NVIDIA/nvidia-docker/issues/1256", common.TORCH_SOURCE],
)
def library_mismatch(case: Case) -> Outcomes:
    """The libraries were upgraded under the loaded module, often by an unattended upgrade, or another driver's
    libcuda comes first on the search path.
    """
    cuda, nvml = case.env.driver.cuda_status, case.env.driver.nvml_status
    answers = ["NVML answers: Driver/library version mismatch"] if nvml == common.NVML_MISMATCH else []
    if cuda == CuInit.SYSTEM_DRIVER_MISMATCH:
        answers.append("cuInit answers 803")
    if not answers:
        return
    summary = "The driver's libraries do not match its kernel module"
    hit = common.start_hit(summary, answers + common.loaded_versions(case), library_mismatch.remedy)
    if cuda == 0:  # NCCL starts NVML; plain CUDA does not
        yield hit._replace(severity="warning", predicts=[NVML_VERSION_MISMATCH], features=["distributed"])
    else:
        yield hit if nvml == common.NVML_MISMATCH else common.without_library_folder(hit, case)
