"""What the dynamic loader will fail on, for torch and for each package that is compiled against it."""

from envaudit.model.binaries import LoadFault
from envaudit.model.findings import Repair
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import (
    failure_hit,
)
from envaudit.rules.rule import Hit

NVIDIA = (
    r"lib(cu(dart|blas|blasLt|dnn|fft|rand|solver|sparse|sparseLt|pti|file)|nccl|nv(JitLink|rtc|ToolsExt|shmem_host))"
)


def supplier(faults: list[LoadFault]) -> str:
    return faults[0].supplier.name if faults[0].supplier else "a library"


def extension_hit(case: Case, faults: list[LoadFault]) -> Hit:
    fault = faults[0]
    stem = fault.supplier.stem if fault.supplier else None
    if fault.other_abi:
        hit = failure_hit(case, faults, "it uses the other C++ ABI than torch")
        abi = int(bool(case.env.torch.cxx11_abi))
        evidence = f"{case.torch_name} has _GLIBCXX_USE_CXX11_ABI={abi}, and {fault.package} {1 - abi}"
        return hit._replace(evidence=[*hit.evidence, evidence])
    if stem is None:
        why = "it was built for another Python" if "Py" in fault.name[:3] else "it was built for another torch"
        return failure_hit(case, faults, why if fault.certain else "it calls a function that nothing loaded has")
    if fault.kind != "library":
        return failure_hit(case, faults, f"it was built for a newer {supplier(faults)}")
    if stem.startswith(("torch_cuda", "c10_cuda")) or stem == "cudart":
        cpu = case.build.accelerator == "cpu"
        why = "it was built for another CUDA" if stem == "cudart" else "it was built for another torch"
        return failure_hit(case, faults, "it is a CUDA build, and torch is not" if cpu else why)
    if stem.startswith("bitsandbytes"):
        cuda = f"CUDA {stem[-3:-1]}.{stem[-1]}"
        hit = failure_hit(case, faults, f"it has no library for {cuda}")
        if case.env.variable("BNB_CUDA_VERSION"):
            return hit._replace(repairs=[Repair("unset", "BNB_CUDA_VERSION")])
        advice = f"Install a bitsandbytes that has a library for {cuda}: a newer release, or conda's CUDA build"
        return hit._replace(remedy=f"{advice}.", repairs=[Repair("manual", advice)])
    if stem.startswith(("av", "sw")):
        advice = "Install FFmpeg's shared libraries, in a version that this package supports"
        hit = failure_hit(case, faults[:1], "FFmpeg is missing")
        return hit._replace(remedy=f"{advice}.", repairs=[Repair("manual", advice)])
    hit = failure_hit(case, faults, f"{supplier(faults)} is missing")
    return hit._replace(remedy=f"Install {supplier(faults)}, or put its folder on LD_LIBRARY_PATH.")
