from envaudit.knowledge.cuda import driver_runs
from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.driver import describe_driver, supported_cuda
from envaudit.rules.common.ptxas import in_use, point_at, ptxas_hit
from envaudit.rules.common.triton import listed_ptxas, ptxas_variable, triton_hit
from envaudit.rules.rule import Outcomes, pytorch_issue, rule

INVALID_IMAGE = Prediction.literal(
    "RuntimeError: Triton Error [CUDA]: device kernel image is invalid", "device kernel image is invalid"
)


def beyond_driver(case: Case) -> Outcomes:
    """What the files show of `triton/driver-too-old`."""
    driver, built = case.driver_cuda, case.build.cuda
    if not driver or (built and not driver_runs(driver, built)):  # then the driver's age is a finding already
        return
    for assembler, gpus in in_use(case):
        if (cuda := series(assembler.version)) and cuda[0] > driver[0]:
            summary, more = "The driver cannot load what triton compiles", f"the driver supports CUDA {dotted(driver)}"
            ptxas = f"a CUDA {driver[0]} ptxas"
            hit = ptxas_hit(case, summary, assembler, gpus, more, INVALID_IMAGE)
            yield hit._replace(remedy=f"Upgrade the driver, or {point_at(assembler.variable, ptxas)}.")


@rule(
    "triton/driver-too-old",
    "triton's assembler is too new for the driver",
    needs=["packages.triton", "driver.version"],
    remedy="Upgrade the driver, or give triton a ptxas of the driver's CUDA major.",
    symptoms=[INVALID_IMAGE],
    sources=["https://github.com/triton-lang/triton/issues/1955", pytorch_issue(119054)],
)
def driver_too_old(case: Case) -> Outcomes:
    """Even beside a CUDA 11 torch, triton assembles with its own, newer ptxas, and the driver refuses the result."""
    yield from beyond_driver(case)
    listed, supported, cuda = listed_ptxas(case), supported_cuda(case), case.build.cuda
    if not listed or not supported or listed[0] < (2, 2) or (cuda and not driver_runs(supported, cuda)):
        return
    newest = max((capability for _, capability in case.capabilities), default=(0, 0))
    ptxas, variable = listed[1].ptxas_for(newest), ptxas_variable(listed[1], newest)
    if not driver_runs(supported, ptxas) and not case.env.variable(variable):
        evidence = [
            f"triton {dotted(listed[0])} carries ptxas {dotted(ptxas)}",
            f"{describe_driver(case)} supports CUDA up to {dotted(supported)}",
        ]
        hit = triton_hit("The driver cannot load triton's kernels", evidence, certain=False, cause="ptxas")
        yield hit._replace(remedy=f"Upgrade the driver, or {point_at(variable, f'a CUDA {supported[0]} ptxas')}.")
