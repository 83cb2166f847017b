from envaudit.rules.case import Case
from envaudit.rules.common.driver import CuInit
from envaudit.rules.driver import common
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Outcomes, rule

_CODE = CuInit.COMPAT_NOT_SUPPORTED_ON_DEVICE


@rule(
    "driver/compat-unsupported",
    "A forward-compatibility libcuda is loaded on a GPU that cannot use it",
    needs=["driver.cuda_status"],
    probe=GPU_WORK,
    remedy="Take the cuda-compat folder off the search path; if none is on it, the driver was upgraded: reboot.",
    symptoms=[common.start_error(_CODE, "forward compatibility was attempted on non supported HW")],
    sources=["https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html", common.TORCH_SOURCE],
)
def compat_unsupported(case: Case) -> Outcomes:
    """A libcuda newer than the kernel module works on datacenter GPUs only. Elsewhere it comes from an image's
    cuda-compat folder, or from a driver upgrade that still awaits its reboot.
    """
    if case.env.driver.cuda_status == _CODE:
        summary = "libcuda is newer than the kernel module, on a GPU that refuses that"
        evidence = ["cuInit answers 804", *common.loaded_versions(case)]
        hit = common.start_hit(summary, evidence, compat_unsupported.remedy)
        yield common.without_library_folder(hit, case)
