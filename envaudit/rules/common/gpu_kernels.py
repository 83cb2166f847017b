"""torch's kernels, and its CUDA, against each GPU."""

from envaudit.knowledge.compatibility import Service, service
from envaudit.model.architectures import describe, sm
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, dotted
from envaudit.rules.case import Case, GpuGroup
from envaudit.rules.rule import Needs, Outcomes

NO_KERNEL_IMAGE = Prediction(
    "CUDA error: no kernel image is available for execution on the device",
    r"no kernel image is available|cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU"
    r"|invalid device function",
)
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
UNSUPPORTED_TOOLCHAIN = Prediction(
    "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
    r"PTX was compiled with an unsupported toolchain|UnsupportedPtxVersion|UNSUPPORTED_PTX_VERSION"
    r"|PTX JIT compilation failed",
)
PRESUMED_BUILD = "its version names no build, so it is taken to be PyPI's default for Linux"
_START_UP_WARNINGS = (
    r"sm_\w+ is not compatible\s+with the current PyTorch"
    r"|Found GPU\d+ .{1,80} which (is of (cuda|compute) capability|requires CUDA_VERSION)"
    r"|does not include kernels for this GPU|No published PyTorch CUDA builds for release"
    r"|Minimum and Maximum cuda capability supported|PyTorch no longer supports this GPU"
    r"|The current PyTorch install supports CUDA capabilities"
)


def start_up_warning(name: str, capability: Series) -> Prediction:
    text = f"{name} with CUDA capability {sm(capability)} is not compatible with the current PyTorch installation."
    return Prediction(text, _START_UP_WARNINGS)


def describe_build(case: Case) -> str:
    variants = case.build.variants
    lists = {variant.architectures for variant in variants}
    if None in lists or variants[0].partial:
        toolkit = case.matrices.cuda.get(variants[0].cuda)
        span = f"{sm(toolkit.lowest_capability)} to {sm(toolkit.highest_capability)}" if toolkit else "other GPUs"
        return f"{case.torch_name} has CUDA {dotted(variants[0].cuda or ())}, which builds for {span}"
    names = sorted({name for each in lists for name in each or ()})
    subject = f"{case.torch_name} was" if len(lists) == 1 else f"the builds of {case.torch_name} were, in all,"
    return f"{subject} built for {describe(names)}"


def served(case: Case, capability: Series) -> bool | None:
    """Can the build run on it? None where the variants disagree, or one of them is not known well enough."""
    services = {service(variant, capability, case.matrices) for variant in case.build.variants}
    if services == {Service.NONE}:
        return False
    return True if services and services <= {Service.CUBIN, Service.PTX} else None


def unknown_cuda(case: Case) -> Outcomes:
    if any(not variant.cuda for variant in case.build.variants):
        yield Needs("the CUDA that torch was built with", listed=False)


def on_ptx_alone(case: Case) -> list[GpuGroup]:
    return [
        gpu
        for gpu, capability in case.capabilities
        if {service(variant, capability, case.matrices) for variant in case.build.variants} == {Service.PTX}
    ]
