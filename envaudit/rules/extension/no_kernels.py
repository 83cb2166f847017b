from envaudit.rules.case import Case
from envaudit.rules.common.compiled_kernels import SOURCES, package_hits
from envaudit.rules.common.gpu_kernels import NO_KERNEL_IMAGE
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/no-kernels",
    "A compiled package has no kernels for the GPU",
    needs=["binaries", "gpus"],
    repaired_by=["torch"],
    remedy="Install a build that covers this GPU, or rebuild it with the GPU in TORCH_CUDA_ARCH_LIST.",
    symptoms=[NO_KERNEL_IMAGE],
    sources=SOURCES,
)
def no_kernels(case: Case) -> Outcomes:
    """By default an extension is compiled only for the GPUs of the machine that builds it. It imports anywhere, and
    fails at its first kernel.
    """
    yield from package_hits(case, companions=False)
