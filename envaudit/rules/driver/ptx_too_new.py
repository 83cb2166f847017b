from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted
from envaudit.rules.case import Case, labels
from envaudit.rules.common.driver import MINOR_COMPATIBILITY, describe_driver, supported_cuda
from envaudit.rules.common.gpu_kernels import UNSUPPORTED_TOOLCHAIN, on_ptx_alone, served, unknown_cuda
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Hit, Needs, Outcomes, rule


@rule(
    "driver/ptx-too-new",
    "The driver cannot compile PTX from a newer CUDA",
    needs=["torch.version", "gpus", "driver.version"],
    probe=GPU_WORK,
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
    yield from unknown_cuda(case)
    if not (cuda and supported and supported[0] == cuda[0] and supported < cuda):
        return
    if any(served(case, capability) is None for _, capability in case.capabilities):
        yield Needs(f"the architectures of {case.torch_name}", listed=False)
    if gpus := on_ptx_alone(case):
        evidence = [
            f"only PTX from CUDA {dotted(cuda)} serves {labels(gpus)}",
            f"{describe_driver(case)} supports CUDA up to {dotted(supported)}",
        ]
        yield Hit("error", "The driver cannot compile this torch's PTX", evidence, [UNSUPPORTED_TOOLCHAIN], cause="ptx")
