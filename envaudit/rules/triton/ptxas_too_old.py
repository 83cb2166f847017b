from envaudit.model.architectures import sm
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, dotted, series
from envaudit.rules.case import Case, labels
from envaudit.rules.common.gpu_kernels import served
from envaudit.rules.rule import Needs, Outcomes, rule
from envaudit.rules.triton import ptxas
from envaudit.rules.triton.common import triton_hit

_SUFFIXED_FROM = (9, 0)
_UNKNOWN_TARGET = r"Value 'sm_\w+' is not defined for option 'gpu-name'"


def _unknown_target(capability: Series) -> Prediction:
    target = sm(capability) + ("a" if capability >= _SUFFIXED_FROM else "")
    return Prediction(f"ptxas fatal   : Value '{target}' is not defined for option 'gpu-name'", _UNKNOWN_TARGET)


def _from_files(case: Case) -> Outcomes:
    for assembler, gpus in ptxas.in_use(case):
        if assembler.version is None:
            yield Needs(f"the version of {assembler.path}")
        elif refused := ptxas.refused_gpus(case, series(assembler.version), gpus):
            hit = ptxas.hit(case, f"triton cannot compile for {labels(refused)}", assembler, gpus, str(refused[0]))
            hit = hit._replace(predicts=[_unknown_target(refused[0].capability or (0, 0))])
            other = "" if assembler.highest_major else f", or {ptxas.point_at(assembler.variable, 'a ptxas that does')}"
            yield hit._replace(remedy=f"Move to a torch whose triton knows this GPU{other}.")


@rule(
    "triton/ptxas-too-old",
    "triton's assembler does not know the GPU",
    needs=["packages.triton", "gpus"],
    remedy="Move to a torch whose triton knows the GPU, or give triton a ptxas that does.",
    symptoms=[_unknown_target((12, 1))],
    sources=["https://github.com/triton-lang/triton/issues/8539"],
)
def ptxas_too_old(case: Case) -> Outcomes:
    """triton assembles each kernel with a ptxas of its own, whatever CUDA torch was built with. One that is older
    than the GPU, or that has dropped it, refuses to.
    """
    yield from ptxas.unknown(case)
    yield from _from_files(case)
    if not (listed := ptxas.listed(case)):
        return
    version, row = listed
    for gpu, capability in case.capabilities:
        if case.env.variable(variable := ptxas.variable_for(row, capability)):
            continue
        if capability >= (7, 0) and sm(capability) not in row.targets and served(case, capability) is not False:
            evidence = [str(gpu), f"triton {dotted(version)} carries ptxas {dotted(row.ptxas_for(capability))}"]
            predicts = [_unknown_target(capability)]
            hit = triton_hit(f"triton cannot compile for the {gpu.label}", evidence, predicts, cause="ptxas")
            yield hit._replace(remedy=f"Upgrade torch, or {ptxas.point_at(variable, 'a ptxas that knows this GPU')}.")
