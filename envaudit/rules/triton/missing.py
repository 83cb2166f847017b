from envaudit.knowledge.build import is_official
from envaudit.knowledge.packages import TRITONS
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.triton import (
    INDUCTOR_ERRORS,
    NO_TRITON,
    compiles_for_gpu,
    install_pinned,
    triton_hit,
)
from envaudit.rules.rule import Outcomes, rule


@rule(
    "triton/missing",
    "triton is not installed",
    needs=["packages.triton"],
    remedy="Install the triton release that this torch pins; on Windows, triton-windows.",
    symptoms=[
        NO_TRITON,
        Prediction.literal("ModuleNotFoundError: No module named 'triton'", "No module named 'triton'"),
    ],
    sources=[INDUCTOR_ERRORS],
)
def missing(case: Case) -> Outcomes:
    """torch.compile writes its GPU kernels in triton. Only torch's Linux wheels bring it along."""
    lacking = all(map(case.lacks_package, TRITONS))
    if lacking and compiles_for_gpu(case) and case.build.accelerator == "cuda":
        expected = case.env.host.os in ("linux", "wsl") and case.env.host.machine != "aarch64" and is_official(case.env)
        evidence = ["no package provides triton"]
        hit = triton_hit(
            "torch.compile has no triton", evidence, [NO_TRITON], severity="warning" if expected else "note"
        )
        yield hit._replace(
            repairs=install_pinned(case, "triton-windows" if case.env.host.os == "windows" else "triton")
        )
