"""GPUs that are lost, faulty, hidden or too few, and features that a GPU lacks."""

from __future__ import annotations

from typing import NamedTuple

from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.snapshot import GPU_COUNT
from envaudit.rules.case import Case, labels, spans
from envaudit.rules.families.driver_state import CUDA_NO_DEVICE, CUDA_NOT_READY, NO_GPUS
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule
from envaudit.rules.visibility import model_of, named_devices

BAD_ORDINAL = Prediction("RuntimeError: CUDA error: invalid device ordinal", r"invalid device ordinal")
LOST = Prediction(
    "Unable to determine the device handle for GPU: GPU is lost.",
    r"Unable to determine the device handle for GPU|GPU is lost|fallen off the bus",
)
ECC = Prediction("CUDA error: uncorrectable ECC error encountered", r"uncorrectable ECC error")
BUSY = Prediction(
    "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    r"CUDA-capable device(s|\(s\)) (is/)?are busy or unavailable",
)
_MEMORY_ERRORS = "https://docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt/index.html"
_NVML = "https://docs.nvidia.com/deploy/nvml-api/index.html"
_VARIABLES = "https://docs.nvidia.com/deploy/topics/topic_5_2_1.html"
_MOST_INSTANCES = 7


class _Fault(NamedTuple):
    severity: Severity
    meaning: str
    step: str
    predicts: tuple[Prediction, ...]


_MILDER: dict[Severity, Severity] = {"error": "warning", "warning": "note", "note": "note"}
_OUT_OF_THE_IMAGE = "Take CUDA_VISIBLE_DEVICES out of the image's ENV, or set it to GPUs as the container starts."
_RESET = "As root, with no job running: nvidia-smi --gpu-reset, or reboot."
_FAULTS = {
    "reset-required": _Fault("error", "needs a reset", _RESET, (BUSY,)),
    "no-permission": _Fault("warning", "may not be opened by this user", "Grant access to /dev/nvidia*.", (NO_GPUS,)),
    "remap-failed": _Fault("warning", "has bad memory that could not be remapped", "Have the GPU replaced.", (ECC,)),
    "uncorrected-ecc": _Fault("warning", "has had an uncorrected memory error", _RESET, (ECC,)),
    "retirement-pending": _Fault("warning", "has bad memory pages awaiting retirement", _RESET, (ECC,)),
    "remap-pending": _Fault("note", "has bad memory rows, set aside until a reset remaps them", _RESET, ()),
    "fabric-not-ready": _Fault("warning", "has not joined the NVLink fabric", "Restart nvidia-fabricmanager.", ()),
}


def _with_fault(case: Case, fault: str) -> list[int]:
    return [index for index, gpu in enumerate(case.env.gpus or ()) if fault in (gpu.faults or ())]


def _left_out(case: Case) -> set[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves out, while CUDA offers all that it names."""
    named = named_devices(case.env.variable("CUDA_VISIBLE_DEVICES") or "")
    if not named or case.offer.devices != len(named):
        return set()
    # CUDA numbers the GPUs without a lost one, so only its own count shows that it started.
    doubted = [] if case.env.driver.visible_gpus else _with_fault(case, "lost")
    return set(range(len(case.env.gpus or ()))) - {*case.offered, *doubted}


def _named(indices: list[int]) -> str:
    return f"each of GPUs {spans(indices)}" if indices[1:] else f"GPU {indices[0]}"


def _manual(severity: Severity, summary: str, evidence: str, step: str, cause: str | None = None) -> Hit:
    summary = summary[0].upper() + summary[1:]
    return Hit(severity, summary, [evidence], cause=cause, remedy=step, repairs=[Repair("manual", step)])


@rule(
    "gpu/lost",
    "A GPU has fallen off the bus",
    remedy="Power-cycle the machine. If the GPU is lost again, check its power, seating and cooling.",
    symptoms=[LOST],
    sources=["https://github.com/NVIDIA/open-gpu-kernel-modules/issues/387"],
)
def lost(case: Case) -> Outcomes:
    """The driver still counts the GPU and cannot reach it. That can keep CUDA from starting on the others too."""
    if indices := _with_fault(case, "lost"):
        severity: Severity = "warning" if _left_out(case).issuperset(indices) else "error"
        hit = _manual(severity, f"{_named(indices)} is lost", "NVML cannot reach it", lost.remedy, "gpu-count")
        yield hit._replace(predicts=[LOST, BAD_ORDINAL])


@rule(
    "gpu/faulty",
    "A GPU has a pending hardware fault",
    remedy=_RESET,
    symptoms=[ECC],
    sources=[_MEMORY_ERRORS, _NVML],
)
def faulty(case: Case) -> Outcomes:
    """Bad memory can stay in use until the GPU is reset, and kills the job that touches it. Rows that await remapping
    are already out of use.
    """
    for name, fault in _FAULTS.items():
        explained = name == "fabric-not-ready" and case.env.driver.cuda_status == CUDA_NOT_READY
        if not explained and (indices := _with_fault(case, name)):
            summary = f"{_named(indices)} {fault.meaning}"
            severity = _MILDER[fault.severity] if _left_out(case).issuperset(indices) else fault.severity
            hit = _manual(severity, summary, f"NVML reports {name} for GPU {spans(indices)}", fault.step)
            yield hit._replace(predicts=fault.predicts, cause="gpu-memory" if ECC in fault.predicts else None)


@rule(
    "gpu/unavailable",
    "A GPU's mode keeps jobs off it",
    remedy="As root: nvidia-smi --compute-mode=DEFAULT; with MIG, create instances or turn it off.",
    symptoms=[BUSY],
    sources=[_NVML, "https://docs.nvidia.com/datacenter/tesla/mig-user-guide/index.html"],
)
def unavailable(case: Case) -> Outcomes:
    """In compute mode `prohibited` no process may use the GPU, and in `exclusive` only one. With MIG on, CUDA sees
    only the instances that have been created.
    """
    left_out = _left_out(case)
    gpus = [(index, gpu) for index, gpu in enumerate(case.env.gpus or ()) if index not in left_out]
    prohibited = [index for index, gpu in gpus if gpu.compute_mode == "prohibited"]
    empty = [index for index, gpu in gpus if gpu.mig and gpu.mig_instances == 0]
    usable = case.offered.keys() - {*prohibited, *empty}
    severity: Severity = "warning" if usable else "error"
    if prohibited:
        step = "As root: nvidia-smi --compute-mode=DEFAULT"
        yield _manual(
            severity, f"{_named(prohibited)} refuses all compute work", "its compute mode is prohibited", step
        )
    if empty:
        step = "As root, create MIG instances (nvidia-smi mig -cgi PROFILE -C) or turn MIG off (nvidia-smi -mig 0)."
        hit = _manual(severity, f"{_named(empty)} has MIG on and no instance", "NVML lists no MIG device on it", step)
        yield hit._replace(predicts=[NO_GPUS], cause=None if usable else "cuda-start")
    if exclusive := [index for index, gpu in gpus if gpu.compute_mode == "exclusive"]:
        yield Hit("note", f"Only one process at a time may use GPU {spans(exclusive)}", ["compute mode is exclusive"])


@rule(
    "gpu/hidden",
    "CUDA offers no GPU",
    remedy="Unset CUDA_VISIBLE_DEVICES or set it to GPUs that exist. Start a container with its GPUs.",
    symptoms=[NO_GPUS, BAD_ORDINAL],
    sources=[pytorch_file("c10/cuda/CUDAFunctions.cpp")],
)
def hidden(case: Case) -> Outcomes:
    """CUDA reads CUDA_VISIBLE_DEVICES up to its first wrong item, and an empty value hides every GPU. nvidia-smi
    ignores the variable, so it shows them all the same. An image's own value holds on every host, whatever GPUs the
    container is given.
    """
    driver, chosen, gpus = case.env.driver, case.env.variable("CUDA_VISIBLE_DEVICES"), case.env.gpus
    setting = f"CUDA_VISIBLE_DEVICES is {chosen!r}"
    unset = [Repair("unset", "CUDA_VISIBLE_DEVICES")]
    if case.env.is_image and chosen is not None and case.offer.devices == 0:
        yield Hit(
            "error" if case.env.target or gpus else "warning",
            "The image's CUDA_VISIBLE_DEVICES hides every GPU",
            [f"{setting} in the image, and `docker run --gpus` does not change it"],
            [NO_GPUS],
            cause="cuda-start",
            remedy=_OUT_OF_THE_IMAGE,
            repairs=[Repair("manual", _OUT_OF_THE_IMAGE)],
        )
    elif _offers_none(case):
        if chosen is not None and gpus:
            evidence = [setting, f"the GPUs are numbered {spans(range(len(gpus)))}"]
            yield Hit(
                "error", "CUDA_VISIBLE_DEVICES hides every GPU", evidence, [NO_GPUS], cause="cuda-start", repairs=unset
            )
        elif gpus or driver.nvml_status == 0:
            step = "Check that the GPUs are seated and passed to this machine or container, and see dmesg."
            evidence = [f"cuInit finds no device; NVML lists {len(gpus or ())}"]
            hit = _manual("error", "The driver offers no GPU", evidence[0], step, "cuda-start")
            yield hit._replace(predicts=[NO_GPUS], fallback=True)
    elif chosen and gpus and driver.visible_gpus and not any(gpu.mig for gpu in gpus):
        named = len([item for item in chosen.split(",") if item.strip()])
        if driver.visible_gpus < named:
            evidence = [setting, f"CUDA offers {driver.visible_gpus} of those {named}"]
            valid = Repair("set", "CUDA_VISIBLE_DEVICES", ",".join(chosen.split(",")[: driver.visible_gpus]))
            summary = "CUDA_VISIBLE_DEVICES names a GPU that is not there"
            yield Hit("warning", summary, evidence, [BAD_ORDINAL], repairs=[valid] if _unjudged(case) else unset)


def _offers_none(case: Case) -> bool:
    """As CUDA answered or, where it was not asked, as this machine's variable tells."""
    driver = case.env.driver
    if driver.cuda_status is None:
        return case.offer.devices == 0 and not case.driver_is_assumed and not case.env.torch.cuda_available
    return driver.cuda_status == CUDA_NO_DEVICE or (driver.cuda_status == 0 and driver.visible_gpus == 0)


def _unjudged(case: Case) -> dict[int, str]:
    """The names of the GPUs of which CUDA offers none of the same model."""
    models = {model_of(gpu) for gpu in case.offered.values()}
    gpus = enumerate(case.env.gpus or ())
    return {index: gpu.name for index, gpu in gpus if gpu.name and model_of(gpu) not in models}


@rule(
    "gpu/not-offered",
    "A GPU that CUDA does not offer was not judged",
    remedy="If jobs are to use it, check again with a CUDA_VISIBLE_DEVICES that includes it.",
    sources=[_VARIABLES, pytorch_file("torch/cuda/__init__.py")],
)
def not_offered(case: Case) -> Outcomes:
    """A card that CUDA does not offer, such as an old one for the display, cannot fail a job. Indices in
    CUDA_VISIBLE_DEVICES count from the fastest GPU, and follow nvidia-smi's only with CUDA_DEVICE_ORDER=PCI_BUS_ID.
    """
    if unjudged := _unjudged(case):
        chosen = case.env.variable("CUDA_VISIBLE_DEVICES")
        evidence = [f"GPU {index} is the {name}" for index, name in unjudged.items()]
        if chosen:
            evidence.append(f"CUDA_VISIBLE_DEVICES is {chosen!r}")
        yield Hit("note", f"CUDA does not offer GPU {spans(unjudged)}, so it was not judged", evidence)


@rule(
    "gpu/too-few",
    "There are fewer GPUs than expected",
    remedy="Compare lspci with nvidia-smi -L, look for Xid lines in dmesg, and check what the job was given.",
    symptoms=[BAD_ORDINAL],
    sources=[_NVML],
)
def too_few(case: Case) -> Outcomes:
    """A GPU that failed at boot is simply not listed, so only `--expect-gpus` can tell that it is missing. What counts
    is the devices that CUDA offers, of which a MIG instance is one.
    """
    expected, env, offered = case.expect_gpus, case.env, case.offer.devices
    if not expected or (offered or 0) >= expected:
        return
    gpus = env.gpus or ()
    at_most = sum((gpu.mig_instances or _MOST_INSTANCES) if gpu.mig else 1 for gpu in gpus)
    is_listed = env.gpus is not None and GPU_COUNT not in env.unknown and bool(gpus or not env.target)
    if is_listed and at_most < expected and offered in (None, 0, at_most):
        on_bus = f", and the PCI bus has {len(env.host.pci_gpus)}" if env.host.pci_gpus and not env.target else ""
        summary = f"{at_most} of the {expected} expected GPUs are here"
        yield _manual("error", summary, f"{len(gpus)} are listed{on_bus}", too_few.remedy, "gpu-count")
    elif offered:
        yield _offers_too_few(case, f"CUDA offers {offered} of the {expected} expected GPUs")
    elif not is_listed and len(gpus) < expected:
        how = f"the target's number of GPUs, as in --gpu {expected}xH100" if env.target else "the list of GPUs"
        yield Needs(f"{how}, for --expect-gpus", asked=True)
    elif offered is None and expected > 1 and any(gpu.mig for gpu in gpus):
        yield Needs("how many devices CUDA offers with MIG on, for --expect-gpus", asked=True)


def _offers_too_few(case: Case, summary: str) -> Hit:
    gpus, chosen = case.env.gpus or (), case.env.variable("CUDA_VISIBLE_DEVICES")
    evidence = [f"{len(gpus)} are listed"] if gpus else []
    step, repairs = too_few.remedy, []
    if partitioned := [index for index, gpu in enumerate(gpus) if gpu.mig]:
        evidence.append(f"MIG is on for GPU {spans(partitioned)}")
        step = (
            "As root, turn MIG off (nvidia-smi -mig 0): before driver 570, CUDA offers one instance and no other GPU."
        )
    if chosen:
        evidence.append(f"CUDA_VISIBLE_DEVICES is {chosen!r}")
    if chosen and not partitioned:
        step = _OUT_OF_THE_IMAGE if case.env.is_image else hidden.remedy
        if not case.env.is_image and not _unjudged(case):
            repairs = [Repair("unset", "CUDA_VISIBLE_DEVICES")]
    hit = _manual("error", summary, "; ".join(evidence) or "CUDA was asked", step, "gpu-count")
    return hit._replace(repairs=repairs or hit.repairs)


@rule(
    "gpu/no-bf16",
    "The GPU has no native bfloat16",
    remedy="Use float16 with a gradient scaler on this GPU.",
    symptoms=[
        Prediction(
            "RuntimeError: Current CUDA Device does not support bfloat16. Please switch dtype to float16.",
            r"CUDA Device does not support bfloat16|Bfloat16 is only supported on GPUs with compute capability"
            r"|Your setup doesn't support bf16",
        ),
        Prediction.literal("does not support bfloat16 compilation natively, skipping"),
        Prediction("Feature '.bf16' requires .target sm_80 or higher", r"bf16.{0,20} requires \.target sm_80"),
    ],
    sources=[pytorch_file("torch/amp/autocast_mode.py"), pytorch_file("torch/_inductor/compile_fx.py")],
)
def no_bf16(case: Case) -> Outcomes:
    """bfloat16 needs capability 8.0. Below that, older torch refuses it, and newer torch emulates it slowly."""
    gpus = [gpu for gpu, capability in case.capabilities if capability < (8, 0)]
    if gpus and case.uses("bf16"):
        summary = f"There is no native bfloat16 on {labels(gpus)}"
        yield Hit("warning", summary, [f"{gpu}; it needs sm_80" for gpu in gpus], features=["bf16"], certain=False)


@rule(
    "gpu/no-fp8",
    "The GPU has no FP8",
    remedy="Use bfloat16 or float16 on this GPU.",
    symptoms=[
        Prediction(
            "RuntimeError: torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9",
            r"_scaled_mm is only supported on (CUDA )?devices with compute capability",
        ),
        Prediction("type fp8e4nv not supported in this architecture", r"fp8e4nv.{0,20} not supported"),
        Prediction.literal("Device compute capability 8.9 or higher required for FP8 execution."),
    ],
    sources=[pytorch_file("aten/src/ATen/native/cuda/ScaledBlas.cpp")],
)
def no_fp8(case: Case) -> Outcomes:
    """FP8 matrix products need capability 8.9. Merely storing tensors in FP8 works anywhere."""
    gpus = [gpu for gpu, capability in case.capabilities if capability < (8, 9)]
    if gpus and case.uses("fp8"):
        summary = f"There is no FP8 arithmetic on {labels(gpus)}"
        yield Hit("warning", summary, [f"{gpu}; it needs sm_89" for gpu in gpus], features=["fp8"])
