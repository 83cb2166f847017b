from envaudit.knowledge.cuda import driver_runs
from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.driver import describe_driver, supported_cuda
from envaudit.rules.rule import Outcomes, pytorch_issue, rule
from envaudit.rules.triton import ptxas
from envaudit.rules.triton.common import triton_hit

INVALID_IMAGE = Prediction.literal(
    "RuntimeError: Triton Error [CUDA]: device kernel image is invalid", "device kernel image is invalid"
)


def _from_files(case: Case) -> Outcomes:
    driver, built = case.driver_cuda, case.build.cuda
    if not driver or (built and not driver_runs(driver, built)):  # then the driver's age is a finding already
        return
    for assembler, gpus in ptxas.in_use(case):
        if (cuda := series(assembler.version)) and cuda[0] > driver[0]:
            detail = f"the driver supports CUDA {dotted(driver)}"
            hit = ptxas.hit(case, "The driver cannot load what triton compiles", assembler, gpus, detail)
            yield hit._replace(remedy=_remedy(assembler.variable, driver[0]))


def _remedy(variable: str | None, major: int) -> str:
    return f"Upgrade the driver, or {ptxas.point_at(variable, f'a CUDA {major} ptxas')}."


@rule(
    "triton/driver-too-old",
    "triton's assembler is too new for the driver",
    needs=["packages.triton", "driver.version", "gpus"],
    remedy="Upgrade the driver, or give triton a ptxas of the driver's CUDA major.",
    symptoms=[INVALID_IMAGE],
    sources=["https://github.com/triton-lang/triton/issues/1955", pytorch_issue(119054)],
)
def driver_too_old(case: Case) -> Outcomes:
    """Even beside a CUDA 11 torch, triton assembles with its own, newer ptxas, and the driver refuses the result."""
    yield from ptxas.unknown(case)
    yield from _from_files(case)
    listed, supported, cuda = ptxas.listed(case), supported_cuda(case), case.build.cuda
    if not listed or not supported or listed[0] < (2, 2) or (cuda and not driver_runs(supported, cuda)):
        return
    newest = max((capability for _, capability in case.capabilities), default=(0, 0))
    carried, variable = listed[1].ptxas_for(newest), ptxas.variable_for(listed[1], newest)
    if not driver_runs(supported, carried) and not case.env.variable(variable):
        evidence = [
            f"triton {dotted(listed[0])} carries ptxas {dotted(carried)}",
            f"{describe_driver(case)} supports CUDA up to {dotted(supported)}",
        ]
        hit = triton_hit("The driver cannot load triton's kernels", evidence, certain=False, cause="ptxas")
        yield hit._replace(remedy=_remedy(variable, supported[0]))
