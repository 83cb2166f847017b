from envaudit.knowledge.compatibility import driver_dropped
from envaudit.model.findings import Prediction
from envaudit.model.versions import numbers
from envaudit.rules.case import Case, labels
from envaudit.rules.common.driver import NO_DEVICES, describe_driver
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "driver/dropped-gpu",
    "The driver no longer supports the GPU",
    needs=["driver.version", "gpus"],
    probe=GPU_WORK,
    remedy="Install the last driver branch that supports this GPU.",
    symptoms=[
        Prediction(
            "NVRM: The NVIDIA GPU installed in this system is supported through the NVIDIA 470.xx Legacy drivers.",
            r"supported through the NVIDIA [\w.]+ Legacy drivers",
        ),
        NO_DEVICES,
    ],
    sources=["https://github.com/NVIDIA/open-gpu-kernel-modules/blob/main/README.md"],
)
def dropped_gpu(case: Case) -> Outcomes:
    """Kepler ends at driver 470, and Maxwell, Pascal and Volta at 580. Later drivers ignore those cards."""
    branch = numbers(case.env.driver.version)[:1]
    has_started = case.env.driver.nvml_status == 0 or case.env.torch.cuda_available
    if not branch or (has_started and not case.driver_is_assumed):
        return
    for gpu, capability in case.capabilities:
        if driver_dropped(branch[0], capability, case.matrices):
            last = case.matrices.gpus.last_driver(capability)
            summary = f"{describe_driver(case).capitalize()} no longer supports {labels([gpu])}"
            evidence = [f"{gpu}, for which {last} is the last driver branch"]
            yield Hit("error", summary, evidence, remedy=f"Install a driver of branch {last}.", cause="driver-gpu")
