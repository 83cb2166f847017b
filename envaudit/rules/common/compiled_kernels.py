"""The kernels in cuDNN and in each compiled package, against each GPU."""

from envaudit.knowledge.packages import COMPANIONS
from envaudit.model.architectures import Coverage, coverage, describe
from envaudit.model.binaries import Extension
from envaudit.model.findings import Repair
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case, GpuGroup, labels
from envaudit.rules.common.gpu_kernels import NO_KERNEL_IMAGE, UNSUPPORTED_TOOLCHAIN, served
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file

SOURCES = [pytorch_file("torch/cuda/__init__.py"), pytorch_file("torch/utils/cpp_extension.py")]


def gpus_with(case: Case, architectures: tuple[str, ...], level: Coverage) -> list[GpuGroup]:
    """The GPUs that torch itself can use, and that these targets serve just so well."""
    return [
        gpu
        for gpu, capability in case.capabilities
        if coverage(architectures, capability, case.build.cuda) == level and served(case, capability) is not False
    ]


def package_hits(case: Case, companions: bool) -> Outcomes:
    for package, extension in case.env.binaries.packages.items() if case.env.binaries else ():
        if (package in COMPANIONS) == companions and extension.loads is not False:
            yield from _hits(case, package, extension)


def _hits(case: Case, package: str, extension: Extension) -> Outcomes:
    if not extension.architectures:
        return
    installed = case.env.distribution(package)
    cuda = series(installed.cuda if installed else None) or case.build.cuda
    name = case.named(package)
    built = f"{name} was built for {describe(extension.architectures)}"
    hit = Hit("warning", "", [], features=[package], cause=f"kernels:{package}", package=package)
    if extension.built_here and package not in COMPANIONS:
        hit = hit._replace(repairs=[Repair("rebuild", package)])
    if gpus := gpus_with(case, extension.architectures, Coverage.NONE):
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
    gpus = gpus_with(case, extension.architectures, Coverage.PTX)
    if gpus and not (cuda and case.driver_cuda):
        yield Needs(f"the CUDA of the driver and of {package}", listed=False)
    elif gpus and cuda and case.driver_cuda and case.driver_cuda[0] == cuda[0] and case.driver_cuda < cuda:
        too_new = f"the driver compiles PTX up to CUDA {dotted(case.driver_cuda)}, and this is CUDA {dotted(cuda)}"
        yield hit._replace(
            summary=f"{name} reaches {labels(gpus)} only through PTX that the driver cannot compile",
            evidence=[*map(str, gpus), built, too_new],
            predicts=[UNSUPPORTED_TOOLCHAIN],
            certain=bool(installed and installed.cuda),
        )
