from envaudit.rules.case import Case
from envaudit.rules.common.driver import CuInit
from envaudit.rules.driver.common import start_error, start_hit
from envaudit.rules.rule import Outcomes, pytorch_issue, rule


@rule(
    "driver/fabric-not-ready",
    "The NVSwitch fabric is not ready",
    needs=["driver.cuda_status"],
    remedy="As root, install nvidia-fabricmanager of exactly the driver's version and start its service.",
    symptoms=[start_error(CuInit.SYSTEM_NOT_READY, "system not yet initialized")],
    sources=[pytorch_issue(35710), "https://github.com/hiyouga/LlamaFactory/issues/8968"],
)
def fabric_not_ready(case: Case) -> Outcomes:
    """On a host with NVSwitches, CUDA waits for the fabric manager. Where that is absent, stopped or of another
    version than the driver, nvidia-smi still works and CUDA does not.
    """
    if case.env.driver.cuda_status == CuInit.SYSTEM_NOT_READY:
        version = case.env.driver.version or "of the driver's version"
        step = f"As root, install nvidia-fabricmanager {version}, then: systemctl enable --now nvidia-fabricmanager"
        yield start_hit("The fabric manager is not running", ["cuInit answers 802: system not yet initialized"], step)
