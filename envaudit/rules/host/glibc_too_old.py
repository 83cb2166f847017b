import re

from envaudit.knowledge.build import is_yet_to_install
from envaudit.knowledge.compatibility import glibc_runs
from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import failure_hit, failures
from envaudit.rules.common.torch import NO_DISTRIBUTION
from envaudit.rules.rule import Hit, Outcomes, rule

OLD_GLIBC = Prediction("ImportError: libc.so.6: version `GLIBC_2.28' not found", r"version .GLIBC_[\d.]+. not found")


def _from_wheel_tag(case: Case) -> Outcomes:
    glibc, installed, release = series(case.env.host.glibc), case.env.distribution("torch"), case.build.release
    tagged = [
        match for tag in (installed.tags if installed else ()) if (match := re.search(r"manylinux_(\d+)_(\d+)", tag))
    ]
    needed = min(((int(match[1]), int(match[2])) for match in tagged), default=None)
    if not needed and release and is_yet_to_install(case.env) and case.env.torch.installer == "pip":
        needed = release.glibc
    if glibc and needed and not glibc_runs(glibc, needed) and not case.loads("torch"):
        evidence = [f"the wheel of {case.torch_name} needs glibc {dotted(needed)}", f"this system has {dotted(glibc)}"]
        predicts = [NO_DISTRIBUTION, OLD_GLIBC] if is_yet_to_install(case.env) else [OLD_GLIBC]
        summary = "glibc is too old for torch's wheel"
        remedy = "Use a newer distribution or a container, or a torch before 2.6."
        yield Hit("error", summary, evidence, predicts, cause="load:torch", package="torch", remedy=remedy)


@rule(
    "host/glibc-too-old",
    "A compiled file needs a newer glibc",
    needs=["host.glibc", "binaries"],
    remedy="Use a build for older systems, build the package here, or run in a container with a newer distribution.",
    symptoms=[
        Prediction("ImportError: libc.so.6: version `GLIBC_2.32' not found", r"version .?GLIBC_\w[\w.]*.? not found")
    ],
    sources=["https://github.com/Dao-AILab/flash-attention/issues/1708", "https://peps.python.org/pep-0600/"],
)
def glibc_too_old(case: Case) -> Outcomes:
    """A file needs the glibc of the system that built it, or a later one. glibc cannot be upgraded by itself."""
    yield from _from_wheel_tag(case)
    for faults in failures(case, glibc_too_old.id):
        hit = failure_hit(case, faults, f"it needs glibc {faults[0].name.removeprefix('GLIBC_')}")
        here = [f"this system has glibc {case.env.host.glibc}"] if case.env.host.glibc else []
        yield hit._replace(evidence=[*hit.evidence, *here])
