"""Packages that a file asks for without pinning them, judged by trying the versions that their ranges allow.

An installer takes the newest, unless another package holds it back. So a fault of the newest is a finding where the
other versions share it, and leaves the verdict unknown where they do not.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envaudit.audit.merge import FindingKey, key_of
from envaudit.audit.whatif import with_packages
from envaudit.knowledge.derive import complete
from envaudit.knowledge.packages import comes_with_torch
from envaudit.knowledge.torch import release_numbers
from envaudit.model.findings import Finding, Undecided
from envaudit.model.versions import dotted, numbers
from envaudit.rules.case import Case

_LATER = 9999
"""Stands in a version for every later release."""


def judge_ranges(
    case: Case, found: Sequence[Finding], findings_of: Callable[[Case], list[Finding]]
) -> tuple[list[Finding], list[Undecided]]:
    """The errors and warnings beyond those `found` that the ranges make certain, and those that they leave open."""
    env = case.env
    known = {key_of(finding) for finding in found if finding.severity != "note"}

    def alarms(pins: Mapping[str, str]) -> dict[FindingKey, Finding]:
        changed = complete(with_packages(env, pins, case.matrices), case.matrices)
        findings = findings_of(case.on(changed))
        return {key_of(each): each for each in findings if each.severity != "note" and key_of(each) not in known}

    unpinned = [name for name in env.ranges if name not in env.packages and not (name == "torch" and case.torch)]
    tried = {name: versions for name in unpinned if (versions := _versions_to_try(name, case))}
    others = {name: versions[-1] for name, versions in tried.items() if name != "torch"}
    to_judge = [*(["torch"] if "torch" in tried else []), *(others if others and alarms(others) else ())]
    certain: list[Finding] = []
    doubtful: list[Undecided] = []
    for name in to_judge:
        wanted, newest = name + env.ranges[name], alarms({name: tried[name][-1]})
        shared = newest
        for version in reversed(tried[name][:-1]):
            if not shared:
                break
            older = alarms({name: version})
            worded = older if _LATER in numbers(tried[name][-1]) else shared  # of a release that exists
            shared = {key: worded[key] for key in shared if key in older}
        for each in shared.values():
            certain.append(replace(each, evidence=(f"{wanted} allows no release without this fault", *each.evidence)))
        if name != "torch":
            which = f"the newest release that {wanted} allows" if env.ranges[name] else "its newest release"
            need = f"a pinned {name}: {which} would have this fault"
            doubtful += (Undecided(each.rule, need, asked=True) for key, each in newest.items() if key not in shared)
    return certain, doubtful


def _versions_to_try(name: str, case: Case) -> list[str]:
    """Oldest first: the releases that the matrices list, else the two ends of the range."""
    try:
        specifier = SpecifierSet(case.env.ranges[name])
    except InvalidSpecifier:
        return []
    matrices, release = case.matrices, case.build.release
    if name == "torch":
        return list(specifier.filter(map(dotted, sorted(matrices.torch_releases))))
    if rows := matrices.companions.packages.get(name):
        paired = [row.version for row in matrices.companions.paired_with(name, release_numbers(case.env.torch.version))]
        if not paired or any(specifier.filter(paired)):  # the installer takes the one that fits torch
            return []
        return list(specifier.filter(row.version for row in rows if not row.yanked))
    if comes_with_torch(name) and not (name == "triton" and release and release.triton not in specifier):
        return []
    bounds = [numbers(clause.version) for clause in specifier if numbers(clause.version)]
    lowest = [(0,), *bounds, *((*bound, 0, 1) for bound in bounds)]
    highest = [(_LATER,), *bounds]
    for bound in bounds:
        for length in range(1, len(bound) + 1):
            *head, last = bound[:length]
            highest += [(*head, last, _LATER), (*head, max(last - 1, 0), _LATER)]
    allowed = list(specifier.filter(map(dotted, sorted([*lowest, *highest]))))
    return [allowed[0], allowed[-1]] if allowed else []
