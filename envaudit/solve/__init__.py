"""The smallest repair after which the whole audit passes, for every target at once, written as commands."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import chain

from envaudit.knowledge import Knowledge
from envaudit.model.findings import Finding
from envaudit.model.plan import Plan, Step
from envaudit.model.report import Report
from envaudit.model.snapshot import Environment, Target
from envaudit.solve.collision import collision
from envaudit.solve.cover import Cover, covering_builds
from envaudit.solve.search import Outcome, Search
from envaudit.solve.shell import comment
from envaudit.solve.steps import steps_of

__all__ = ["Cover", "covering_builds", "plan_repair"]


def plan_repair(
    env: Environment,
    report: Report,
    knowledge: Knowledge,
    targets: Sequence[Target] = (),
    keep: Collection[str] = (),
    installed: Environment | None = None,
) -> Plan:
    """The plan for `report`, which is the audit of `env` on `targets`. The packages in `keep` stay as they are.

    `installed` is what is there today, where `env` is a what-if.

    In order of preference: restore a library, change a companion, change torch's build, change torch's version,
    change the driver.
    """
    search = Search(env, report, knowledge, targets, keep)
    if not search.found:
        return Plan()
    best = _solve(search)
    if best is None:
        return _no_plan(search)
    if not best.changes:
        return Plan(remaining=_rules(best), reason=_beyond_versions(best.left))
    steps, alternative = steps_of(best.changes, search.cases), _alternative(search, best)
    commands = [line for step in steps for line in step.commands]
    if alternative:
        lines = [line.removeprefix("# ") for step in alternative for line in step.commands]
        commands += [comment("Or keep this torch:"), *(comment(f"  {line}") for line in lines)]
    return Plan(tuple(commands), steps, _rules(best), alternative=alternative)


def _solve(search: Search) -> Outcome | None:
    """A warning that only a new driver would mend is left, if every error can be mended without one."""
    near = search.best(search.with_this_driver())
    return near if near and near.changes else search.best(chain(search.with_another_driver(), [near] if near else []))


def _alternative(search: Search, best: Outcome) -> tuple[Step, ...]:
    about_driver = any(each.rule.startswith("driver/") for each in search.found)
    if not about_driver or any(each.driver for each in best.changes) or not any(each.torch for each in best.changes):
        return ()
    other = search.best(search.with_another_driver(same_torch_only=True))
    return steps_of(other.changes, search.cases) if other else ()


def _rules(outcome: Outcome) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.rule for each in outcome.left))


def _beyond_versions(findings: Sequence[Finding]) -> str:
    return " ".join(dict.fromkeys(f"No other torch or driver mends {each.rule}. {each.remedy}" for each in findings))


def _nearest_miss(search: Search) -> str | None:
    """Where a build would mend the errors but bring others."""
    miss, before = search.nearest_miss(), {each.rule for each in search.found}
    in_the_way = search.blockers(miss, lenient=True) if miss else []
    if not miss or not in_the_way or any(each.rule in before for each in in_the_way):
        return None
    faults = "; ".join(dict.fromkeys(f"{each.rule} ({each.summary})" for each in in_the_way))
    build = miss.changes[0].pins[0]
    return f"No build passes. The nearest, {build}, would bring {faults}. To accept that, use --ignore."


def _no_plan(search: Search) -> Plan:
    """The reason, with whatever can be mended all the same."""
    held: tuple[str, ...] = ()
    if search.keep and _solve(Search(search.env, search.report, search.knowledge, search.targets, ())):
        held = tuple(sorted(search.keep))
    partial = search.pruned(search.mend())
    errors = [each for each in partial.left if each.severity == "error"] or search.blockers(partial)
    if held:
        reason = f"Every repair changes what --keep holds: {', '.join(held)}."
    else:
        about_build = any(each.package == "torch" or each.rule.startswith("driver/") for each in errors)
        clash = collision(search.candidates(), search.constraints()) if about_build and search.candidates() else None
        reason = clash or (_nearest_miss(search) if about_build else None) or _beyond_versions(errors)
    steps = steps_of(partial.changes, search.cases)
    commands = (comment(reason), *(line for step in steps for line in step.commands))
    return Plan(commands, steps, _rules(partial), reason, held)
