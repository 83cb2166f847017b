"""Ruling a possible cause in or out with an environment."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from envaudit.explain.candidates import PossibleCause
from envaudit.knowledge.entries import Entry, Fit
from envaudit.knowledge.facts import PACKAGE
from envaudit.model.explanation import Status
from envaudit.model.packages import COMPANIONS
from envaudit.rules.case import Case
from envaudit.rules.common.entries import applies, is_triggered
from envaudit.rules.engine import judge
from envaudit.rules.rule import Hit, Rule


class Verification(NamedTuple):
    status: Status
    evidence: tuple[str, ...] = ()
    hit: Hit | None = None


class _UsingEverything(Case):
    """An error shows that the job uses the feature that its cause depends on, whatever the workload lists."""

    def uses(self, *features: str) -> bool:
        return True


def verify(cause: PossibleCause, case: Case, error: str) -> Verification:
    if isinstance(cause, Rule):
        return _on_rule(cause, _UsingEverything(case.env, case.knowledge, case.workload, case.expect_gpus), error)
    found = _on_entry(cause, case)
    if found.status == "ruled-out" and case.env.unread:
        return _undecided(f"{place}, which was not read: {why}" for place, why in case.env.unread.items())
    return found


def _on_rule(rule: Rule, case: Case, error: str) -> Verification:
    answer = judge(_for_named_companions(rule, error), case)
    if answer.hits:
        fitting = [each for each in answer.hits if _concerns(each, error)]
        hit = (fitting or answer.hits)[0]
        return Verification("ruled-in" if fitting else "possible", (hit.summary, *hit.evidence), hit)
    if answer.status == "clear":
        return Verification("ruled-out", ("the audit does not find it here",))
    if case.is_absent("torch"):
        return Verification("undecided", ("this environment has no torch: name the job's with --python",))
    return _undecided(answer.lacking())


def _undecided(needs: Iterable[str]) -> Verification:
    return Verification("undecided", tuple(f"needs {what}" for what in dict.fromkeys(needs)))


def _for_named_companions(rule: Rule, error: str) -> Rule:
    """An error from torchaudio turns on torchaudio's version, whichever companion the rule needs otherwise."""
    companions = {PACKAGE + name: name in error.lower() for name in COMPANIONS}
    if companions.keys().isdisjoint(rule.needs) or not any(companions.values()):
        return rule
    others = [name for name in rule.needs if name not in companions]
    return rule._replace(needs=[*others, *(name for name, is_named in companions.items() if is_named)])


def _concerns(hit: Hit, error: str) -> bool:
    """A fault in xformers does not explain an error from flash-attn."""
    if not hit.package or hit.package == "torch" or hit.package.replace("-", "_") in error.lower():
        return True
    return not re.search(r"\.so: undefined symbol: _Z", error)


def _only_names_versions(entry: Entry) -> bool:
    """A record of where an error was seen does not say that other versions are free of it."""
    return not entry.bundled and any(each.named for group in entry.affects for options in group for each in options)


def _on_entry(entry: Entry, case: Case) -> Verification:
    matched = applies(entry, case)
    if matched.fit is Fit.NO and _only_names_versions(entry):
        return Verification("undecided", (f"it was reported in another environment: {', '.join(matched.why)}",))
    if matched.fit is Fit.NO:
        return Verification("ruled-out", matched.why)
    if matched.fit is Fit.UNKNOWN:
        return Verification("undecided", matched.why)
    fits = (f"fits {', '.join(matched.why)}",) if matched.why else ()
    used = (name for group in entry.uses for name in group if case.uses(name) and is_triggered(entry, case))
    seen = tuple(" at ".join([f"the job uses {name}", *map(str, case.workload.uses[name][:1])]) for name in used)
    # Versions alone prove little for a fault of the job, for a record that was only seen on them, or where one
    # broad condition is all that an entry has.
    specific = entry.bundled and entry.blame == "install" and (entry.reach != "explain" or matched.why[1:])
    proven = seen or (specific and matched.fit is Fit.EXACT)
    return Verification("ruled-in" if proven else "possible", fits + seen)
