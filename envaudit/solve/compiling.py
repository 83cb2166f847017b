"""What a package's setup.py must be told, so that it compiles, and for the right GPUs."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from envaudit.knowledge.data import data_folder, read_rows
from envaudit.model.versions import Series, dotted, series
from envaudit.rules.case import Case

_TORCHS_LIST = "TORCH_CUDA_ARCH_LIST"


class SourceBuild(NamedTuple):
    """A row of source_builds.csv. The defaults are those of any package that uses torch.utils.cpp_extension."""

    package: str
    pypi: str = ""
    force_build: str = ""
    variables: str = ""
    gpu_variable: str = _TORCHS_LIST
    gpu_values: str = ""
    source: str = ""


@cache
def _table() -> dict[str, SourceBuild]:
    return {row["package"]: SourceBuild(**row) for row in read_rows(data_folder() / "source_builds.csv")}


def source_build(package: str) -> SourceBuild:
    return _table().get(package) or SourceBuild(package)


def build_variables(package: str, machines: Sequence[Case], cuda: Series | None, force: bool) -> dict[str, str]:
    """For a build against a torch with this CUDA. With `force`, setup.py may not download a wheel instead."""
    row = source_build(package)
    assignments = [*(row.force_build.split() if force else ()), *(row.variables.split() if cuda else ())]
    variables = {name: value for name, _, value in (each.partition("=") for each in assignments)}
    capabilities = _capabilities(machines, cuda) if cuda and row.gpu_variable else []
    if row.gpu_values:  # one value for each major capability
        wanted = [value for value in row.gpu_values.split() if any(value == f"{each[0]}0" for each in capabilities)]
    else:
        wanted = list(map(dotted, capabilities))
    if wanted:  # The user's own list may be for machines that the audit was not told of.
        listed = re.findall(r"[^;\s]+", machines[0].env.variable(row.gpu_variable) or "")
        variables[row.gpu_variable] = ";".join(dict.fromkeys([*listed, *wanted]))
    return variables


def _capabilities(machines: Sequence[Case], cuda: Series) -> list[Series]:
    """Of every GPU that this CUDA can build for. Where it does not know the very one, x.0's kernels serve x.y."""
    toolkit = machines[0].matrices.cuda.get(cuda)
    found = {capability for case in machines for _, capability in case.capabilities}
    if toolkit:
        found = set(filter(toolkit.targets, (each if toolkit.targets(each) else (each[0], 0) for each in found)))
    return sorted(found)


def missing_compiler(package: str, case: Case, cuda: Series | None) -> str | None:
    """torch builds no extension with an nvcc of another major than its own CUDA."""
    nvcc = series(case.env.toolkit.version)
    if not cuda or not (nvcc[0] != cuda[0] if nvcc else "toolkit.version" in case.env.absent):
        return None
    found = f"this one is {dotted(nvcc)}" if nvcc else "there is none"
    return f"Building {package} needs the nvcc of CUDA {dotted(cuda)}, and {found}. Install it and set CUDA_HOME first."
