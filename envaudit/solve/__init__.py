"""The smallest repair after which the whole audit passes, for every target at once, written as commands."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from envaudit.audit import audit
from envaudit.knowledge import Knowledge
from envaudit.model.findings import Finding
from envaudit.model.plan import Plan
from envaudit.model.report import Report
from envaudit.model.snapshot import Environment, Target
from envaudit.rules.engine import may_repair
from envaudit.solve.asked import left_out
from envaudit.solve.conflict import collision
from envaudit.solve.cover import covering_builds
from envaudit.solve.harm import harm, to_others
from envaudit.solve.search import Outcome, Search
from envaudit.solve.shell import comment
from envaudit.solve.steps import as_comments, steps_of

__all__ = ["covering_builds", "plan_repair"]


def plan_repair(
    env: Environment,
    report: Report,
    knowledge: Knowledge,
    targets: Sequence[Target] = (),
    keep: Collection[str] = (),
    installed: Environment | None = None,
    others: Sequence[Target] = (),
) -> Plan:
    """The plan for `report`, which is the audit of `env` on `targets`. The packages in `keep` stay as they are.

    `installed` is what is there today, where `env` is a what-if. `others` are machines that were not audited, and
    that the plan is not to break in silence.

    In order of preference: restore a library, change a companion, change torch's build, change torch's version,
    change the driver.
    """
    start = partial(Search, env, report, knowledge, targets, installed=installed or env, others=others)
    search = start(keep)
    best = _solve(search) if search.found else search.judge(())
    if best is None and env.what_if and not _is_sound_today(search):
        search = start(keep, as_asked=False)
        best = _solve(search)
    if best is None:
        held = tuple(sorted(keep)) if keep and _solve(start((), as_asked=False)) else ()
        return _no_plan(search, held)
    if to_others(search, best):
        best = _sparing(start(keep, as_asked=search.as_asked, sparing=True), best)
    plan = _plan(search, best)
    if not best.changes:
        return replace(plan, reason=_beyond_versions(best.left) or None)
    if other := _alternative(search, best):
        lines = as_comments("Or keep this torch:", steps_of(other.changes, search, plain=True))
        return replace(plan, commands=(*plan.commands, *lines), alternative=steps_of(other.changes, search))
    return plan


def _plan(search: Search, outcome: Outcome, withheld: bool = False) -> Plan:
    """What the reader must know stands ahead of the commands, which every format shows."""
    env, steps, breaks = search.env, steps_of(outcome.changes, search, plain=withheld), harm(search, outcome)
    preface = []
    if what_if := env.what_if:
        options = [*(f"--with {pin}" for pin in what_if.install), *(f"--without {name}" for name in what_if.uninstall)]
        preface.append(f"What-if: {' '.join(options)}. This plan starts from the environment without that change.")
        undone = left_out(outcome.changes, search.case)
        preface += [f"No plan passes with {each}, so this one leaves it out." for each in undone]
    if env.source == "paste" and not env.python.executable and not all(step.by_hand for step in steps):
        preface.append("Run this on the machine that the pasted text came from, with its environment active.")
    commands = [line for step in steps for line in step.commands]
    if withheld:
        commands = as_comments("Errors would remain. To make the change all the same:", steps)
        steps = tuple(replace(each, commands=tuple(as_comments("By hand:", [each])), by_hand=True) for each in steps)
    return Plan(
        commands=(*map(comment, preface), *(comment(f"WARNING: {each}") for each in breaks), *commands),
        steps=steps,
        remaining=_rules(outcome),
        breaks=tuple(breaks),
        what_if=env.what_if,
        unjudged=tuple(dict.fromkeys(each.needs for each in outcome.undecided if each.asked)),
    )


def _is_sound_today(search: Search) -> bool:
    """Then a what-if that cannot be made to pass is no reason for any change."""
    report = audit(search.installed, search.knowledge, search.report.workload, search.report.policy, search.targets)
    return report.verdict == "pass"


def _sparing(search: Search, best: Outcome) -> Outcome:
    """In place of `best`, one that mends as much with no new driver, and leaves the other machines working."""
    other = search.best(each for each in search.with_this_driver() if not to_others(search, each))
    return other if other and set(_rules(other)) <= set(_rules(best)) else best


def _solve(search: Search) -> Outcome | None:
    """A warning that only a new driver would mend is left, if every error can be mended without one."""
    near = search.best(search.with_this_driver())
    return near if near and near.changes else search.best(chain(search.with_another_driver(), [near] if near else []))


def _alternative(search: Search, best: Outcome) -> Outcome | None:
    about_driver = any(may_repair("driver", each) for each in search.found)
    if not about_driver or any(each.driver for each in best.changes) or not any(each.torch for each in best.changes):
        return None
    other = search.best(search.with_another_driver(same_torch_only=True))
    return other if other and not harm(search, other) else None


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


def _no_plan(search: Search, held: tuple[str, ...]) -> Plan:
    """The reason, with whatever can be mended all the same."""
    mended = search.pruned(search.mend())
    errors = [each for each in mended.left if each.severity == "error"] or search.blockers(mended)
    if held:
        reason = f"Every repair changes what --keep holds: {', '.join(held)}."
    else:
        about_build = any(each.package == "torch" or may_repair("driver", each) for each in errors)
        clash = collision(search.candidates(), search.constraints()) if about_build and search.candidates() else None
        reason = clash or (_nearest_miss(search) if about_build else None) or _beyond_versions(errors)
    plan = _plan(search, mended, withheld=bool(search.env.what_if))
    return replace(plan, commands=(comment(reason), *plan.commands), reason=reason, held_back_by=held)
