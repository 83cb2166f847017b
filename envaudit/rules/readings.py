"""Running a rule where it is not known which of the GPUs CUDA offers."""

from __future__ import annotations

from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Needs, Outcomes, Rule

_DOUBT = "CUDA offers only some of the GPUs, and the input does not show which"


def outcomes(rule: Rule, case: Case) -> Outcomes:
    """The rule's outcomes. A fault that not every reading of the case has is at most a warning."""
    for outcome in rule.test(case):
        if isinstance(outcome, Needs) or all(_has_too(rule, reading, outcome) for reading in case.readings):
            yield outcome
            continue
        severity = "warning" if outcome.severity == "error" else outcome.severity
        yield outcome._replace(severity=severity, certain=False, evidence=[*outcome.evidence, _DOUBT])
        if rule.decisive:
            yield Needs("to know which GPUs CUDA offers, as `envaudit collect` records on that machine")


def _has_too(rule: Rule, case: Case, hit: Hit) -> bool:
    kind = hit.rule, hit.severity, hit.package
    return any(isinstance(each, Hit) and (each.rule, each.severity, each.package) == kind for each in rule.test(case))
