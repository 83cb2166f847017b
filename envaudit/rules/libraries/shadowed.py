from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import LD_SO, failures
from envaudit.rules.common.loaded_libraries import (
    SHADOW_REMEDY,
    hides_another_version,
    loaded_libraries,
    shadow_hit,
    shadow_note,
)
from envaudit.rules.libraries.common import NAMES
from envaudit.rules.rule import Outcomes, pytorch_issue, rule


@rule(
    "libraries/shadowed",
    "Another copy of a library loads in place of torch's",
    needs=["binaries"],
    remedy=SHADOW_REMEDY,
    symptoms=[
        Prediction(
            "ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12",
            r"undefined symbol: __nvJitLink|symbol (__nvJitLink|cublasLt|free_gemm_select)\w*,? version lib",
        )
    ],
    sources=[pytorch_issue(111469), LD_SO],
)
def shadowed(case: Case) -> Outcomes:
    """torch's libraries name their folders in RPATH, which beats LD_LIBRARY_PATH. NVIDIA's use RUNPATH, which loses
    to it, and each torch release preloads other ones. So a system CUDA breaks one torch and is harmless to the next.
    """
    for faults in failures(case, shadowed.id):
        yield shadow_hit(case, faults)
    for library in loaded_libraries(case) if case.loads("torch") else ():
        if library.stem in NAMES and hides_another_version(library):
            yield shadow_note(case, NAMES[library.stem], library)._replace(cause=f"version:{library.stem}")
