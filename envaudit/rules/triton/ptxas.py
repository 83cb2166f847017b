"""Which ptxas triton would run: read from its file, or else as the matrices list it."""

from collections.abc import Iterator

from envaudit.knowledge.build import is_official
from envaudit.knowledge.cuda import driver_runs
from envaudit.knowledge.torch import TritonRelease, release_numbers
from envaudit.model.findings import Repair
from envaudit.model.integrity import Assembler
from envaudit.model.versions import Numbers, Series, series
from envaudit.rules.case import Case, GpuGroup
from envaudit.rules.common.integrity import recorded
from envaudit.rules.rule import Hit, Needs, Outcomes
from envaudit.rules.triton.common import compiles_for_gpu, installed_tritons, triton_hit

_INDUCTOR_FROM = (7, 0)
_WHOSE = {"triton": "triton's own ptxas", "torch": "the ptxas that torch gives triton", "conda": "conda's ptxas"}


def in_use(case: Case) -> Iterator[tuple[Assembler, list[GpuGroup]]]:
    """Each assembler that has a GPU to serve, with those GPUs. Where the GPUs are unknown, the first one."""
    records = recorded(case)
    if not records.assemblers or case.build.accelerator != "cuda":
        return
    served: dict[Assembler, list[GpuGroup]] = {} if case.capabilities else {records.assemblers[0]: []}
    for gpu, capability in case.capabilities:
        fitting = [each for each in records.assemblers if (series(each.from_capability) or (0, 0)) <= capability]
        if fitting and capability >= _INDUCTOR_FROM:
            served.setdefault(fitting[-1], []).append(gpu)
    spare = records.spare_assembler
    for assembler, gpus in served.items():
        if spare and case.env.variable(assembler.variable or "") == spare.path:  # as a repair plan sets it
            assembler = Assembler(
                spare.path, spare.version, "variable", assembler.variable, None, assembler.highest_major
            )
        yield assembler, gpus


def refused_gpus(case: Case, cuda: Series | None, gpus: list[GpuGroup]) -> list[GpuGroup]:
    release = case.matrices.cuda.get(cuda)
    return [gpu for gpu in gpus if release and gpu.capability and not release.targets(gpu.capability)]


def _repairs(case: Case, assembler: Assembler, gpus: list[GpuGroup]) -> list[Repair]:
    """The toolkit's ptxas, where it serves these GPUs on this driver and triton can drive it."""
    spare = recorded(case).spare_assembler
    cuda = series(spare.version) if spare else None
    variable = assembler.variable or ""
    if spare and cuda and case.matrices.cuda.get(cuda) and not refused_gpus(case, cuda, gpus) and "-" not in variable:
        drivable = cuda[0] <= (assembler.highest_major or cuda[0])
        if drivable and case.driver_cuda and driver_runs(case.driver_cuda, cuda) and spare.path != assembler.path:
            return [Repair("set", variable, spare.path)]
    return [Repair("unset", variable)] if assembler.source == "variable" else []


def hit(case: Case, summary: str, assembler: Assembler, gpus: list[GpuGroup], detail: str) -> Hit:
    """For a ptxas whose file was read."""
    whose = _WHOSE.get(assembler.source or "", f"the ptxas in {assembler.variable}")
    evidence = [f"{whose} is from CUDA {assembler.version}: {assembler.path}", detail]
    found = triton_hit(summary, evidence, cause="ptxas")
    return found._replace(from_files=True, repairs=_repairs(case, assembler, gpus))


def point_at(variable: str | None, ptxas: str) -> str:
    """How to give triton another ptxas. One release reads a name with a hyphen, which no shell can export."""
    if "-" in (variable or ""):
        return f"start the job as `env '{variable}=PATH' python ...`, where PATH is {ptxas}"
    return f"set {variable} to {ptxas}"


def listed(case: Case) -> tuple[Numbers, TritonRelease] | None:
    """The matrices' row for the triton that will run, unless the files were read."""
    env, installed = case.env, installed_tritons(case)
    if recorded(case).assemblers or not is_official(env):
        return None
    pinned = case.build.release.triton if case.build.release and case.uses("compile") and not installed else None
    version = release_numbers(installed.get("triton") or pinned)
    row = case.matrices.triton.get(version)
    torch_is_unknown = not case.torch and case.build.accelerator in (None, "cuda") and not case.is_absent("torch")
    return (version, row) if row and (torch_is_unknown or compiles_for_gpu(case)) else None


def variable_for(row: TritonRelease, capability: Series) -> str:
    """A second assembler, for the newest GPUs, has a variable of its own."""
    if row.ptxas_for(capability) == row.ptxas:
        return "TRITON_PTXAS_PATH"
    return "TRITON_PTXAS-BLACKWELL_PATH" if row.triton < (3, 4) else "TRITON_PTXAS_BLACKWELL_PATH"


def unknown(case: Case) -> Outcomes:
    """Where triton is installed, and neither its files nor the matrices tell which ptxas it runs."""
    if not installed_tritons(case) or case.build.accelerator not in (None, "cuda"):
        return
    found, row = [assembler for assembler, _ in in_use(case)], listed(case)
    variables = [variable_for(row[1], capability) for _, capability in case.capabilities] if row else []
    is_known = all(each.version for each in found) if found else row and not any(map(case.env.variable, variables))
    if not is_known:
        yield Needs("the version of the ptxas that triton runs", listed=False)
