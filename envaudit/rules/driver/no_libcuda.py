from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.driver.common import NO_DRIVER, TORCH_SOURCE, start_hit
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Outcomes, rule

NO_LIBCUDA = Prediction(
    "libcuda.so.1: cannot open shared object file: No such file or directory",
    r"libcuda\.so(\.1)?: cannot open shared object file",
)


@rule(
    "driver/no-libcuda",
    "The driver's CUDA library is missing",
    needs=["driver.library", "driver.nvml_status"],
    probe=GPU_WORK,
    remedy="Install the driver's libcuda package. In a container, add compute to NVIDIA_DRIVER_CAPABILITIES.",
    symptoms=[NO_DRIVER, NO_LIBCUDA],
    sources=[
        TORCH_SOURCE,
        "https://github.com/NVIDIA/cloud-native-docs/blob/main/container-toolkit/docker-specialized.md",
    ],
)
def no_libcuda(case: Case) -> Outcomes:
    """nvidia-smi needs only NVML, so it works where libcuda was never installed or mounted."""
    if case.is_absent("driver.library") and case.env.driver.nvml_status == 0:
        yield start_hit("NVML is there, but libcuda is not", ["libcuda.so.1 is on no search path"], no_libcuda.remedy)
