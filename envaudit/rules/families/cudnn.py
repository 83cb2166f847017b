"""The cuDNN that will load, against the one that torch was built with and against the GPUs."""

from __future__ import annotations

import re

from envaudit.knowledge.derive import uses_library_wheels
from envaudit.knowledge.torch import release_numbers
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import numbers, series
from envaudit.rules.case import Case, labels
from envaudit.rules.coverage import served
from envaudit.rules.families.gpu_kernels import EXECUTION_FAILED, NO_KERNEL_IMAGE
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule

INCOMPATIBLE = Prediction(
    "RuntimeError: cuDNN version incompatibility: PyTorch was compiled  against (9, 10, 2) "
    "but found runtime version (9, 1, 0).",
    r"cuDNN version (incompatibility|mismatch): PyTorch was compiled",
)
BELOW_TURING = Prediction(
    "RuntimeError: cuDNN version 91900 is not compatible with devices with SM < 7.5.",
    r"cuDNN version \d+ is not compatible with devices with SM",
)
ARCH_MISMATCH = Prediction(
    "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
    r"CUDNN_STATUS_(NOT_SUPPORTED_)?ARCH_MISMATCH|(GET|FIND) was unable to find an engine",
)
_CHECK = pytorch_file("torch/backends/cudnn/__init__.py")
_TORCH_CHECKS_GPU_FROM = (2, 10)


def _dotted_version(version: str | None) -> str | None:
    """`torch.backends.cudnn.version()` gives 91002 for 9.10.2, and 8902 for 8.9.2."""
    match = re.fullmatch(r"([1-9])([0-9]{1,2})([0-9]{2})", version or "")
    return ".".join(str(int(part)) for part in match.groups()) if match else version


@rule(
    "cudnn/older-than-build",
    "The cuDNN that loads is not one that torch accepts",
    remedy="Restore the cuDNN that torch pins, and take any other off LD_LIBRARY_PATH.",
    symptoms=[INCOMPATIBLE],
    sources=[_CHECK],
)
def older_than_build(case: Case) -> Outcomes:
    """When `torch.backends.cudnn` starts, as it does for every RNN, torch refuses a cuDNN that is older than the one it
    was compiled against, or of another major. `import torch` alone shows nothing.
    """
    env = case.env
    loads, built = _dotted_version(env.cudnn.version), _dotted_version(env.torch.cudnn) or case.build.cudnn
    have, want = numbers(loads)[:2], series(built)
    if not (loads and built and have and want) or (have[0] == want[0] and have >= want[: len(have)]):
        return
    if have[0] == want[0] and env.variable("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1":
        return
    seen = not env.is_derived("cudnn.version")
    found = f"cuDNN {loads} will load" if seen else case.present(f"cuDNN {loads}")
    evidence = [found, f"{case.torch_name} was built with {built}"]
    text = f"PyTorch was compiled  against {release_numbers(built)} but found runtime version {release_numbers(loads)}."
    predicts = [Prediction(f"RuntimeError: cuDNN version incompatibility: {text}", INCOMPATIBLE.regex)]
    if have[0] != want[0]:
        predicts.insert(0, Prediction.literal(f"libcudnn.so.{want[0]}: cannot open shared object file"))
    wheel = f"nvidia-cudnn-cu{case.build.cuda[0]}" if case.build.cuda and uses_library_wheels(env) else None
    pinned = case.build.cudnn if wheel in env.packages and series(env.packages[wheel or ""]) == have else None
    yield Hit(
        "error" if have[0] != want[0] and seen else "warning",
        f"cuDNN {loads} is {'older than' if have < want else 'of another major than'} this torch needs",
        evidence,
        predicts,
        ["rnn"],
        cause="cudnn-version",
        package=wheel if pinned else None,
        repairs=[Repair("install", f"{wheel}=={pinned}")] if pinned else [],
    )


@rule(
    "cudnn/gpu-too-old",
    "cuDNN has dropped the GPU",
    remedy="Install a torch build with an older cuDNN, or hide that GPU with CUDA_VISIBLE_DEVICES.",
    symptoms=[BELOW_TURING, ARCH_MISMATCH],
    sources=[_CHECK, "https://github.com/immich-app/immich/pull/23110"],
)
def gpu_too_old(case: Case) -> Outcomes:
    """Turing (capability 7.5) is the oldest generation that cuDNN 9.11 and later run on. torch 2.10 and later refuse
    cuDNN if any visible GPU is older, even where the job uses only the newer ones.
    """
    version, lines = _dotted_version(case.env.cudnn.version) or _certainly_at_least(case), case.matrices.cudnn
    line = max((each for each in lines if each <= (series(version) or (0, 0))), default=None)
    if not version or not line or case.build.accelerator not in (None, "cuda") or case.is_absent("torch"):
        return
    lowest = lines[line].lowest_capability
    gpus = [gpu for gpu, has in case.capabilities if has < lowest]
    if not gpus:
        return
    major, minor, patch = release_numbers(version)
    number = major * 10000 + minor * 100 + patch
    text = f"RuntimeError: cuDNN version {number} is not compatible with devices with SM < 7.5."
    checked = lowest == (7, 5) and (case.torch >= _TORCH_CHECKS_GPU_FROM or not case.torch)
    predicts = [Prediction(text, BELOW_TURING.regex)] * checked + [ARCH_MISMATCH, EXECUTION_FAILED, NO_KERNEL_IMAGE]
    no_kernels = any(gpu.capability and served(case, gpu.capability) is False for gpu in gpus)
    yield Hit(
        "warning",
        f"cuDNN {version} cannot run on {labels(gpus)}",
        [*map(str, gpus), f"cuDNN {version} needs capability {lowest[0]}.{lowest[1]}"],
        predicts,
        ["convolution", "rnn", "batch-norm"],
        cause="kernels" if no_kernels else "cudnn-kernels",
        fallback=no_kernels,
    )


def _certainly_at_least(case: Case) -> str | None:
    """Where a build's row lacks its cuDNN but has no kernels below Turing, the default build's cuDNN stands in."""
    if not case.build.release or any(served(case, capability) for capability in [(7, 0)]):
        return None
    rows = case.matrices.builds_of(case.build.release.torch)
    return next((row.cudnn for row in rows if row.index_name == "pypi" and row.cudnn), None)


@rule(
    "cudnn/driver-too-old",
    "cuDNN is documented to need a newer driver",
    remedy="If cuDNN fails, upgrade the driver.",
    sources=["https://github.com/NixOS/nixpkgs/blob/master/pkgs/development/cuda-modules/packages/cudnn.nix"],
)
def driver_too_old(case: Case) -> Outcomes:
    """From 9.26, cuDNN for CUDA 13 names a driver newer than CUDA 13 itself needs. No failure is confirmed."""
    row, driver = case.matrices.cudnn.get(series(case.env.cudnn.version) or (0, 0)), case.env.driver.version
    runs_cuda_13 = (case.build.cuda or (0,))[0] == 13 and (case.driver_cuda or (0,))[0] == 13
    if row and row.cuda13_driver and runs_cuda_13 and (0,) < numbers(driver)[:1] < numbers(row.cuda13_driver)[:1]:
        evidence = [f"cuDNN {case.env.cudnn.version} names driver {row.cuda13_driver}", f"the driver is {driver}"]
        yield Hit("note", driver_too_old.title, evidence)
