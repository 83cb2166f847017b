from envaudit.model.findings import Prediction, Repair
from envaudit.model.platforms import image_architecture
from envaudit.rules.case import Case, GpuGroup
from envaudit.rules.common.container import judged_for_a_host
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

_EXEC_FORMAT = Prediction(
    "exec /usr/bin/python3: exec format error", r"exec (\S+|user process caused):? .?exec format error"
)


@rule(
    "host/image-machine",
    "The image is built for another machine type",
    needs=["image", "host.machine"],
    remedy="Build the image for the host's machine type, or choose that one from a multi-platform image.",
    symptoms=[_EXEC_FORMAT],
    sources=["https://github.com/opencontainers/image-spec/blob/main/config.md"],
)
def image_machine(case: Case) -> Outcomes:
    """An image's programs run on one machine type only. Grace and Jetson systems are aarch64, and an image built on
    an Arm laptop is aarch64 unless the build says otherwise."""
    env = case.env
    if not env.host.container or not env.host.machine or not judged_for_a_host(case):
        return
    on_arm = next((gpu for gpu in case.gpus if _has_arm_cpu(case, gpu)), None)
    machine = env.target_machine or ("aarch64" if on_arm else None)
    if machine is None:
        yield Needs("the target's machine type", listed=False)
    if machine is None or machine == env.host.machine:
        return
    platform = image_architecture(machine)
    yield Hit(
        "error",
        f"The image is built for {env.host.machine}, and the host is {machine}",
        [f"the {on_arm.label} comes only with an Arm CPU" if on_arm else f"the target's machine type is {machine}"],
        repairs=[Repair("manual", f"Build the image with --platform linux/{platform}")],
    )


def _has_arm_cpu(case: Case, gpu: GpuGroup) -> bool:
    model = case.matrices.gpus.find(gpu.name)
    return model is not None and model.machine == "aarch64"
