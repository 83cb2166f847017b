from envaudit.rules.case import Case
from envaudit.rules.common.driver_status import (
    CUDA_CODES,
    CUDA_STUB,
    library_folder,
    loaded_library,
    start_error,
    start_hit,
)
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Outcomes, rule


@rule(
    "driver/stub",
    "The toolkit's stub is loaded in place of the driver",
    needs=["driver.cuda_status"],
    probe=GPU_WORK,
    remedy="Take the toolkit's stubs folder off the library search path: it is for linking only.",
    symptoms=[start_error(CUDA_STUB, "CUDA driver is a stub library", "STUB_LIBRARY")],
    sources=[CUDA_CODES],
)
def stub(case: Case) -> Outcomes:
    """The toolkit ships a libcuda that does nothing, so that programs can be linked without a driver."""
    if case.env.driver.cuda_status == CUDA_STUB:
        hit = start_hit(
            "libcuda is the toolkit's stub, not the driver", ["cuInit answers 34", *loaded_library(case)], stub.remedy
        )
        yield hit._replace(repairs=library_folder(case) or hit.repairs)
