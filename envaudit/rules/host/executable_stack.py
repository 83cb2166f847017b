import posixpath
import shlex

from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import EXECUTABLE_STACK, failure_hit, failures
from envaudit.rules.rule import Outcomes, rule


@rule(
    "host/executable-stack",
    "A compiled file asks for an executable stack, which glibc refuses",
    needs=["binaries"],
    remedy="Install a later release of the package, or clear the file's flag with `patchelf --clear-execstack`.",
    symptoms=[
        Prediction.literal(f"ImportError: libtorch_cpu.so: {EXECUTABLE_STACK}: Invalid argument", EXECUTABLE_STACK)
    ],
    sources=["https://github.com/conda-forge/pytorch-cpu-feedstock/issues/350"],
)
def executable_stack(case: Case) -> Outcomes:
    """From 2.41 on, as in Debian 13, glibc does not load such a file into a running program. Some builds of torch
    carry the flag by a slip of the linker, and have no use for it.
    """
    for faults in failures(case, executable_stack.id):
        files = shlex.join(posixpath.normpath(each.needed_by) for each in faults if each.kind == "stack")
        step = f"Install a later release, or clear the flag: patchelf --clear-execstack {files}"
        yield failure_hit(case, faults, "this glibc refuses it an executable stack").by_hand(step)
