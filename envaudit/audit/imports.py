"""Weighing the hits by the job's imports: which packages it reaches, and what `--probe` saw when it made them."""

from collections.abc import Sequence

from envaudit.knowledge.entries.patterns import SafePattern
from envaudit.model.findings import RANK, Severity
from envaudit.model.imports import ImportFailure, Imports
from envaudit.rules.case import Case
from envaudit.rules.common.probe import failure_cause, is_of_another_host
from envaudit.rules.rule import Hit, Rule


def weigh_by_imports(hits: Sequence[tuple[Rule, Hit]], case: Case) -> list[tuple[Rule, Hit]]:
    imports = case.env.imports or Imports()
    weighed = [hit for _, hit in hits]
    seen = [each for each in imports.failures if each.probe and not is_of_another_host(each.error, case)]
    if seen:
        spelt_out = [hit._replace(predicts=rule.symptoms) if hit.predicts is None else hit for rule, hit in hits]
        weighed = _confirmed(spelt_out, seen)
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


def _confirmed(hits: list[Hit], failures: Sequence[ImportFailure]) -> list[Hit]:
    """A hit that predicted a real failure is as severe as that, and the two become one finding."""
    joined: dict[str | None, str | None] = {}
    for failure in failures:
        at, cause = failure.at, failure_cause(failure)
        least: Severity = "error" if at.certain and not at.prepared else "warning"
        for index, hit in enumerate(hits):
            if not _predicted(hit, failure):
                continue
            shared = hit.cause or cause
            if failure.probe == "found" or shared != cause:
                joined.setdefault(cause, shared)
            hits[index] = hit._replace(
                severity=max(hit.severity, least, key=RANK.__getitem__),
                evidence=[*hit.evidence, *([] if hit.probe else [f"when probed, `{at.statement}` gave that error"])],
                cause=shared,
                locations=[*hit.locations, *filter(None, [at.location])],
                probe="confirmed",
            )
    return [hit._replace(cause=joined.get(hit.cause, hit.cause)) for hit in hits]


def _predicted(hit: Hit, failure: ImportFailure) -> bool:
    """Different faults share texts such as `undefined symbol`, so the hit must also concern one of its packages."""
    involved = {failure.importer, failure.provider, *failure.through} - {None}
    concerns = not involved.isdisjoint([hit.package, *hit.stops]) or (not hit.package and hit.severity != "note")
    text = f"{failure.error}\n{failure.cause or ''}"
    is_own = hit.fallback and hit.probe
    return concerns and not is_own and any(SafePattern(each.regex).search(text) for each in hit.predicts or ())
