"""The ptxas that triton would run, read from its file, against the GPUs and the driver."""

from __future__ import annotations

from collections.abc import Iterator

from envaudit.knowledge.cuda import driver_runs
from envaudit.model.architectures import sm
from envaudit.model.findings import Prediction, Repair
from envaudit.model.integrity import Assembler
from envaudit.model.versions import Series, dotted, series
from envaudit.rules.case import Case, GpuGroup, labels
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

INVALID_IMAGE = Prediction.literal(
    "RuntimeError: Triton Error [CUDA]: device kernel image is invalid", "device kernel image is invalid"
)
_FEATURES = ("compile", "triton")
_INDUCTOR_FROM = (7, 0)
_SUFFIXED_FROM = (9, 0)
_UNKNOWN_TARGET = r"Value 'sm_\w+' is not defined for option 'gpu-name'"
_WHOSE = {"triton": "triton's own ptxas", "torch": "the ptxas that torch gives triton", "conda": "conda's ptxas"}


def _in_use(case: Case) -> Iterator[tuple[Assembler, list[GpuGroup]]]:
    """Each assembler that has a GPU to serve, with those GPUs. Where the GPUs are unknown, the first one."""
    damage = case.env.damage
    if not damage or not damage.assemblers or case.build.accelerator != "cuda":
        return
    served: dict[Assembler, list[GpuGroup]] = {} if case.capabilities else {damage.assemblers[0]: []}
    for gpu, capability in case.capabilities:
        fitting = [each for each in damage.assemblers if (series(each.from_capability) or (0, 0)) <= capability]
        if fitting and capability >= _INDUCTOR_FROM:
            served.setdefault(fitting[-1], []).append(gpu)
    spare = damage.spare_assembler
    for assembler, gpus in served.items():
        if spare and case.env.variable(assembler.variable or "") == spare.path:  # as a repair plan sets it
            assembler = Assembler(
                spare.path, spare.version, "variable", assembler.variable, None, assembler.highest_major
            )
        yield assembler, gpus


def _described(assembler: Assembler) -> str:
    whose = _WHOSE.get(assembler.source or "", f"the ptxas in {assembler.variable}")
    return f"{whose} is from CUDA {assembler.version}: {assembler.path}"


def _refused(case: Case, cuda: Series | None, gpus: list[GpuGroup]) -> list[GpuGroup]:
    release = case.matrices.cuda.get(cuda)
    return [gpu for gpu in gpus if release and gpu.capability and not release.targets(gpu.capability)]


def _repairs(case: Case, assembler: Assembler, gpus: list[GpuGroup]) -> list[Repair]:
    """The toolkit's ptxas, where it serves these GPUs on this driver and triton can drive it."""
    spare = case.env.damage.spare_assembler if case.env.damage else None
    cuda = series(spare.version) if spare else None
    variable = assembler.variable or ""
    if spare and cuda and case.matrices.cuda.get(cuda) and not _refused(case, cuda, gpus) and "-" not in variable:
        drivable = cuda[0] <= (assembler.highest_major or cuda[0])
        if drivable and case.driver_cuda and driver_runs(case.driver_cuda, cuda) and spare.path != assembler.path:
            return [Repair("set", variable, spare.path)]
    return [Repair("unset", variable)] if assembler.source == "variable" else []


def _hit(case: Case, summary: str, assembler: Assembler, gpus: list[GpuGroup], more: str, text: Prediction) -> Hit:
    return Hit(
        "warning",
        summary,
        [_described(assembler), more],
        [text],
        features=_FEATURES,
        cause="ptxas",
        from_files=True,
        package="triton",
        repairs=_repairs(case, assembler, gpus),
    )


def point_at(variable: str | None, ptxas: str) -> str:
    """How to give triton another ptxas. One release reads a name with a hyphen, which no shell can export."""
    if "-" in (variable or ""):
        return f"start the job as `env '{variable}=PATH' python ...`, where PATH is {ptxas}"
    return f"set {variable} to {ptxas}"


def unknown_target(capability: Series) -> Prediction:
    target = sm(capability) + "a" * (capability >= _SUFFIXED_FROM)
    return Prediction(f"ptxas fatal   : Value '{target}' is not defined for option 'gpu-name'", _UNKNOWN_TARGET)


def lacking_gpus(case: Case) -> Outcomes:
    """What the files show of `triton/ptxas-too-old`."""
    for assembler, gpus in _in_use(case):
        if assembler.version is None:
            yield Needs(f"the version of {assembler.path}")
        elif refused := _refused(case, series(assembler.version), gpus):
            capability = refused[0].capability or (0, 0)
            text = unknown_target(capability)
            hit = _hit(case, f"triton cannot compile for {labels(refused)}", assembler, gpus, str(refused[0]), text)
            other = "" if assembler.highest_major else f", or {point_at(assembler.variable, 'a ptxas that does')}"
            yield hit._replace(remedy=f"Move to a torch whose triton knows this GPU{other}.")


def beyond_driver(case: Case) -> Outcomes:
    """What the files show of `triton/driver-too-old`."""
    driver, built = case.driver_cuda, case.build.cuda
    if not driver or (built and not driver_runs(driver, built)):  # then the driver's age is a finding already
        return
    for assembler, gpus in _in_use(case):
        if (cuda := series(assembler.version)) and cuda[0] > driver[0]:
            summary, more = "The driver cannot load what triton compiles", f"the driver supports CUDA {dotted(driver)}"
            ptxas = f"a CUDA {driver[0]} ptxas"
            hit = _hit(case, summary, assembler, gpus, more, INVALID_IMAGE)
            yield hit._replace(remedy=f"Upgrade the driver, or {point_at(assembler.variable, ptxas)}.")


@rule(
    "triton/ptxas-too-new",
    "triton does not know the CUDA of the ptxas that it is given",
    remedy="Unset TRITON_PTXAS_PATH, or move to a torch with a newer triton.",
    symptoms=[
        Prediction.literal("RuntimeError: Triton only support CUDA 10.0 or higher", "Triton only support CUDA 10.0")
    ],
    sources=["https://github.com/triton-lang/triton/blob/v3.3.1/third_party/nvidia/backend/compiler.py"],
)
def too_new(case: Case) -> Outcomes:
    """triton picks a PTX version from its ptxas's CUDA, and a release knows only the majors that existed then. Its
    message says "or higher" all the same.
    """
    for assembler, gpus in _in_use(case):
        cuda, highest = series(assembler.version), assembler.highest_major
        if cuda and highest and cuda[0] > highest:
            more = f"this triton knows CUDA up to {highest}"
            yield _hit(
                case, f"triton cannot use a ptxas from CUDA {cuda[0]}", assembler, gpus, more, too_new.symptoms[0]
            )
