from envaudit.rules.case import Case, labels
from envaudit.rules.common.driver import MINOR_COMPATIBILITY
from envaudit.rules.common.gpu_kernels import NO_KERNEL_IMAGE, NVRTC, describe_build, on_ptx_alone, start_up_warning
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule


@rule(
    "gpu/ptx-only",
    "Only PTX serves the GPU",
    needs=["torch.version", "gpus"],
    remedy="Install or build a torch that has kernels for this GPU.",
    sources=[pytorch_issue(88038), MINOR_COMPATIBILITY],
)
def ptx_only(case: Case) -> Outcomes:
    """The driver compiles PTX on first use, which can take many minutes. That covers torch's own kernels only."""
    if gpus := on_ptx_alone(case):
        evidence = [*map(str, gpus), describe_build(case)]
        predicts = [NO_KERNEL_IMAGE, NVRTC, start_up_warning(gpus[0].name, gpus[0].capability or (0, 0))]
        summary = f"This torch reaches {labels(gpus)} through PTX alone"
        yield Hit("warning", summary, evidence, predicts, cause="ptx", package="torch")
