from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.driver import MINOR_COMPATIBILITY, describe_driver, supported_cuda
from envaudit.rules.common.gpu_kernels import UNSUPPORTED_TOOLCHAIN
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "driver/older-than-toolkit",
    "The driver cannot compile PTX from this nvcc",
    needs=["toolkit.version", "driver.version"],
    only_if=["extensions"],
    remedy="Build for the GPU's own capability (TORCH_CUDA_ARCH_LIST), use an older toolkit, or upgrade the driver.",
    symptoms=[UNSUPPORTED_TOOLCHAIN],
    sources=[MINOR_COMPATIBILITY, "https://github.com/vllm-project/vllm/issues/47397"],
)
def older_than_toolkit(case: Case) -> Outcomes:
    """An extension runs if it is built with kernels for the GPU. One that reaches it through PTX alone needs a driver
    at least as new as the nvcc that built it.
    """
    nvcc, supported = series(case.env.toolkit.version), supported_cuda(case)
    if nvcc and supported and nvcc > supported:
        evidence = [f"nvcc is {dotted(nvcc)}", f"{describe_driver(case)} supports CUDA up to {dotted(supported)}"]
        yield Hit("note", older_than_toolkit.title, evidence)
