"""Weighing the hits by the job's imports: which packages it reaches, and what `--probe` saw when it made them."""

from collections.abc import Sequence
from functools import reduce

from envaudit.knowledge.entries.patterns import SafePattern
from envaudit.model.findings import RANK
from envaudit.model.imports import ImportFailure, Imports
from envaudit.rules.case import Case
from envaudit.rules.common.probe import is_of_another_host
from envaudit.rules.rule import Hit, Rule


def weigh_by_imports(hits: Sequence[tuple[Rule, Hit]], case: Case) -> list[tuple[Rule, Hit]]:
    imports = case.env.imports or Imports()
    weighed = [hit for _, hit in hits]
    seen = [each for each in imports.failures if each.probe and not is_of_another_host(each.error, case)]
    if seen:
        weighed = [hit._replace(predicts=rule.symptoms) if hit.predicts is None else hit for rule, hit in hits]
        weighed = reduce(_confirmed, seen, weighed)
    weighed = [_by_reach(hit, imports, case) if hit.stops else hit for hit in weighed]
    return [(rule, hit) for (rule, _), hit in zip(hits, weighed, strict=True)]


def _by_reach(hit: Hit, imports: Imports, case: Case) -> Hit:
    """A package that will not load is an error for the job that needs it, unless it has really loaded."""
    stopped = [name for name in hit.stops if name not in imports.loaded]
    if hit.probe or (hit.from_files and stopped):
        return hit
    if not stopped:
        evidence = [*hit.evidence, f"when probed, the job's imports loaded {', '.join(hit.stops)}"]
        return hit._replace(severity="note", evidence=evidence, features=(), repairs=(), cause=None, probe="refuted")
    if not hit.certain or hit.severity == "error" or case.uses(*hit.features):
        return hit
    # Where the imports were followed, they tell which of two distributions of one module is the one that loads.
    if used := [name for name in stopped if case.uses(name) and ("." in name or not imports.reached)]:
        return hit._replace(features=used)
    if reached := [name for name in stopped if name in imports.reached]:
        evidence = [*hit.evidence, f"the job's imports lead to {', '.join(reached)}"]
        return hit._replace(severity="error", evidence=evidence, features=(), minor=False)
    return hit


def _confirmed(hits: list[Hit], failure: ImportFailure) -> list[Hit]:
    """The hits that predicted a real failure, its own among them, are equally severe and become one finding."""
    right = [hit for hit in hits if _predicted(hit, failure)]
    if not right:
        return hits
    severity = max((hit.severity for hit in right), key=RANK.__getitem__)
    causes = [hit.cause for hit in right if hit.cause] or [f"probe:{failure.at.statement}"]
    seen = f"when probed, `{failure.at.statement}` gave that error"

    def weighed(hit: Hit) -> Hit:
        if hit in right:
            return hit._replace(severity=severity, evidence=[*hit.evidence, seen], cause=causes[0], probe="confirmed")
        return hit._replace(cause=causes[0]) if hit.cause in causes else hit

    return list(map(weighed, hits))


def _predicted(hit: Hit, failure: ImportFailure) -> bool:
    """Different faults share texts such as `undefined symbol`, so the hit must also concern one of its packages."""
    involved = {failure.importer, failure.provider, *failure.through} - {None}
    concerns = not involved.isdisjoint([hit.package, *hit.stops]) or (not hit.package and hit.severity != "note")
    if not concerns and not (failure.at.location in hit.locations and hit.from_files):
        return False
    text = f"{failure.error}\n{failure.cause or ''}"
    return any(SafePattern(each.regex).search(text) for each in hit.predicts or ())
