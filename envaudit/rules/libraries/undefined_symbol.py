from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import failure_hit, failures, library_at_fault
from envaudit.rules.libraries.common import NVIDIA_LIBRARY
from envaudit.rules.rule import Outcomes, pytorch_issue, rule


@rule(
    "libraries/undefined-symbol",
    "A library lacks a function that torch calls",
    needs=["binaries"],
    remedy="Restore the release of that library which torch pins.",
    symptoms=[
        Prediction(
            "ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister",
            r"undefined symbol: (nccl|cuda|cupti|cublas|cusparse|cufft|cusolver|nvshmem|nvrtc)[A-Z_L]|"
            rf"undefined symbol: \w+, version {NVIDIA_LIBRARY}(?<!cudnn)\.so|"
            r"symbol cu\w+,? version lib\S+ not defined in file",
        ),
        Prediction("ImportError: libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent", r"undefined symbol: iJIT_"),
    ],
    sources=[pytorch_issue(157381), pytorch_issue(123097)],
)
def undefined_symbol(case: Case) -> Outcomes:
    """A library keeps its file name from one release to the next, so an older one is found, and then fails on the
    first function that was added since. Mostly another package has pinned it, or has overwritten its file.
    """
    for faults in failures(case, undefined_symbol.id):
        yield failure_hit(case, faults, f"its {library_at_fault(faults)} is not the one that it was built for")
