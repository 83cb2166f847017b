from envaudit.knowledge.build import is_official
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.rule import Needs, Outcomes, rule
from envaudit.rules.triton.common import (
    INDUCTOR_ERRORS,
    NO_TRITON,
    compiles_for_gpu,
    install_pinned,
    triton_hit,
)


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
    if not case.lacks_package("triton"):
        return
    if not compiles_for_gpu(case) or case.build.accelerator != "cuda":
        yield Needs("a CUDA build of torch 2: no other is expected to have triton", listed=False)
        return
    host = case.env.host
    expected = host.os in ("linux", "wsl") and host.machine != "aarch64" and is_official(case.env)
    hit = triton_hit("torch.compile has no triton", ["no package provides triton"], [NO_TRITON])
    repairs = install_pinned(case, "triton-windows" if host.os == "windows" else "triton")
    yield hit._replace(severity="warning" if expected else "note", repairs=repairs)
