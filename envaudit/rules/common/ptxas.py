"""The ptxas that triton would run, read from its file, against the GPUs and the driver."""

from collections.abc import Iterator

from envaudit.knowledge.cuda import driver_runs
from envaudit.model.findings import Prediction, Repair
from envaudit.model.integrity import Assembler
from envaudit.model.versions import Series, series
from envaudit.rules.case import Case, GpuGroup
from envaudit.rules.rule import Hit

_FEATURES = ("compile", "triton")
_INDUCTOR_FROM = (7, 0)
_WHOSE = {"triton": "triton's own ptxas", "torch": "the ptxas that torch gives triton", "conda": "conda's ptxas"}


def in_use(case: Case) -> Iterator[tuple[Assembler, list[GpuGroup]]]:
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


def refused_gpus(case: Case, cuda: Series | None, gpus: list[GpuGroup]) -> list[GpuGroup]:
    release = case.matrices.cuda.get(cuda)
    return [gpu for gpu in gpus if release and gpu.capability and not release.targets(gpu.capability)]


def _repairs(case: Case, assembler: Assembler, gpus: list[GpuGroup]) -> list[Repair]:
    """The toolkit's ptxas, where it serves these GPUs on this driver and triton can drive it."""
    spare = case.env.damage.spare_assembler if case.env.damage else None
    cuda = series(spare.version) if spare else None
    variable = assembler.variable or ""
    if spare and cuda and case.matrices.cuda.get(cuda) and not refused_gpus(case, cuda, gpus) and "-" not in variable:
        drivable = cuda[0] <= (assembler.highest_major or cuda[0])
        if drivable and case.driver_cuda and driver_runs(case.driver_cuda, cuda) and spare.path != assembler.path:
            return [Repair("set", variable, spare.path)]
    return [Repair("unset", variable)] if assembler.source == "variable" else []


def ptxas_hit(case: Case, summary: str, assembler: Assembler, gpus: list[GpuGroup], more: str, text: Prediction) -> Hit:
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
