from envaudit.rules.case import Case
from envaudit.rules.common.compiled_kernels import SOURCES, package_hits
from envaudit.rules.rule import Outcomes, rule


@rule(
    "companion/no-kernels",
    "A companion package has no kernels for the GPU",
    needs=["binaries", "gpus"],
    repaired_by=["torch"],
    remedy="Install the build from the index that torch came from.",
    sources=SOURCES,
)
def no_kernels(case: Case) -> Outcomes:
    """Its few GPU operators, such as `torchvision.ops.nms`, were compiled for other GPUs than torch's were."""
    yield from package_hits(case, companions=True)
