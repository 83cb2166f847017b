"""Weighing the hits by the job's imports: which packages it reaches, and what `--probe` saw when it made them."""

from collections.abc import Sequence
from functools import reduce

from envaudit.knowledge.entries.patterns import SafePattern
from envaudit.knowledge.import_names import import_name
from envaudit.model.findings import RANK
from envaudit.model.imports import ImportFailure, Imports
from envaudit.model.workload import Workload
from envaudit.rules.case import Case
from envaudit.rules.common.probe import is_of_another_host
from envaudit.rules.rule import Hit, Rule


def weigh_by_imports(hits: Sequence[tuple[Rule, Hit]], case: Case) -> list[tuple[Rule, Hit]]:
    imports = case.env.imports or Imports()
    weighed = [hit for _, hit in hits]
    seen = [each for each in imports.failures if not is_of_another_host(each.error, case)]
    if seen:
        weighed = [hit._replace(predicts=rule.symptoms) if hit.predicts is None else hit for rule, hit in hits]
        weighed = reduce(_joined, seen, weighed)
    weighed = [_by_reach(hit, imports, case) if hit.stops else hit for hit in weighed]
    for index, hit in enumerate(weighed):
        for at, other in enumerate(weighed) if hit.fallback and hit.stops and not hit.cause else ():
            if _says_the_same(other, hit):
                weighed[at] = other._replace(cause=other.cause or f"load:{hit.package}")
                weighed[index] = hit._replace(cause=weighed[at].cause)
                break
    return [(rule, hit) for (rule, _), hit in zip(hits, weighed, strict=True)]


def _says_the_same(hit: Hit, fallback: Hit) -> bool:
    """Does it predict the error that a hit with no explanation of its own predicts, of the same package?"""
    if hit.fallback or "note" in (hit.severity, fallback.severity) or fallback.package not in (hit.package, *hit.stops):
        return False
    texts = [each.text for each in fallback.predicts or ()][:1]
    return any(SafePattern(each.regex).search(text) for each in hit.predicts or () for text in texts)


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
    if used := [name for name in stopped if case.uses(name) and not _is_overwritten(name, imports)]:
        return hit._replace(features=used)
    if (reached := [name for name in stopped if name in imports.reached]) and _are_of(imports, case.workload):
        evidence = [*hit.evidence, f"the job's imports lead to {', '.join(reached)}"]
        return hit._replace(severity="error", evidence=evidence, features=(), minor=False)
    return hit


def _is_overwritten(name: str, imports: Imports) -> bool:
    """Several distributions install `cv2`, and the files tell whose the job gets."""
    others = (each for each in imports.made if each.package and each.package != name)
    return any((row := import_name(each.module)) and name in row.distributions for each in others)


def _are_of(imports: Imports, workload: Workload) -> bool:
    """A saved snapshot may hold the imports of another job than the one that `--code` now names."""
    known = {name.partition(".")[0] for name in (*workload.uses, *workload.possible, *workload.imports)}
    stated = (each for each in imports.made if each.certain and each.location and ";" not in each.statement)
    return not workload.files_read or all(known & {each.module.partition(".")[0], each.package} for each in stated)


def _joined(hits: list[Hit], failure: ImportFailure) -> list[Hit]:
    """The hits that predicted a failure, its own among them, are equally severe and become one finding."""
    right = [hit for hit in hits if _predicted(hit, failure)]
    if len(right) < (1 if failure.probe else 2):
        return hits
    severity = max((hit.severity for hit in right), key=RANK.__getitem__)
    causes = [hit.cause for hit in right if hit.cause] or [f"import:{failure.at.statement}"]
    seen = f"when probed, `{failure.at.statement}` gave that error"

    def weighed(hit: Hit) -> Hit:
        if hit in right:
            # Of a failure in a call, reading knows only the line that raises it, and an entry knows why.
            fallback = hit.fallback or (failure.in_call and hit.from_files)
            hit = hit._replace(severity=severity, cause=causes[0], fallback=fallback)
            return hit._replace(evidence=[*hit.evidence, seen], probe="confirmed") if failure.probe else hit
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
