"""torch's kernels, and its CUDA, against each GPU."""

from __future__ import annotations

from envaudit.knowledge.build import Variant, is_official
from envaudit.model.architectures import Coverage, coverage, describe, parse_all, sm
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, dotted, series
from envaudit.rules.case import Case, GpuGroup, labels
from envaudit.rules.coverage import Service, served, service
from envaudit.rules.families.driver import MINOR_COMPATIBILITY, describe_driver, supported_cuda
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, pytorch_issue, rule

NO_KERNEL_IMAGE = Prediction(
    "CUDA error: no kernel image is available for execution on the device",
    r"no kernel image is available|cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU"
    r"|invalid device function",
)
MAPPING_ERROR = Prediction("RuntimeError: cuDNN error: CUDNN_STATUS_MAPPING_ERROR", r"CUDNN_STATUS_MAPPING_ERROR")
EXECUTION_FAILED = Prediction(
    "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", r"CUDNN_STATUS_EXECUTION_FAILED"
)
CUBLAS_FAILED = Prediction(
    "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasSgemm",
    r"CUBLAS_STATUS_(EXECUTION_FAILED|ARCH_MISMATCH)|cublas runtime error ?: the GPU program failed to execute",
)
NVRTC = Prediction(
    "RuntimeError: nvrtc: error: invalid value for --gpu-architecture (-arch)", r"invalid value for --gpu-architecture"
)
INVALID_ARGUMENT = Prediction(
    "THCudaCheck FAIL error=11 : invalid argument",
    r"cuda runtime error \(11\) : invalid argument|THCudaCheck FAIL.{0,120}error=11\b",
)
CUFFT = Prediction("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", r"CUFFT_INTERNAL_ERROR")
UNSUPPORTED_TOOLCHAIN = Prediction(
    "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
    r"PTX was compiled with an unsupported toolchain|UnsupportedPtxVersion|UNSUPPORTED_PTX_VERSION"
    r"|PTX JIT compilation failed",
)
_START_UP_WARNINGS = (
    r"sm_\w+ is not compatible\s+with the current PyTorch"
    r"|Found GPU\d+ .{1,80} which (is of (cuda|compute) capability|requires CUDA_VERSION)"
    r"|does not include kernels for this GPU|No published PyTorch CUDA builds for release"
    r"|Minimum and Maximum cuda capability supported|PyTorch no longer supports this GPU"
    r"|The current PyTorch install supports CUDA capabilities"
)
_ADA = (8, 9)
_FIRST_CUDA_13_FOR_ORIN = (13, 2)


def _start_up_warning(name: str, capability: Series) -> Prediction:
    text = f"{name} with CUDA capability {sm(capability)} is not compatible with the current PyTorch installation."
    return Prediction(text, _START_UP_WARNINGS)


@rule(
    "gpu/no-kernels",
    "torch has no kernels for the GPU",
    remedy="Install a torch build that has kernels for every GPU.",
    symptoms=[
        NO_KERNEL_IMAGE,
        _start_up_warning("NVIDIA GeForce RTX 5090", (12, 0)),
        MAPPING_ERROR,
        EXECUTION_FAILED,
        CUBLAS_FAILED,
    ],
    sources=[pytorch_file("torch/cuda/__init__.py")],
    decisive=True,
)
def no_kernels(case: Case) -> Outcomes:
    """A kernel built for sm_XY runs on GPUs of the same major X and a minor of at least Y. torch only warns at
    start-up, and `is_available()` stays True. Old PTX does not save a build on a newer generation, because cuDNN and
    cuBLAS have limits of their own: the first call stalls for many minutes and then fails inside them.
    """
    if not case.build.variants:
        yield Needs(case.lack_of_cuda_build)
        return
    if not case.gpus:
        yield Needs("a GPU (--gpu)")
    unserved = []
    for gpu in case.gpus:
        if not gpu.capability:
            if not _is_lost(case, gpu):  # which is an error already
                yield Needs(f"the compute capability of the {gpu.label}")
        elif (answer := served(case, gpu.capability)) is None:
            which = "which build of {} this is" if case.build.variants[1:] else "the architectures of {}"
            yield Needs(which.format(case.torch_name) + f", for the {gpu.label}")
        elif not answer:
            unserved.append((gpu, gpu.capability))
    if unserved:
        yield _no_kernels_hit(case, unserved)


def _is_lost(case: Case, group: GpuGroup) -> bool:
    return all("lost" in (gpu.faults or ()) for index, gpu in enumerate(case.env.gpus or ()) if index in group.indices)


def _no_kernels_hit(case: Case, unserved: list[tuple[GpuGroup, Series]]) -> Hit:
    variants, gpus = case.build.variants, [gpu for gpu, _ in unserved]
    evidence = [*map(str, gpus), _what_it_has(case, variants)]
    if all(variant.inferred for variant in variants):
        evidence.append("that list is inferred from neighbouring builds, not read from this one")
    doubts = ["its version names no build, so it is taken to be PyPI's default for Linux"] * case.build.presumed
    if all(_may_run_under_newer_driver(case, capability) for _, capability in unserved):
        doubts.append("torch warns of this, but JetPack's driver for CUDA 13 has been seen to run sm_80 kernels there")
    warning = _start_up_warning(gpus[0].name, unserved[0][1])
    in_libraries = [MAPPING_ERROR, EXECUTION_FAILED, CUBLAS_FAILED]
    predicts = [NO_KERNEL_IMAGE, warning]
    newer = [capability for _, capability in unserved if all(_is_newer(each, capability) for each in variants)]
    if newer and all(each.cuda and each.cuda < (11, 0) for each in variants):
        has_ptx = any(coverage(each.architectures or ["compute_20"], newer[0]) for each in variants)
        predicts = in_libraries + predicts if has_ptx else predicts + in_libraries
    elif newer and any(coverage(each.architectures or (), newer[0]) for each in variants):
        predicts += [EXECUTION_FAILED, CUBLAS_FAILED]
    return Hit(
        "warning" if doubts else "error",
        f"This torch has no kernels for {labels(gpus)}",
        evidence + doubts,
        predicts,
        cause="kernels",
        package="torch",
        entries=["cuda/cudnn-mapping-error"] if MAPPING_ERROR in predicts else [],
        sources=variants[0].source.split("; ") if variants[0].source and not variants[1:] else [],
    )


def _may_run_under_newer_driver(case: Case, capability: Series) -> bool:
    """Orin's first driver for CUDA 13 runs other Ampere kernels, also from a build for an earlier minor.

    Source: https://github.com/nvidia-holoscan/holohub/pull/1687
    """
    driver = case.driver_cuda or _FIRST_CUDA_13_FOR_ORIN
    return all(
        each.cuda
        and each.cuda[0] == driver[0]
        and coverage(each.architectures or (), capability, driver) == Coverage.CUBIN
        for each in case.build.variants
    )


def _is_newer(variant: Variant, capability: Series) -> bool:
    targets = parse_all(variant.architectures or ())
    return capability > targets[-1].capability if targets else capability >= (8, 0)


def _what_it_has(case: Case, variants: tuple[Variant, ...]) -> str:
    lists = {variant.architectures for variant in variants}
    if None in lists or variants[0].partial:
        toolkit = case.matrices.cuda.get(variants[0].cuda)
        span = f"{sm(toolkit.lowest_capability)} to {sm(toolkit.highest_capability)}" if toolkit else "other GPUs"
        return f"{case.torch_name} has CUDA {dotted(variants[0].cuda or ())}, which builds for {span}"
    names = sorted({name for each in lists for name in each or ()})
    subject = f"{case.torch_name} was" if len(lists) == 1 else f"the builds of {case.torch_name} were, in all,"
    return f"{subject} built for {describe(names)}"


def _on_ptx_alone(case: Case) -> list[GpuGroup]:
    return [
        gpu
        for gpu, capability in case.capabilities
        if {service(case, variant, capability) for variant in case.build.variants} == {Service.PTX}
    ]


@rule(
    "gpu/ptx-only",
    "Only PTX serves the GPU",
    remedy="Install or build a torch that has kernels for this GPU.",
    sources=[pytorch_issue(88038), MINOR_COMPATIBILITY],
)
def ptx_only(case: Case) -> Outcomes:
    """The driver compiles PTX on first use, which can take many minutes. That covers torch's own kernels only."""
    if gpus := _on_ptx_alone(case):
        evidence = [*map(str, gpus), _what_it_has(case, case.build.variants)]
        predicts = [NO_KERNEL_IMAGE, NVRTC, _start_up_warning(gpus[0].name, gpus[0].capability or (0, 0))]
        summary = f"This torch reaches {labels(gpus)} through PTX alone"
        yield Hit("warning", summary, evidence, predicts, cause="ptx", package="torch")


@rule(
    "driver/ptx-too-new",
    "The driver cannot compile PTX from a newer CUDA",
    remedy="Upgrade the driver to one that supports this CUDA, or use a build that has kernels for the GPU.",
    symptoms=[
        UNSUPPORTED_TOOLCHAIN,
        Prediction.literal("CUDA error: API call is not supported in the installed CUDA driver"),
        Prediction("Unsupported .version 8.7; current version is '8.4'", r"Unsupported \.version \d+\.\d+; current"),
    ],
    sources=[MINOR_COMPATIBILITY],
)
def ptx_too_new(case: Case) -> Outcomes:
    """A driver runs kernels from a newer minor of its CUDA, but cannot compile that CUDA's PTX."""
    cuda, supported = case.build.cuda, supported_cuda(case)
    if cuda and supported and supported[0] == cuda[0] and supported < cuda and (gpus := _on_ptx_alone(case)):
        evidence = [
            f"only PTX from CUDA {dotted(cuda)} serves {labels(gpus)}",
            f"{describe_driver(case)} supports CUDA up to {dotted(supported)}",
        ]
        yield Hit("error", "The driver cannot compile this torch's PTX", evidence, [UNSUPPORTED_TOOLCHAIN], cause="ptx")


@rule(
    "driver/older-than-toolkit",
    "The driver cannot compile PTX from this nvcc",
    remedy="Build for the GPU's own capability (TORCH_CUDA_ARCH_LIST), use an older toolkit, or upgrade the driver.",
    symptoms=[UNSUPPORTED_TOOLCHAIN],
    sources=[MINOR_COMPATIBILITY, "https://github.com/vllm-project/vllm/issues/47397"],
)
def older_than_toolkit(case: Case) -> Outcomes:
    """An extension runs if it is built with kernels for the GPU. One that reaches it through PTX alone needs a driver
    at least as new as the nvcc that built it.
    """
    nvcc, supported = series(case.env.toolkit.version), supported_cuda(case)
    if nvcc and supported and nvcc > supported and case.uses("extensions"):
        evidence = [f"nvcc is {dotted(nvcc)}", f"{describe_driver(case)} supports CUDA up to {dotted(supported)}"]
        yield Hit("note", older_than_toolkit.title, evidence)


@rule(
    "gpu/newer-than-cuda",
    "The GPU is newer than torch's CUDA",
    remedy="Install a torch built with a CUDA that knows this GPU.",
    symptoms=[NVRTC, CUFFT, CUBLAS_FAILED, INVALID_ARGUMENT],
    sources=[pytorch_issue(87595), pytorch_issue(88038), pytorch_issue(48200), pytorch_issue(18620)],
)
def newer_than_cuda(case: Case) -> Outcomes:
    """Kernels for an earlier GPU of the same generation run, so most code works. What compiles at run time (`prod`,
    `erfinv`, TorchScript fusion), and libraries that choose their code by GPU (cuFFT, cuBLAS), can fail.
    """
    cudas = sorted({variant.cuda for variant in case.build.variants if variant.cuda})
    toolkits = [toolkit for cuda in cudas if (toolkit := case.matrices.cuda.get(cuda))]
    if not cudas or len(toolkits) < len(cudas):
        return
    for gpu, capability in case.capabilities:
        unknown_to_cuda = all(capability > each.lowest_capability and not each.targets(capability) for each in toolkits)
        if unknown_to_cuda and served(case, capability) is not False:
            yield _newer_hit(case, gpu, capability, cudas[-1])


def _newer_hit(case: Case, gpu: GpuGroup, capability: Series, cuda: Series) -> Hit:
    first = case.matrices.gpus.first_cuda(capability)
    evidence = [
        f"{gpu}" + (f", which came with CUDA {dotted(first)}" if first else ""),
        f"{case.torch_name} has CUDA {dotted(cuda)}" + (" at most" if not case.build.cuda else ""),
    ]
    if cuda < (10, 0):
        predicts = [CUBLAS_FAILED, EXECUTION_FAILED, INVALID_ARGUMENT]
    else:
        predicts = [] if _caps_nvrtc_target(case, capability) else [NVRTC]
    features = ["torchscript"] if NVRTC in predicts else []
    breaks_fft = capability == _ADA and case.env.host.os != "windows" and cuda >= (11, 0)
    if breaks_fft:
        predicts, features = [*predicts, CUFFT], [*features, "fft"]
    if not any(coverage(each.architectures or (), capability) == Coverage.CUBIN for each in case.build.variants):
        predicts.append(NO_KERNEL_IMAGE)
    return Hit(
        "warning",
        f"The {gpu.label} is newer than this torch's CUDA {dotted(cuda)}",
        evidence,
        predicts,
        features,
        certain=breaks_fft and case.build.cuda == (11, 7) and case.uses("fft"),
        cause="ptx" if gpu in _on_ptx_alone(case) else "newer-than-cuda",
        package="torch",
    )


def _caps_nvrtc_target(case: Case, capability: Series) -> bool:
    """Later releases ask NVRTC for the newest target that it knows, and not for the GPU's own."""
    fixed_in = {(8, 6): (1, 7, 1), _ADA: (1, 13, 0)}.get(capability)
    return bool(fixed_in and is_official(case.env) and case.build.release and case.build.release.torch >= fixed_in)
