"""torch itself: missing, built for no GPU, installed twice, or wrong for this Python or platform."""

from __future__ import annotations

import re

from envaudit.knowledge.build import is_beyond, is_official, is_yet_to_install
from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.versions import dotted, public, series
from envaudit.rules.case import Case, labels
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule

GET_STARTED = "https://pytorch.org/get-started/locally/"
NO_DISTRIBUTION = Prediction(
    "ERROR: No matching distribution found for torch",
    r"(No matching distribution found for|Could not find a version that satisfies the requirement) torch\b"
    r"|torch-\S+\.whl is not a supported wheel",
)
NO_C_EXTENSION = Prediction(
    "ImportError: Failed to load PyTorch C extensions",
    r"Failed to load PyTorch C extensions|No module named '?torch\._C\b",
)
NO_GLIBC = Prediction(
    "OSError: Error loading shared library ld-linux-x86-64.so.2: No such file or directory (needed by torch/lib/...)",
    r"Error loading shared library ld-linux\S+.{0,200}torch|Error relocating \S*torch\S*: \w+: symbol not found",
)
_ACCELERATORS = {"rocm": "AMD's ROCm", "xpu": "Intel's XPU", "mps": "Apple's MPS"}


@rule(
    "torch/missing",
    "torch is not installed",
    remedy="Install torch, or name its environment with --python. `envaudit matrix` lists the builds that run here.",
    symptoms=[Prediction("ModuleNotFoundError: No module named 'torch'", r"No module named '?torch'?(?![\w.])")],
    sources=[GET_STARTED],
)
def missing(case: Case) -> Outcomes:
    """A new server has no torch yet, so this is an error only where a target is declared."""
    if case.is_absent("torch"):
        where = case.env.python.executable or case.env.python.prefix
        evidence = [f"{where} cannot import it" if where else "it is not among the packages"]
        yield Hit("error" if case.env.target else "note", missing.title, evidence, package="torch", cause="load:torch")


@rule(
    "torch/cpu-only",
    "torch was built without CUDA",
    remedy="Replace it with a CUDA build.",
    symptoms=[
        Prediction(
            "AssertionError: Torch not compiled with CUDA enabled",
            r"Torch not compiled with CUDA enabled|PyTorch is not linked with support for cuda devices"
            r"|torch\._C' has no attribute '_cuda_setDevice|Could not run 'aten::\S+' with arguments from the 'CUDA'",
        ),
        Prediction(
            "RuntimeError: Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False.",
            r"deserialize object on a CUDA device but torch\.cuda\.is_available\(\) is False",
        ),
        Prediction(
            "RuntimeError: Distributed package doesn't have NCCL built in",
            r"Distributed package doesn't have NCCL\W{1,4}built in",
        ),
    ],
    sources=[GET_STARTED, pytorch_file("torch/cuda/__init__.py")],
)
def cpu_only(case: Case) -> Outcomes:
    """PyPI's wheels for Windows are CPU builds, and conda's solver picks one when it cannot satisfy the CUDA one."""
    if case.build.accelerator != "cpu":
        return
    presumed = case.build.presumed
    evidence = [f"{case.torch_name} is a CPU build" + (", if it is PyPI's default for this platform" * presumed)]
    if case.gpus or case.env.target:
        summary = f"This torch is CPU-only, so it cannot use {labels(case.gpus) or 'a GPU'}"
        yield Hit("warning" if presumed else "error", summary, evidence, package="torch")
    else:
        yield Hit("note", "This torch is CPU-only", evidence, package="torch")


@rule(
    "torch/not-covered",
    "torch was built for another maker's GPUs",
    remedy="For an NVIDIA GPU, install a CUDA build.",
    sources=[GET_STARTED],
)
def not_covered(case: Case) -> Outcomes:
    """envaudit knows CUDA only. Of ROCm, XPU and MPS builds it judges just the packages beside them."""
    if name := _ACCELERATORS.get(case.build.accelerator or ""):
        evidence = [case.torch_name]
        # Only a warning: the machine may have the other maker's GPUs too.
        if nvidia := [gpu for gpu in case.gpus if case.matrices.gpus.find(gpu.name)]:
            yield Hit("warning", f"This torch is for {name}, not for {labels(nvidia)}", evidence, package="torch")
        else:
            yield Hit("note", f"This torch is for {name}, which envaudit does not cover", evidence, package="torch")


@rule(
    "torch/cuda-unavailable",
    "torch reported that CUDA is not available",
    remedy="Run `envaudit check` on that machine: it asks the driver why.",
    symptoms=[
        Prediction(
            "RuntimeError: Torch is not able to use GPU",
            r"Torch is not able to use GPU|torch\.cuda\.is_available\(\) should be True",
        )
    ],
    sources=[pytorch_file("c10/cuda/CUDAFunctions.cpp")],
)
def cuda_unavailable(case: Case) -> Outcomes:
    """A paste records `torch.cuda.is_available()`. False, from a CUDA build beside a GPU, means that CUDA did not
    start, whatever the versions say.
    """
    if case.env.torch.cuda_available is False and case.build.accelerator == "cuda" and case.gpus:
        evidence = ["torch.cuda.is_available() was False"]
        predicts = [
            Prediction("RuntimeError: No CUDA GPUs are available", r"No CUDA GPUs are available|CUDA initialization")
        ]
        summary = f"torch could not start CUDA on {labels(case.gpus)}"
        yield Hit("error", summary, evidence, predicts, cause="cuda-start", fallback=True)


@rule(
    "torch/installed-twice",
    "Another torch is installed behind this one",
    remedy="Uninstall the copy that you do not mean to use.",
    sources=["https://docs.python.org/3/library/site.html"],
)
def installed_twice(case: Case) -> Outcomes:
    """Python imports the first copy on its search path, so installing or upgrading the other changes nothing."""
    first = public(case.env.torch.version or "")
    copies = [each for each in case.env.distributions if each.name == "torch" and each.shadowed]
    if others := [each for each in copies if public(each.version) != first]:
        evidence = [f"{case.torch_name} is imported"]
        evidence += [f"torch {each.version} ({each.path or each.installer or 'listed'}) is not" for each in others]
        yield Hit("note", installed_twice.title, evidence, cause="twins:torch", package="torch", fallback=True)


@rule(
    "torch/wrong-python",
    "torch was not built for this Python",
    remedy="Use a Python that this torch supports, or a torch that supports this Python.",
    symptoms=[NO_DISTRIBUTION, NO_C_EXTENSION],
    sources=["https://github.com/pytorch/pytorch/blob/main/RELEASE.md"],
)
def wrong_python(case: Case) -> Outcomes:
    """Each wheel is compiled for one Python series, and each release has wheels for a few."""
    python, installed, release = series(case.env.python.version), case.env.distribution("torch"), case.build.release
    if not python:
        return
    built = {match for tag in (installed.tags if installed else ()) for match in re.findall(r"^cp(\d)(\d+)-cp", tag)}
    summary = f"This torch is not for Python {dotted(python)}"
    if built and (str(python[0]), str(python[1])) not in built:
        evidence = [f"{case.torch_name} was built for Python {'.'.join(min(built))}"]
        predicts = [NO_DISTRIBUTION if is_yet_to_install(case.env) else NO_C_EXTENSION]
        yield Hit("error", summary, evidence, predicts, cause="load:torch", package="torch", from_files=True)
    elif release and is_yet_to_install(case.env) and not release.python_min <= python <= release.python_max:
        span = f"{dotted(release.python_min)} to {dotted(release.python_max)}"
        severity: Severity = "warning" if case.env.torch.installer == "conda" else "error"
        evidence = [f"{case.torch_name} has wheels for Python {span}"]
        yield Hit(severity, summary, evidence, [NO_DISTRIBUTION], cause="load:torch", package="torch")


def _under_musl(case: Case) -> Outcomes:
    env, installed = case.env, case.env.distribution("torch")
    if not case.is_absent("host.glibc") or case.is_absent("torch") or case.loads("torch"):
        return
    tags = installed.tags if installed else ()
    is_asked_for = env.torch.version or "torch" in env.ranges or "torch" in env.unknown
    to_fetch = is_yet_to_install(env) and is_asked_for and is_official(env) and not (installed and installed.url)
    if any("musllinux" in tag for tag in tags) or not (to_fetch or any("manylinux" in tag for tag in tags)):
        return
    step = "Use a system or a base image with glibc, such as python:3.12-slim or Ubuntu."
    yield Hit(
        "warning" if is_beyond(env, case.matrices) and not tags else "error",
        "torch's wheels are for glibc, and this system has musl",
        ["its C library is musl, as on Alpine", "PyTorch is known to publish manylinux wheels only"],
        [NO_DISTRIBUTION if to_fetch else NO_GLIBC],
        cause="load:torch",
        package="torch",
        remedy=step,
        repairs=[Repair("manual", step)],
    )


@rule(
    "torch/wrong-platform",
    "torch was built for another platform",
    remedy="Reinstall torch on this machine, and do not copy an environment between platforms.",
    symptoms=[NO_C_EXTENSION, NO_GLIBC],
    sources=["https://packaging.python.org/en/latest/specifications/platform-compatibility-tags/"],
)
def wrong_platform(case: Case) -> Outcomes:
    """An environment that was copied from another machine type keeps that machine's binaries. And torch's Linux wheels
    are all for glibc: under musl, as on Alpine, pip finds none, and one that was copied in does not load.
    """
    yield from _under_musl(case)
    installed, machine = case.env.distribution("torch"), case.env.host.machine
    tags = installed.tags if installed else ()
    built = {name for name in ("x86_64", "aarch64") for tag in tags if "linux" in tag and tag.endswith(name)}
    if built and machine in ("x86_64", "aarch64") and machine not in built:
        evidence = [f"its wheel is {tags[0]}"]
        yield Hit(
            "error", f"This torch is not for {machine}", evidence, cause="load:torch", package="torch", from_files=True
        )


@rule(
    "torch/no-such-build",
    "PyTorch publishes no such build",
    remedy="Choose a build that exists: `envaudit matrix` lists them.",
    symptoms=[NO_DISTRIBUTION],
    sources=["https://pytorch.org/get-started/previous-versions/"],
)
def no_such_build(case: Case) -> Outcomes:
    """Each release is built for a few CUDA versions only, and not for whichever one nvidia-smi shows."""
    release, cuda = case.build.release, series(case.env.torch.cuda)
    if not (release and cuda and is_yet_to_install(case.env) and case.env.torch.installer == "pip"):
        return
    rows = case.matrices.builds_of(release.torch)
    cudas = sorted({row.cuda for row in rows})
    if cuda not in cudas and all(row.index_name == "pypi" for row in rows):
        yield Needs(f"the builds of torch {dotted(release.torch)} on PyTorch's own index")
    elif cuda not in cudas:
        evidence = [f"torch {dotted(release.torch)} is listed for CUDA {', '.join(map(dotted, cudas))}"]
        yield Hit(
            "warning",
            f"No build of torch {dotted(release.torch)} for CUDA {dotted(cuda)} is known",
            evidence,
            package="torch",
        )


@rule(
    "torch/unknown",
    "It is not known which torch this is",
    remedy="Pin torch, or audit the installed environment.",
    sources=[GET_STARTED],
)
def unknown(case: Case) -> Outcomes:
    """An unpinned requirement or an unreadable install leaves every rule about torch undecided."""
    if reason := case.env.unknown.get("torch") or case.env.unknown.get("torch.version"):
        yield Needs(f"torch's version: {reason}", asked="torch" in case.env.ranges or "torch" in case.env.locations)
