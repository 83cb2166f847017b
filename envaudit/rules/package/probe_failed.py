from envaudit.model.imports import ImportFailure
from envaudit.model.probe import JOB_IMPORT, ProbeStep
from envaudit.rules.case import Case
from envaudit.rules.common.probe import is_of_another_host
from envaudit.rules.package.import_fails import failure_hit
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "package/probe-failed",
    "One of the job's imports failed when it was probed",
    needs=["probe"],
    remedy="Move one of the packages named to a release that fits the others.",
    sources=["https://docs.python.org/3/reference/import.html"],
)
def probe_failed(case: Case) -> Outcomes:
    """With `--probe`, an import that the job makes raised an error, crashed or hung. Reading the packages had not
    shown it, as when the fault lies in compiled code or in a real computation.
    """
    failures = case.env.imports.failures if case.env.imports else ()
    for failure in failures:
        is_absent = failure.missing and not failure.importer  # which has a rule of its own
        if failure.probe == "found" and not is_absent and not is_of_another_host(failure.error, case):
            yield _failure_hit(failure, case)
    recorded = {failure.at.statement for failure in failures if failure.probe}
    for step in case.env.probe or ():
        if step.name == JOB_IMPORT and step.went_wrong and step.statement not in recorded:
            yield _unfinished_hit(step, case)


def _failure_hit(failure: ImportFailure, case: Case) -> Hit:
    """As if reading had found it. Any other hit that predicted it says more, and leads."""
    hit = failure_hit(failure, case)._replace(from_files=False, fallback=True, probe="confirmed")
    if failure.at.prepared and hit.severity == "error":
        doubt = "the job first changes the search path, a module or a variable, which the probe did not do"
        return hit._replace(severity="warning", evidence=[*hit.evidence, doubt])
    return hit


def _unfinished_hit(step: ProbeStep, case: Case) -> Hit:
    made = case.env.imports.made if case.env.imports else ()
    return Hit(
        "warning",
        f"When probed, `{step.statement}` did not finish",
        [
            step.text or step.outcome,
            *(f"its last output: {line[:300]}" for line in (step.output or "").splitlines()[-1:]),
        ],
        predicts=[],
        package=step.package,
        remedy="Run that import by hand. On a slow disk, raise ENVAUDIT_PROBE_TIMEOUT.",
        locations=[each.location for each in made if each.statement == step.statement and each.location],
        probe="confirmed",
    )
