"""What a report says beside its findings: the host that the software needs, and where the audit stopped."""

from envaudit.knowledge.build import is_beyond
from envaudit.model.architectures import parse_all
from envaudit.model.versions import dotted, numbers
from envaudit.rules.case import Case


def host_needs(case: Case) -> str | None:
    """The driver and the GPUs that torch needs, for whichever of the two is not known."""
    build, parts = case.build, []
    toolkit = case.matrices.cuda.get(build.cuda)
    if toolkit and not case.driver_cuda:
        parts.append(f"driver {toolkit.minimum_driver(case.env.host.os)} or newer")
    lists = {variant.architectures for variant in build.variants}
    if not case.gpus and len(lists) == 1 and (targets := parse_all(lists.pop() or ())):
        generations = {target.capability[0]: target.capability for target in reversed(targets) if not target.ptx}
        names = [f"{major}.x" if minor == 0 else f"{major}.{minor}+" for major, minor in sorted(generations.values())]
        if names:
            parts.append(f"a GPU of compute capability {', '.join(names)}")
    return " and ".join(parts) or None


def notices(case: Case) -> tuple[str, ...]:
    env, matrices = case.env, case.matrices
    found = list(case.knowledge.notices)
    is_newer = {
        f"torch {env.torch.version}": is_beyond(env, matrices),
        f"driver {env.driver.version}": matrices.cuda.is_beyond(env.driver.version),
        f"CUDA {env.torch.cuda}": numbers(env.torch.cuda)[:2] > matrices.cuda.rows[-1].cuda,
    }
    if newer := [name for name in is_newer if is_newer[name]]:
        known = f"{matrices.date}, up to torch {dotted(matrices.newest_torch)}"
        found.append(f"Newer than the matrices ({known}): {', '.join(newer)}. Upgrade envaudit.")
    if skipped := list(case.workload.skipped):
        more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        found.append(f"Passed over, as unreadable and no part of the job: {skipped[0]}{more}")
    for step in env.probe or ():
        if step.statement and step.outcome == "passed" and step.text:
            found.append(f"The probe withdrew a claim: `{step.statement}` works, and does not give {step.text}")
    if env.probe and env.target:
        found.append("The probe ran on this machine, so its GPU steps say nothing of the targets.")
    for fact, reason in env.unknown.items():
        if fact.partition(".")[0] == "binaries":
            whose = f" of {fact.partition('.')[2]}" if "." in fact else ""
            found.append(f"The compiled files{whose} were not checked: {reason}")
    return tuple(found)
