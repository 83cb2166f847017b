import re

from envaudit.model.findings import Prediction
from envaudit.model.imports import UNKNOWN_TEXT, ImportFailure
from envaudit.model.probe import JOB_IMPORT, ProbeStep
from envaudit.model.secrets import MASK
from envaudit.rules.case import Case
from envaudit.rules.common.probe import REMEDY, failure_cause, headline, is_of_another_host
from envaudit.rules.rule import Hit, Outcomes, rule

_CHAIN_ENDS = 3


@rule(
    "package/probe-failed",
    "One of the job's imports failed when it was probed",
    needs=["probe"],
    remedy=REMEDY,
    sources=["https://docs.python.org/3/reference/import.html"],
)
def probe_failed(case: Case) -> Outcomes:
    """With `--probe`, an import that the job makes raised an error, crashed or hung. Reading the packages had not
    shown it, as when the fault lies in compiled code or in a real computation.
    """
    failures = case.env.imports.failures if case.env.imports else ()
    for failure in failures:
        if failure.probe == "found" and not is_of_another_host(failure.error, case):
            yield _failure_hit(failure, case)
    recorded = {failure.at.statement for failure in failures if failure.probe}
    for step in case.env.probe or ():
        if step.name == JOB_IMPORT and step.went_wrong and step.statement not in recorded:
            yield _unfinished_hit(step, case)


def _failure_hit(failure: ImportFailure, case: Case) -> Hit:
    at, package = failure.at, failure.importer or failure.provider
    at_odds = [_named(name, case) for name in (failure.importer, failure.provider) if name]
    evidence = [f"`{at.statement}` really gave: {headline(failure.error)}"]
    evidence += [f"its cause: {headline(failure.cause)}"] if failure.cause else []
    evidence += [f"by way of {_chain(failure)}"] if failure.chain else []
    evidence += [f"{failure.importer} requires {failure.requirement}"] if failure.requirement else []
    doubt = _doubt(failure)
    beside = f"{'without' if failure.missing else 'beside'} {at_odds[-1]}" if len(at_odds) > 1 else ""
    fault = f": {at_odds[0]} does not load {beside}" if failure.importer else f" with {at_odds[0]}" if at_odds else ""
    return Hit(
        "warning" if doubt else "error",
        f"When probed, `{at.statement}` failed{fault}".rstrip(),
        [*evidence, *filter(None, [doubt])],
        predicts=[_prediction(text) for text in (failure.error, failure.cause) if text],
        certain=not doubt,
        cause=failure_cause(failure),
        fallback=True,
        package=package,
        remedy=_remedy(failure),
        locations=[at.location] if at.location else (),
        probe="confirmed",
    )


def _named(name: str, case: Case) -> str:
    return f"Python {case.env.python.version or ''}".rstrip() if name == "python" else case.named(name)


def _chain(failure: ImportFailure) -> str:
    places = list(map(str, failure.chain))
    if len(places) > 2 * _CHAIN_ENDS + 1:
        places[_CHAIN_ENDS:-_CHAIN_ENDS] = ["..."]
    return " > ".join(places)


def _doubt(failure: ImportFailure) -> str | None:
    if not failure.at.certain:
        return "that script may not be the job; give --code the one that you run"
    if failure.at.prepared:
        return "the job first changes the search path, a module or a variable, which the probe did not do"
    if not failure.importer and not failure.provider:
        return "no installed package has that module, so it may be the job's own, on a path that its launcher sets"
    return None


def _remedy(failure: ImportFailure) -> str | None:
    if failure.missing:
        return f"Install {failure.requirement or failure.provider}."
    if failure.requirement:
        return f"Install {failure.requirement}, or a release of {failure.importer} for this {failure.provider}."
    if failure.provider == "python":
        return f"Install a release of {failure.importer} for this Python."
    if failure.importer and failure.provider:
        return f"Install releases of {failure.importer} and {failure.provider} that fit each other."
    return None


def _prediction(error: str) -> Prediction:
    """Whatever stood where a folder or a secret was taken out."""
    text = headline(error)
    core = re.sub(r" \(SIG\w+\)$", "", re.split(f"{UNKNOWN_TEXT}|{re.escape(MASK)}", text)[0])
    after = re.split(f"{UNKNOWN_TEXT}", text.partition(MASK)[0])[1:]
    pieces = [Prediction.literal(piece).regex for piece in (core, *after[:2])]
    return Prediction(text, r".{0,400}".join(pieces))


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
