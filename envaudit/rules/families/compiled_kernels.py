"""The kernels in cuDNN and in each compiled package, against each GPU."""

from __future__ import annotations

from collections.abc import Iterator

from envaudit.model.architectures import Coverage, coverage, describe
from envaudit.model.binaries import Extension
from envaudit.model.findings import Repair
from envaudit.model.packages import COMPANIONS
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case, GpuGroup, labels
from envaudit.rules.coverage import served
from envaudit.rules.families.cudnn import ARCH_MISMATCH
from envaudit.rules.families.gpu_kernels import EXECUTION_FAILED, NO_KERNEL_IMAGE, UNSUPPORTED_TOOLCHAIN
from envaudit.rules.load_faults import CONVOLUTIONS
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule

_SOURCES = [pytorch_file("torch/cuda/__init__.py"), pytorch_file("torch/utils/cpp_extension.py")]


def _with(case: Case, architectures: tuple[str, ...], level: Coverage) -> list[GpuGroup]:
    """The GPUs that torch itself can use, and that these targets serve just so well."""
    return [
        gpu
        for gpu, capability in case.capabilities
        if coverage(architectures, capability, case.build.cuda) == level and served(case, capability) is not False
    ]


@rule(
    "cudnn/no-kernels",
    "cuDNN has no kernels for the GPU",
    remedy="Install a cuDNN, or a torch build with one, that supports this GPU.",
    symptoms=[ARCH_MISMATCH],
    sources=[pytorch_file("torch/backends/cudnn/__init__.py")],
)
def cudnn_no_kernels(case: Case) -> Outcomes:
    """cuDNN has its own list of targets, whatever torch was built for."""
    cudnn = case.env.binaries.library("cudnn") if case.env.binaries else None
    if cudnn and cudnn.architectures and (gpus := _with(case, cudnn.architectures, Coverage.NONE)):
        name = f"cuDNN {cudnn.version or ''}".rstrip()
        yield Hit(
            "warning",
            f"{name} has no kernels for {labels(gpus)}",
            [*map(str, gpus), f"{name} was built for {describe(cudnn.architectures)}"],
            [ARCH_MISMATCH, EXECUTION_FAILED, NO_KERNEL_IMAGE],
            CONVOLUTIONS,
            cause="cudnn-kernels",
            fallback=True,
        )


def _package_hits(case: Case, companions: bool) -> Iterator[Hit]:
    for package, extension in case.env.binaries.packages.items() if case.env.binaries else ():
        if (package in COMPANIONS) == companions and extension.loads is not False:
            yield from _hits(case, package, extension)


def _hits(case: Case, package: str, extension: Extension) -> Iterator[Hit]:
    if not extension.architectures:
        return
    installed = case.env.distribution(package)
    cuda = series(installed.cuda if installed else None) or case.build.cuda
    name = f"{package} {case.env.packages.get(package, '')}".rstrip()
    built = f"{name} was built for {describe(extension.architectures)}"
    hit = Hit("warning", "", [], features=[package], cause=f"kernels:{package}", package=package)
    if extension.built_here and package not in COMPANIONS:
        hit = hit._replace(repairs=[Repair("rebuild", package)])
    if gpus := _with(case, extension.architectures, Coverage.NONE):
        # Where a rule knows that the package refuses the GPU outright, a rebuild is no cure and that rule leads.
        summary, evidence = f"{name} has no kernels for {labels(gpus)}", [*map(str, gpus), built]
        refused = package == "flash-attn" and all(gpu.capability and gpu.capability < (8, 0) for gpu in gpus)
        yield hit._replace(
            summary=summary,
            evidence=evidence,
            predicts=[NO_KERNEL_IMAGE],
            fallback=refused,
            repairs=() if refused else hit.repairs,
        )
        return
    gpus = _with(case, extension.architectures, Coverage.PTX)
    if gpus and cuda and case.driver_cuda and case.driver_cuda[0] == cuda[0] and case.driver_cuda < cuda:
        too_new = f"the driver compiles PTX up to CUDA {dotted(case.driver_cuda)}, and this is CUDA {dotted(cuda)}"
        yield hit._replace(
            summary=f"{name} reaches {labels(gpus)} only through PTX that the driver cannot compile",
            evidence=[*map(str, gpus), built, too_new],
            predicts=[UNSUPPORTED_TOOLCHAIN],
            certain=bool(installed and installed.cuda),
        )


@rule(
    "companion/no-kernels",
    "A companion package has no kernels for the GPU",
    remedy="Install the build from the index that torch came from.",
    sources=_SOURCES,
)
def companion_no_kernels(case: Case) -> Outcomes:
    """Its few GPU operators, such as `torchvision.ops.nms`, were compiled for other GPUs than torch's were."""
    yield from _package_hits(case, companions=True)


@rule(
    "extension/no-kernels",
    "A compiled package has no kernels for the GPU",
    remedy="Install a build that covers this GPU, or rebuild it with the GPU in TORCH_CUDA_ARCH_LIST.",
    symptoms=[NO_KERNEL_IMAGE],
    sources=_SOURCES,
)
def extension_no_kernels(case: Case) -> Outcomes:
    """By default an extension is compiled only for the GPUs of the machine that builds it. It imports anywhere, and
    fails at its first kernel.
    """
    yield from _package_hits(case, companions=False)
