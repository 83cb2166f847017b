"""Really making the imports that the job makes, and correcting what reading said of them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from envaudit.machine.probe.attribution import Attribution
from envaudit.machine.probe.child import Operation, Result, ScriptRunner
from envaudit.model.imports import UNKNOWN_TEXT, ImportFailure, Imports, JobImport
from envaudit.model.probe import JOB_IMPORT, ProbeStep

MAX_PROCESSES = 8
"""A failure costs a new one, which first repeats all the imports that worked."""
MAX_HANGS = 2
_NAME = r"(?!\d)\w+"
_DOTTED = rf"{_NAME}(?:\.{_NAME})*"
_FORMS = (
    rf"from (?P<module>{_DOTTED}) import (?P<names>\*|{_NAME}(?:, {_NAME})*)",
    rf"import (?P<module>{_DOTTED})(?:; (?P=module)\.(?P<attribute>{_NAME}))?",
)


def probe_imports(
    imports: Imports, runner: ScriptRunner, seconds: float, attribution: Attribution, excuse: Callable[[str], str]
) -> tuple[Imports, list[ProbeStep]]:
    """`excuse` gives the reason why an error is no fault of the install, or nothing."""
    made: dict[str, JobImport] = {}
    for each in sorted(imports.made, key=lambda each: not each.certain):
        made.setdefault(each.statement, each)
    operations = {statement: step for statement in made if (step := _operation(statement, seconds))}
    results = dict(_take(operations, runner))
    for statement, result in results.items():
        reason = excuse(f"{result.text}\n{result.cause}")
        if made[statement].prepared and operations[statement].attribute and result.text.startswith("AttributeError"):
            reason = "the job may set that name itself"
        if result.outcome == "failed" and reason:
            results[statement] = Result("skipped", f"{reason}: {result.text}")
    steps = [_step(made[statement], result, imports, attribution) for statement, result in results.items()]
    return _corrected(imports, made, results, attribution), steps


def _operation(statement: str, seconds: float) -> Operation | None:
    found = next(filter(None, (re.fullmatch(form, statement) for form in _FORMS)), None)
    if not found:
        return None
    parts = found.groupdict("")
    names = tuple(parts.get("names", "").replace(",", " ").split())
    return Operation(JOB_IMPORT, seconds, module=parts["module"], names=names, attribute=parts.get("attribute", ""))


def _take(operations: dict[str, Operation], runner: ScriptRunner) -> Iterator[tuple[str, Result]]:
    """In one process, as the job makes them, until one leaves that process unfit for the next."""
    pending, hangs = list(operations), 0
    passed: list[str] = []
    for _ in range(MAX_PROCESSES):
        if not pending or hangs == MAX_HANGS:
            break
        batch = passed + pending
        with closing(runner.import_for_job([operations[each] for each in batch])) as results:
            for statement, result in zip(batch, results, strict=False):
                hangs += result.outcome == "hung"
                if statement not in pending:
                    continue
                pending.remove(statement)
                yield statement, result
                if result.outcome == "passed":
                    passed.append(statement)
                elif result.whole_package or (result.outcome != "skipped" and _is_bare(operations[statement])):
                    top = _top(operations[statement])
                    for same in [each for each in pending if _top(operations[each]) == top]:
                        pending.remove(same)
                        yield same, Result("skipped", f"{top} was not imported")
    yield from ((statement, Result("skipped", "too many imports went wrong before it")) for statement in pending)


def _top(operation: Operation) -> str:
    return operation.module.partition(".")[0]


def _is_bare(operation: Operation) -> bool:
    return operation.module == _top(operation) and not operation.names and not operation.attribute


def _step(at: JobImport, result: Result, imports: Imports, attribution: Attribution) -> ProbeStep:
    text, output = attribution.shown(result.text), attribution.shown(result.output)
    if result.outcome == "passed":
        claims = (each for each in imports.failures if each.at.statement == at.statement and not each.in_call)
        text = next((each.error for each in claims), "")
        output = ""
    package = at.package or at.module.partition(".")[0]
    return ProbeStep(
        JOB_IMPORT, result.outcome, package, text=text or None, output=output or None, statement=at.statement
    )


def _corrected(
    imports: Imports, made: dict[str, JobImport], results: dict[str, Result], attribution: Attribution
) -> Imports:
    passed = [statement for statement, result in results.items() if result.outcome == "passed"]
    failed = {statement: result for statement, result in results.items() if _would_recur(result)}
    failures = []
    for read in imports.failures:
        real = failed.get(read.at.statement)
        if real and _is_same_error(read, real):
            failures.append(replace(read, probe="confirmed"))
        elif read.in_call or not (real or read.at.statement in passed):
            failures.append(read)
    confirmed = {each.at.statement for each in failures if each.probe}
    failures += [attribution.failure(made[each], result) for each, result in failed.items() if each not in confirmed]
    loaded = {attribution.owner(file) for statement in passed for file in results[statement].loaded}
    loaded |= {made[statement].package for statement in passed}
    return replace(
        imports,
        failures=tuple(failures),
        reached=tuple(name for name in imports.reached if name in loaded or len(passed) < len(made)),
        loaded=(*sorted(filter(None, loaded)), *_dotted_names(passed)),
    )


def _would_recur(result: Result) -> bool:
    """A hang may be a slow disk, and a kill a limit on memory."""
    return result.outcome == "failed" or (result.outcome == "crashed" and not re.search("SIG(KILL|TERM)", result.text))


def _is_same_error(read: ImportFailure, real: Result) -> bool:
    """Reading cannot tell the path that ends `cannot import name`."""
    claimed = re.sub(r" \([^()]*\)$", "", read.error.strip())
    text = "".join(real.text.split())
    return all("".join(piece.split())[:200] in text for piece in claimed.split(UNKNOWN_TEXT))


def _dotted_names(statements: Sequence[str]) -> list[str]:
    """`from a.b import c` gives `a.b` and `a.b.c`."""
    paths = []
    for each in filter(None, (_operation(statement, 0) for statement in statements)):
        module = each.module.split(".")
        paths += [module, *([*module, name] for name in (*each.names, each.attribute) if name)]
    return sorted({".".join(path[:end]) for path in paths for end in range(2, len(path) + 1)})
