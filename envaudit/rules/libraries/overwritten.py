import re

from envaudit.knowledge.derive import uses_library_wheels
from envaudit.knowledge.libraries import SHARED_PATHS
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.common.driver import INSUFFICIENT
from envaudit.rules.common.integrity import (
    OVERLAP_REMEDY,
    as_load_failure,
    as_overwritten,
    cuda_major,
    load_fault_in,
    overlaps,
)
from envaudit.rules.libraries.common import NCCL_SYMBOL
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule


def _from_package_list(case: Case) -> Outcomes:
    env, cuda = case.env, case.build.cuda
    torch_unknown = not env.torch.version and not case.is_absent("torch")
    if env.damage or case.build.accelerator not in (None, "cuda") or not (uses_library_wheels(env) or torch_unknown):
        return
    wheels = [match for name in sorted(env.packages) if (match := re.fullmatch(SHARED_PATHS, name))]
    for match in wheels:
        name, library = match[0], match[1]
        major = cuda[0] if cuda else max(int(each[2]) for each in wheels if each[1] == library)
        own = f"nvidia-{library}-cu{major}"
        if own != name and own in env.packages and numbers(env.packages[own])[:1] == numbers(env.packages[name])[:1]:
            evidence = [case.present(f"{own} {env.packages[own]}", f"{name} {env.packages[name]}")]
            yield Hit(
                "warning",
                f"{name} may have overwritten {own}",
                evidence,
                [NCCL_SYMBOL, INSUFFICIENT] if library == "nccl" else [],
                cause=f"overlap:{library}",
                package=own,
                repairs=[Repair("uninstall", name), Repair("reinstall", own)] if cuda else [],
            )


@rule(
    "libraries/overwritten",
    "Two of NVIDIA's wheels install the same files",
    needs=["damage"],
    remedy=OVERLAP_REMEDY,
    symptoms=[NCCL_SYMBOL],
    sources=[pytorch_issue(186591), "https://github.com/rwth-i6/returnn/issues/1802"],
)
def overwritten(case: Case) -> Outcomes:
    """The wheels of one library for two CUDA majors write the same paths. The last one installed wins, pip lists
    both, and uninstalling either deletes the files of both.
    """
    yield from _from_package_list(case)
    for overlap, note in overlaps(case, "libraries"):
        hit = as_overwritten(case, overlap, note)
        if hit is None:
            yield note
        elif fault := load_fault_in(case, overlap.packages, [overlap.file]):
            yield as_load_failure(case, hit, fault)
        else:
            yield _with_other_major(case, hit, cuda_major(overlap.holders[0]))


def _with_other_major(case: Case, hit: Hit, major: int | None) -> Hit:
    """torch loads with the other wheel's library. That harms where the driver cannot run it, or it needs its own."""
    supported = case.driver_cuda or case.build.cuda
    if major and supported and major > supported[0]:
        features = {"overlap:nccl": ("distributed",), "overlap:cudnn": ("convolution",)}.get(hit.cause or "", ())
        text = Prediction.literal("CUDA driver version is insufficient for CUDA runtime version")
        evidence = [*hit.evidence, f"that library needs a driver for CUDA {major}"]
        certain = case.driver_cuda is not None
        return hit._replace(severity="warning", evidence=evidence, predicts=[text], features=features, certain=certain)
    if hit.cause == "overlap:cudnn":
        evidence = [*hit.evidence, f"that cuDNN opens the cuBLAS and NVRTC of CUDA {major}, not torch's"]
        # Where it is also older than torch's, that is this same fault.
        return hit._replace(severity="warning", evidence=evidence, certain=False, cause="cudnn-version")
    return hit
