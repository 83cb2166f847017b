from envaudit.model.findings import Prediction, Severity
from envaudit.rules.case import Case
from envaudit.rules.driver.common import start_hit
from envaudit.rules.rule import Needs, Outcomes, rule


@rule(
    "driver/unresponsive",
    "The driver hangs or crashes",
    needs=["driver.cuda_status"],
    remedy="Look for Xid lines in dmesg, then reset the GPUs or reboot.",
    sources=["https://docs.nvidia.com/deploy/xid-errors/index.html"],
    decisive=True,
)
def unresponsive(case: Case) -> Outcomes:
    """A job makes the same calls when it starts, and would hang or die in the same place."""
    driver = case.env.driver
    severity: Severity = "warning" if driver.cuda_status == 0 and driver.visible_gpus else "error"
    if driver.hung_in:
        evidence = [f"{driver.hung_in} did not return before the deadline"]
        step = f"{unresponsive.remedy} If nvidia-smi is only slow, turn on persistence mode: nvidia-smi -pm 1"
        yield start_hit("The driver does not answer", evidence, step)._replace(severity=severity)
    if driver.crashed_in:
        evidence, crash = [f"{driver.crashed_in} killed its caller"], Prediction.literal("Segmentation fault")
        yield start_hit("The driver crashes", evidence, unresponsive.remedy, [crash])._replace(severity=severity)
    why = case.env.unknown.get("driver.cuda_status")
    if why and driver.library and driver.cuda_status is None and not (driver.hung_in or driver.crashed_in):
        yield Needs(f"an answer from cuInit: {why}")
