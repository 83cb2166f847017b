"""The driver to ask for, when no software will do without another."""

from collections.abc import Sequence

from envaudit.knowledge.compatibility import driver_dropped, first_toolkit
from envaudit.model.versions import Series, numbers
from envaudit.rules.case import Case


def last_driver(cases: Sequence[Case]) -> int | None:
    """The last branch that supports every GPU of these machines. None while the support of none has ended."""
    lasts = (case.matrices.gpus.last_driver(capability) for case in cases for _, capability in case.capabilities)
    return min(filter(None, lasts), default=None)


def needs_new_driver(case: Case, at_least: int = 0) -> bool:
    """Is this machine's driver known to be older than that branch, or too new for one of its GPUs?"""
    toolkit = case.matrices.cuda.get(case.driver_cuda)
    branch = next(iter(numbers(case.env.driver.version)), toolkit.branch if toolkit else None)
    if branch is None:
        return False
    return branch < at_least or any(driver_dropped(branch, each, case.matrices) for _, each in case.capabilities)


def drivers_to_try(cases: Sequence[Case], cuda: Series | None) -> list[int]:
    """The oldest branch that runs this CUDA on these machines; then the one that shipped with it, which an image or
    PTX may need. A GPU whose support has ended gets its last branch.
    """
    matrices = cases[0].matrices
    firsts = (first_toolkit(capability, matrices) for case in cases for _, capability in case.capabilities)
    first, last = max((each.branch for each in firsts if each), default=0), last_driver(cases)
    toolkit = matrices.cuda.get(cuda)
    needed = [numbers(toolkit.linux_minimum)[0], toolkit.branch] if toolkit else [0]
    branches = [branch for each in needed if (branch := max(each, first)) <= (last or branch)]
    if last and any(map(needs_new_driver, cases)):
        return [last] if branches else []
    return [branch for branch in dict.fromkeys(branches) if any(needs_new_driver(case, branch) for case in cases)]
