import re

from envaudit.knowledge.build import is_yet_to_install
from envaudit.knowledge.compatibility import python_runs
from envaudit.model.findings import Severity
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.torch import NO_C_EXTENSION, NO_DISTRIBUTION
from envaudit.rules.rule import Hit, Needs, Outcomes, rule


@rule(
    "torch/wrong-python",
    "torch was not built for this Python",
    needs=["python.version"],
    remedy="Use a Python that this torch supports, or a torch that supports this Python.",
    symptoms=[NO_DISTRIBUTION, NO_C_EXTENSION],
    sources=["https://github.com/pytorch/pytorch/blob/main/RELEASE.md"],
)
def wrong_python(case: Case) -> Outcomes:
    """Each wheel is compiled for one Python series, and each release has wheels for a few."""
    python, installed, release = series(case.env.python.version), case.env.distribution("torch"), case.build.release
    if not python:
        return
    built = {match for tag in (installed.tags if installed else ()) for match in re.findall(r"^cp(\d)(\d+)-cp", tag)}
    summary = f"This torch is not for Python {dotted(python)}"
    if built and (str(python[0]), str(python[1])) not in built:
        evidence = [f"{case.torch_name} was built for Python {'.'.join(min(built))}"]
        predicts = [NO_DISTRIBUTION if is_yet_to_install(case.env) else NO_C_EXTENSION]
        yield Hit("error", summary, evidence, predicts, cause="load:torch", package="torch", from_files=True)
    elif release and is_yet_to_install(case.env) and not python_runs(python, release):
        span = f"{dotted(release.python_min)} to {dotted(release.python_max)}"
        severity: Severity = "warning" if case.env.torch.installer == "conda" else "error"
        evidence = [f"{case.torch_name} has wheels for Python {span}"]
        yield Hit(severity, summary, evidence, [NO_DISTRIBUTION], cause="load:torch", package="torch")
    elif not (built or (release and is_yet_to_install(case.env)) or case.loads("torch") or case.torch_has_imported):
        yield Needs("the Python that torch was built for", listed=False)
