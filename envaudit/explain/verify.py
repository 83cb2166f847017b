"""Checks a candidate cause against an environment."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from envaudit.explain.candidates import Candidate
from envaudit.knowledge.entries import Entry, Fit, SafePattern
from envaudit.model.findings import Status
from envaudit.rules.case import Case
from envaudit.rules.common.entries import applies, is_triggered, summary_of
from envaudit.rules.engine import judge, unread
from envaudit.rules.rule import Diagnosis, Hit, Rule


class Verification(NamedTuple):
    status: Status
    evidence: tuple[str, ...] = ()
    hit: Hit | None = None


class _UsingEverything(Case):
    """An error shows that the job uses the feature that its cause depends on, whatever the workload lists."""

    def uses(self, *features: str) -> bool:
        return True


def verify(candidate: Candidate, case: Case, error: str) -> Verification:
    if isinstance(candidate, Rule):
        return _on_rule(candidate, _using_everything(case), error)
    return _on_entry(candidate, case)


def verify_diagnosis(rule: Rule, diagnosis: Diagnosis, case: Case | None, error: str) -> Verification:
    """Such a rule covers many faults, so only a hit that predicts this error bears on it."""
    for hit in judge(rule, _using_everything(case)).hits if case else ():
        if _predicts(hit, error):
            return Verification("ruled-in", tuple(hit.evidence), hit)
    if case and diagnosis.status == "ruled-out" and unread(case):
        return _undecided(unread(case))
    return Verification(diagnosis.status, tuple(diagnosis.evidence))


def _using_everything(case: Case) -> Case:
    return _UsingEverything(case.env, case.knowledge, case.workload, case.expect_gpus)


def _predicts(hit: Hit, error: str) -> bool:
    return any(SafePattern(each.regex).search(error) for each in hit.predicts or ())


def _on_rule(rule: Rule, case: Case, error: str) -> Verification:
    answer = judge(rule.narrowed_to(error), case)
    if answer.status == "clear":
        return Verification("ruled-out", ("the audit does not find it here",))
    if answer.status == "undecided":
        no_torch = Verification("undecided", ("this environment has no torch: name the job's with --python",))
        return no_torch if case.is_absent("torch") else _undecided(answer.lacking())
    fitting = [each for each in answer.hits if _concerns(each, error)]
    hit = max(fitting or answer.hits, key=lambda each: _predicts(each, error))
    return Verification("ruled-in" if fitting else "possible", (hit.summary, *hit.evidence), hit)


def _undecided(needs: Iterable[str]) -> Verification:
    return Verification("undecided", tuple(f"needs {what}" for what in dict.fromkeys(needs)))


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
        return _undecided(unread(case)) if unread(case) else Verification("ruled-out", matched.why)
    if matched.fit is Fit.UNKNOWN:
        return Verification("undecided", matched.why)
    fits = (f"fits {', '.join(matched.why)}",) if matched.why else ()
    used = (name for group in entry.uses for name in group if case.uses(name) and is_triggered(entry, case))
    seen = tuple(" at ".join([f"the job uses {name}", *map(str, case.workload.uses[name][:1])]) for name in used)
    # Versions alone prove little for a fault of the job, for a record that was only seen on them, or where one
    # broad condition is all that an entry has.
    specific = entry.bundled and entry.blame == "install" and (entry.reach != "explain" or len(matched.why) > 1)
    proven = seen or (specific and matched.fit is Fit.EXACT)
    summary = (summary_of(entry, case),) if entry.summary else ()
    return Verification("ruled-in" if proven else "possible", summary + fits + seen)
