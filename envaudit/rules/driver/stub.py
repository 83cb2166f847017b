from envaudit.rules.case import Case
from envaudit.rules.common.driver import CuInit
from envaudit.rules.driver import common
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Outcomes, rule


@rule(
    "driver/stub",
    "The toolkit's stub is loaded in place of the driver",
    needs=["driver.cuda_status"],
    probe=GPU_WORK,
    remedy="Take the toolkit's stubs folder off the library search path: it is for linking only.",
    symptoms=[common.start_error(CuInit.STUB_LIBRARY, "CUDA driver is a stub library")],
    sources=[common.CUDA_CODES],
)
def stub(case: Case) -> Outcomes:
    """The toolkit ships a libcuda that does nothing, so that programs can be linked without a driver."""
    if case.env.driver.cuda_status == CuInit.STUB_LIBRARY:
        evidence = ["cuInit answers 34", *common.loaded_versions(case)]
        hit = common.start_hit("libcuda is the toolkit's stub, not the driver", evidence, stub.remedy)
        yield common.without_library_folder(hit, case)._replace(remedy=stub.remedy)
