from envaudit.knowledge.compatibility import first_toolkit
from envaudit.model.versions import dotted, numbers
from envaudit.rules.case import Case
from envaudit.rules.common.driver import NO_DEVICES, describe_driver
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "driver/older-than-gpu",
    "The driver predates the GPU",
    needs=["driver.version", "gpus"],
    remedy="Install a driver that knows this GPU.",
    symptoms=[NO_DEVICES],
    sources=["https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/index.html"],
)
def older_than_gpu(case: Case) -> Outcomes:
    """A driver does not start GPUs of a generation that came after it. Only a declared target can pair the two, since
    a driver that lists a GPU evidently knows it.
    """
    branch = numbers(case.env.driver.version)[:1]
    if not case.driver_is_assumed or not branch:
        return
    for gpu, capability in case.capabilities:
        first = first_toolkit(capability, case.matrices)
        model = case.matrices.gpus.find(gpu.name)
        if first and branch[0] < first.branch and not (model and model.kind == "jetson"):
            summary = f"{describe_driver(case).capitalize()} predates the {gpu.label}"
            evidence = [f"{gpu}, which came with CUDA {dotted(first.cuda)} and driver {first.branch}"]
            yield Hit("error", summary, evidence, remedy=f"Install driver {first.branch} or newer.", cause="driver-gpu")
