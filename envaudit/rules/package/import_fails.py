import re

from envaudit.model.findings import Prediction
from envaudit.model.imports import UNKNOWN_TEXT, ImportFailure
from envaudit.rules.case import Case
from envaudit.rules.common.diagnoses import failed_import
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

_MATCHED = 120
"""How many characters of an error its pattern takes in."""
_STEPS_SHOWN = 8


@rule(
    "package/import-fails",
    "One of the job's imports fails",
    needs=[],
    remedy="Move one of the two packages to a release that fits the other.",
    sources=["https://docs.python.org/3/reference/import.html"],
    diagnose=failed_import,
)
def import_fails(case: Case) -> Outcomes:
    """Packages import each other's names and test each other's versions. An upgrade of one can remove what another
    needs, even where their declared requirements allow the pair. envaudit follows the job's imports through the
    installed files, without running them, and reports an exception only where Python is sure to raise it.
    """
    if not case.env.imports:
        yield Needs("the installed files, and the job's code or packages (--code, --uses)", listed=False)
        return
    for failure in case.env.imports.failures:
        if failure.probe != "found" and (failure.importer or not failure.missing):
            yield failure_hit(failure, case)
    for what, why in case.env.imports.unfinished.items():
        yield Needs(f"to follow the imports of {what}: {why}", asked=True)


def failure_hit(failure: ImportFailure, case: Case) -> Hit:
    at, package = failure.at, failure.importer or failure.provider
    job = {name.partition(".")[0] for name in (*case.workload.uses, *case.workload.possible, *case.workload.imports)}
    of_other_job = case.workload.files_read and job.isdisjoint({at.module.partition(".")[0], at.package})
    is_reached = at.certain and not (of_other_job and at.package not in (None, "python"))
    return Hit(
        "error" if is_reached else "warning",
        _summary(failure, case),
        [
            *_evidence(failure, case),
            *([] if is_reached else ["that script may not be the job, or may change the install first"]),
        ],
        predicts=[_prediction(each) for each in (failure.error, failure.cause) if each],
        cause=f"load:{package}" if package else None,
        from_files=True,
        package=package,
        remedy=_remedy(failure, case),
        locations=[at.location] if at.location else [],
    )


def _named(package: str | None, case: Case) -> str:
    return f"Python {case.env.python.version}" if package == "python" else case.named(package or "")


def _summary(failure: ImportFailure, case: Case) -> str:
    importer, provider = _named(failure.importer, case), _named(failure.provider, case)
    statement = failure.at.statement.rpartition("; ")[2]
    if not importer:
        return f"`{statement}` does not work with {provider}" if provider else f"`{statement}` fails"
    if failure.missing:
        return f"{importer} needs {provider}, which is not installed"
    if not provider or failure.provider == failure.importer:
        return f"{importer} cannot be imported"
    return f"{importer} does not work with {provider}"


def _evidence(failure: ImportFailure, case: Case) -> list[str]:
    at, steps = failure.at, [str(each) for each in failure.chain]
    if len(steps) > _STEPS_SHOWN:
        steps[_STEPS_SHOWN // 2 : -_STEPS_SHOWN // 2] = ["..."]
    lines = [
        f"the job calls into {at.module}" if failure.in_call else f"the job has `{at.statement.rpartition('; ')[2]}`"
    ]
    if steps:
        lines.append(f"leads to {' → '.join(steps)}")
    if failure.requirement:
        lines.append(f"{_named(failure.importer, case)} requires {failure.requirement}")
    return lines


def _remedy(failure: ImportFailure, case: Case) -> str | None:
    if failure.requirement or failure.missing:
        return f"Install {failure.requirement or failure.provider}."
    if failure.provider and not failure.importer:
        return f"Change the code, or use the release of {failure.provider} that it was written for."
    if failure.provider in (None, failure.importer):
        return f"Reinstall {failure.importer}, or move it to a release of the same time as the packages that it needs."
    return None


def _prediction(error: str) -> Prediction:
    """The message is matched without the exception's name, as wrappers repeat it."""
    message = (error.partition(": ")[2] or error)[:_MATCHED]
    parts = [r"\s*".join(map(re.escape, part.split())) for part in message.split(UNKNOWN_TEXT)]
    return Prediction(error, r"[\s\S]{0,2000}?".join(filter(None, parts)) or re.escape(error.partition(":")[0]))
