"""Why it works there and not here.

Both environments are audited. Then each differing fact is moved, alone, to the other side, and that side is audited
again: a difference matters where one of the findings that set the sides apart comes or goes with it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from envaudit.audit import audit
from envaudit.fleet.diff.facts import differing, take, units_of
from envaudit.knowledge import Knowledge
from envaudit.knowledge.facts import PACKAGE, VARIABLE
from envaudit.model.difference import Comparison, Difference, Side
from envaudit.model.findings import RANK, Finding
from envaudit.model.report import Policy, Report
from envaudit.model.snapshot import Environment
from envaudit.model.workload import Workload
from envaudit.rules.engine import depends_on

_Key = tuple[int, str, str]
_Judge = Callable[[Environment], Report]


def compare(
    a: Environment,
    b: Environment,
    knowledge: Knowledge,
    workload: Workload | None = None,
    policy: Policy | None = None,
    names: tuple[str, str] = ("A", "B"),
) -> Comparison:
    """What differs between two environments, with the differences that change a finding first."""

    def judge(env: Environment) -> Report:
        return audit(env, knowledge, workload, policy)

    first, second = judge(a), judge(b)
    side_a, side_b = _side(names[0], first, second), _side(names[1], second, first)
    facts = list(differing(first.environment, second.environment))
    units = units_of({fact for fact, _, _ in facts})
    apart = [finding for finding in (*side_a.findings, *side_b.findings) if not finding.minor]
    blame = _blame(first.environment, second.environment, sorted(set(units.values())), apart, judge)

    def keys(fact: str) -> list[_Key]:
        blamed = sorted(blame.get(units.get(fact, ""), ()))
        # The GPUs move as one unit. Where they differ in kind too, their number explains only its own rule.
        if fact == "gpus.count" and list(units.values()).count(units.get(fact, "")) > 1:
            return [key for key in blamed if depends_on(key[1], fact)]
        return blamed

    facts.sort(key=lambda each: [key[0] for key in keys(each[0])][:1] or [1])
    differences = (Difference(*each, rules=tuple(dict.fromkeys(key[1] for key in keys(each[0])))) for each in facts)
    shared = tuple(finding for finding in second.findings if finding not in side_b.findings)
    return Comparison(side_a, side_b, tuple(differences), shared, first.policy)


def _key(finding: Finding) -> _Key:
    """What makes findings on two machines the same one. The most severe sorts first."""
    return -RANK[finding.severity], finding.rule, finding.package or ""


def _keys(findings: Iterable[Finding]) -> set[_Key]:
    return set(map(_key, findings))


def _side(name: str, own: Report, other: Report) -> Side:
    others = _keys(other.findings)
    alone = tuple(finding for finding in own.findings if _key(finding) not in others)
    label = f"{name} ({own.environment.what_if})" if own.environment.what_if else name
    asked = tuple(each for each in own.undecided if each.asked)
    return Side(label, own.verdict, own.environment.host.name, alone, asked)


def _blame(
    a: Environment, b: Environment, units: Sequence[str], findings: Sequence[Finding], judge: _Judge
) -> dict[str, set[_Key]]:
    """For each unit of facts, those of the findings that turn on it."""
    blame: dict[str, set[_Key]] = {unit: set() for unit in units}
    # What was read from the files, or run, held for each side as it was, and would not follow a moved fact.
    a, b = (replace(env, binaries=None, damage=None, probe=None) for env in (a, b))
    for own, other in ((a, b), (b, a)) if findings else ():
        before = _keys(judge(own).findings)
        for unit in units:
            blame[unit] |= (before ^ _keys(judge(take(own, unit, other)).findings)) & _keys(findings)
    explained = set().union(*blame.values())
    for finding in findings:
        for unit in _named_by(finding, units):
            # A variable acts through the driver's answers and the loader's search, so moving it shows nothing.
            if _key(finding) not in explained or unit.startswith(VARIABLE):
                blame[unit].add(_key(finding))
    return blame


def _named_by(finding: Finding, units: Sequence[str]) -> list[str]:
    """The packages and variables that a finding's own evidence and repairs speak of."""
    texts = (finding.package or "", finding.summary, *finding.evidence, *(each.subject for each in finding.repairs))
    words = set(re.findall(r"[\w-]+", " ".join(texts)))
    named = (unit for unit in units if unit == "torch" or unit.startswith((PACKAGE, VARIABLE)))
    return [unit for unit in named if unit.removeprefix(PACKAGE).removeprefix(VARIABLE) in words]
