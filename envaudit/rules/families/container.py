"""What stops an image on a host: the container runtime's tests, the image's own libcuda, and its machine type."""

from __future__ import annotations

from envaudit.knowledge.cuda import driver_runs
from envaudit.model.findings import Prediction, Repair
from envaudit.model.platforms import image_architecture
from envaudit.model.versions import dotted, numbers, series
from envaudit.rules import cuda_compat
from envaudit.rules.case import Case, GpuGroup
from envaudit.rules.nvidia_require import Device, InvalidExpression, holds, named_branches, requirements
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

_VARIABLES = "https://github.com/NVIDIA/nvidia-container-toolkit/blob/main/internal/config/image/cuda_image.go"
_HOOK = "https://github.com/NVIDIA/nvidia-container-toolkit/tree/main/cmd/nvidia-container-runtime-hook"
_MODES = "https://github.com/NVIDIA/nvidia-container-toolkit/blob/main/internal/info/auto.go"
_DOCKER = "https://github.com/moby/moby/blob/master/daemon/devices_nvidia_linux.go"

_REFUSAL = "nvidia-container-cli: requirement error: "
_INVALID = Prediction.literal(f"{_REFUSAL}invalid expression", "requirement error: invalid expression")
_ADVICE = ", please update your driver to a newer version, or use an earlier cuda container"
_UNSATISFIED = Prediction(f"{_REFUSAL}unsatisfied condition: cuda>=12.8{_ADVICE}", r"unsatisfied\s+condition:")
_NO_DRIVER = Prediction.literal("RuntimeError: Found no NVIDIA driver on your system.", "Found no NVIDIA driver")
_UNSUPPORTED = Prediction.literal("unsupported capabilities found in")
_EXEC_FORMAT = Prediction(
    "exec /usr/bin/python3: exec format error", r"exec (\S+|user process caused):? .?exec format error"
)
_ERROR_803 = Prediction(
    "Error 803: system has unsupported display driver / cuda driver combination",
    r"Error\s+803\b|unsupported\s+display\s+driver\s*/\s*cuda\s+driver\s+combination",
)
_ERROR_804 = Prediction(
    "Error 804: forward compatibility was attempted on non supported HW",
    r"Error\s+804\b|forward\s+compatibility\s+was\s+attempted",
)
_NO_DEVICE = Prediction.literal("no CUDA-capable device is detected")

_CAPABILITIES = frozenset(("compute", "compat32", "graphics", "utility", "video", "display", "ngx"))
_IMAGE_NEEDS_NEWER_DRIVER = "image-driver"
_UNDER_THE_HOOK = "the host starts containers through NVIDIA's runtime hook, which tests this"
_NOT_UNDER_CDI = "NVIDIA's runtime hook tests this; CDI, the default from Container Toolkit 1.18, does not"


def _from_the_hook(case: Case, hit: Hit, perhaps: str) -> Hit:
    """`hit` is what the runtime hook does. `perhaps` is its summary for a host that may not use the hook."""
    if case.env.driver.container_mode == "legacy":
        return hit._replace(evidence=[*hit.evidence, _UNDER_THE_HOOK])
    return hit._replace(severity="warning", summary=perhaps, evidence=[*hit.evidence, _NOT_UNDER_CDI], certain=False)


@rule(
    "driver/container-requirement",
    "The container runtime refuses the image on this driver",
    remedy="Build on a CUDA base image that the driver supports, or upgrade the driver.",
    symptoms=[_UNSATISFIED, _INVALID],
    sources=["https://github.com/NVIDIA/libnvidia-container/blob/main/src/cli/dsl.c", _VARIABLES, _MODES],
    decisive=True,
)
def container_requirement(case: Case) -> Outcomes:
    """Before a container starts, NVIDIA's runtime hook tests the image's NVIDIA_REQUIRE_* variables against the host's
    driver and each GPU. `cuda>=12.8` compares the minor version too, so it refuses drivers that torch itself would
    run on. cuda-compat does not enter the test: images that carry it list the brands and branches it serves as
    alternatives. CDI, the runtime's default from Container Toolkit 1.18, skips the test, so this is an error only
    where the host is known to use the hook."""
    if not cuda_compat.meets_the_runtime(case) or case.env.driver.container_mode == "cdi":
        return
    for name, expression in requirements(case.env.host.variables or {}).items():
        try:
            answers = {gpu: holds(expression, _device(case, gpu)) for gpu in case.gpus or (None,)}
        except InvalidExpression as term:
            summary = f"The container runtime cannot read {name}, and will not start the image"
            remedy = f"Correct {name}: its terms are cuda, driver, arch and brand, as in `cuda>=12.4`."
            hit = Hit("error", summary, [f"{name} holds `{term}`"], [_INVALID], remedy=remedy)
            yield _from_the_hook(case, hit, f"Some container runtimes cannot read {name}, and will not start the image")
            continue
        if False in answers.values():
            yield _refusal(case, name, expression, [gpu for gpu, answer in answers.items() if gpu and answer is False])
        elif None in answers.values():
            yield Needs(f"the driver's full version and the GPU's model, to test {name}")


def _device(case: Case, gpu: GpuGroup | None) -> Device:
    driver = numbers(case.env.driver.version)
    if gpu is None:
        return Device(case.driver_cuda, driver)
    model = case.matrices.gpus.find(gpu.name)
    return Device(case.driver_cuda, driver, gpu.capability, _brands(gpu, model.kind) if model else ())


def _brands(gpu: GpuGroup, kind: str) -> tuple[str, ...]:
    """What NVML may call it. From Turing on, that changed with the driver's release."""
    before_turing = gpu.capability is not None and gpu.capability < (7, 5)
    if kind == "geforce":
        brand = "titan" if "titan" in gpu.name.lower() else "geforce"
        return (brand,) if before_turing else (brand, f"{brand}rtx")
    if kind == "datacenter":
        return ("tesla",) if before_turing else ("tesla", "nvidia")
    if kind == "workstation":
        return ("quadro",) if before_turing else ("quadro", "quadrortx", "nvidiartx", "nvidia")
    return ()


def _refusal(case: Case, name: str, expression: str, gpus: list[GpuGroup]) -> Hit:
    first, *others = filter(None, expression.split(" "))
    branches = named_branches(expression)
    demand = f"{name} asks for {first}"
    if branches:
        demand += f", or for certain brands of GPU on driver {', '.join(map(str, branches))}"
    elif others:
        demand += f" or {' or '.join(others)}"
    host = [f"driver {case.env.driver.version}"] if case.env.driver.version else []
    host += [f"CUDA {dotted(case.driver_cuda)}"] if case.driver_cuda else []
    host += [gpu.label for gpu in gpus]
    condition = f"unsatisfied condition: {first}"
    remedy = container_requirement.remedy
    if _runs_without_the_test(case):
        remedy += " This torch runs on that driver, so starting it with NVIDIA_DISABLE_REQUIRE=true also works."
    hit = Hit(
        "error",
        f"The container runtime will not start this image: it requires {first}",
        [demand, f"the host has {', '.join(host)}"],
        [Prediction.literal(_REFUSAL + condition + (_ADVICE if first.startswith("cuda>=") else ""), condition)],
        cause=_IMAGE_NEEDS_NEWER_DRIVER,
        from_files=True,
        remedy=remedy,
        repairs=[Repair("manual", f"Build on a base image that this host meets, or give the host {first}")],
    )
    return _from_the_hook(case, hit, f"Some container runtimes will not start this image: it requires {first}")


def _runs_without_the_test(case: Case) -> bool:
    built = series(case.env.torch.cuda)
    if not built or not case.driver_cuda or not driver_runs(case.driver_cuda, built):
        return False
    return cuda_compat.is_loaded(case) is False or cuda_compat.outcome(case).kind == "works"


@rule(
    "driver/compat-unusable",
    "The image's cuda-compat replaces the host's libcuda and cannot run there",
    remedy="Remove cuda-compat from the image, so that the host's own libcuda loads.",
    symptoms=[_ERROR_804, _ERROR_803],
    sources=[
        "https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html",
        "https://github.com/NVIDIA/nvidia-container-toolkit/tree/main/cmd/nvidia-cdi-hook/cudacompat",
        "https://github.com/vllm-project/vllm/pull/34821",
        "https://gitlab.com/nvidia/container-images/cuda/-/issues/182",
    ],
    decisive=True,
)
def compat_unusable(case: Case) -> Outcomes:
    """cuda-compat is the libcuda of a newer driver, for data-centre and workstation GPUs on certain older branches.
    The container runtime loads it whenever it is of a later branch than the host's driver, on GeForce too, where it
    refuses to start. An image that puts it on its own search path also loads it on newer drivers, which it cannot
    talk to."""
    image, loaded = case.env.image, cuda_compat.is_loaded(case)
    if image is None or (loaded is False and not cuda_compat.is_relied_on(case)):
        return
    outcome = cuda_compat.outcome(case)
    if outcome.kind == "unknown":
        yield Needs(outcome.detail)
    if outcome.kind in ("works", "unknown"):
        return
    problem, prediction = {
        "older": (f"is older than the host's driver {case.env.driver.version}", _ERROR_803),
        "branch": (f"runs only on driver branches {outcome.detail}", _ERROR_803),
        "gpu": (f"does not run on the {outcome.detail}", _ERROR_804),
        "dropped": (f"no longer supports the {outcome.detail}", _NO_DEVICE),
    }[outcome.kind]
    how = {
        True: "LD_LIBRARY_PATH loads it ahead of the host's",
        None: "/etc/ld.so.conf names its folder, which with some container runtimes loads it ahead of the host's",
        False: f"{'the container runtime loads' if loaded else 'some container runtimes load'} it, as the newer one",
    }[image.compat_on_path]
    folder = image.compat_path or "its cuda-compat folder"
    repair = Repair("manual", f"Remove {folder} from the image")
    if image.compat_on_path and image.compat_path and outcome.kind == "older":
        repair = Repair("drop-path", "LD_LIBRARY_PATH", image.compat_path)
    yield Hit(
        "error" if loaded else "warning",
        f"The image's cuda-compat {problem}",
        [f"{folder} holds libcuda {image.compat_driver}; the host's driver is {case.env.driver.version}", how],
        [prediction],
        certain=bool(loaded),
        cause=None if outcome.kind == "older" else _IMAGE_NEEDS_NEWER_DRIVER,
        repairs=[repair],
    )


@rule(
    "host/container-capabilities",
    "The image does not ask for the driver's compute libraries",
    remedy="Set NVIDIA_DRIVER_CAPABILITIES=compute,utility in the image, with any others that it needs.",
    symptoms=[_UNSUPPORTED, _NO_DRIVER],
    sources=[_HOOK, _DOCKER, _MODES],
)
def container_capabilities(case: Case) -> Outcomes:
    """NVIDIA's runtime hook mounts only the parts of the driver that NVIDIA_DRIVER_CAPABILITIES names, and
    `docker run --gpus all` leaves the image's value as it is. Without `compute` there is no libcuda, although
    nvidia-smi may work. A name that the hook does not know stops the container. CDI, the runtime's default from
    Container Toolkit 1.18, mounts libcuda whatever the value."""
    value = case.env.variable("NVIDIA_DRIVER_CAPABILITIES")
    if not value or not cuda_compat.meets_the_runtime(case) or case.env.driver.container_mode in ("cdi", "csv"):
        return
    named = {name.strip() for name in value.split(",")} - {""}
    unknown = sorted(named - _CAPABILITIES)
    if "all" in named or ("compute" in named and not unknown):
        return
    if unknown:
        summary = f"The container runtime does not know the driver capability `{unknown[0]}`"
        perhaps = f"Some container runtimes refuse the driver capability `{unknown[0]}`"
    else:
        summary = "The container will get no libcuda: NVIDIA_DRIVER_CAPABILITIES lacks compute"
        perhaps = "The container may get no libcuda: NVIDIA_DRIVER_CAPABILITIES lacks compute"
    mended = ",".join(sorted(named & _CAPABILITIES | {"compute", "utility"}))
    hit = Hit(
        "error",
        summary,
        [f"NVIDIA_DRIVER_CAPABILITIES={value}"],
        [_UNSUPPORTED if unknown else _NO_DRIVER],
        repairs=[Repair("set", "NVIDIA_DRIVER_CAPABILITIES", mended)],
    )
    yield _from_the_hook(case, hit, perhaps)


@rule(
    "host/container-hides-gpus",
    "The image asks for no GPUs",
    remedy="Start it with `--gpus`, or set NVIDIA_VISIBLE_DEVICES=all.",
    sources=[_VARIABLES, _DOCKER],
)
def container_hides_gpus(case: Case) -> Outcomes:
    """With NVIDIA_VISIBLE_DEVICES empty, `void` or `none`, `--runtime=nvidia` alone gives the container no GPU.
    `--gpus`, a CDI device and Kubernetes' device plugin override the value, so it is never an error."""
    value = case.env.variable("NVIDIA_VISIBLE_DEVICES")
    if value is None or not case.env.is_image:
        return
    named = {name.strip() for name in value.split(",")} - {""}
    if named <= {"none"} or "void" in named:
        yield Hit(
            "warning" if case.env.target or case.gpus else "note",
            "The image gets no GPU unless it is started with some",
            [f"NVIDIA_VISIBLE_DEVICES={value}"],
            [_NO_DEVICE if named == {"none"} else _NO_DRIVER],
            certain=False,
        )


@rule(
    "host/image-machine",
    "The image is built for another machine type",
    remedy="Build the image for the host's machine type, or choose that one from a multi-platform image.",
    symptoms=[_EXEC_FORMAT],
    sources=["https://github.com/opencontainers/image-spec/blob/main/config.md"],
)
def image_machine(case: Case) -> Outcomes:
    """An image's programs run on one machine type only. Grace and Jetson systems are aarch64, and an image built on
    an Arm laptop is aarch64 unless the build says otherwise."""
    env = case.env
    if not env.host.container or not env.host.machine or not cuda_compat.judged_for_a_host(case):
        return
    on_arm = next((gpu for gpu in case.gpus if _has_arm_cpu(case, gpu)), None)
    machine = env.target_machine or ("aarch64" if on_arm else None)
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
