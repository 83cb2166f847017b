"""Ruling a suspect in or out with an environment."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from envaudit.explain.candidates import PossibleCause
from envaudit.knowledge.entries import Entry, Fit
from envaudit.model.explanation import Status
from envaudit.model.packages import COMPANIONS
from envaudit.model.snapshot import Environment
from envaudit.model.versions import dotted
from envaudit.rules.case import Case
from envaudit.rules.common.entries import applies, is_triggered
from envaudit.rules.rule import Hit, Needs, Rule

_LIVE = "live"
_NAMED_PACKAGES = "named packages"
_SYSTEM_FOR_NUMPY = "system for numpy"
_FACT_NAMES = {
    _SYSTEM_FOR_NUMPY: "the operating system",
    _LIVE: "a look at the machine itself (--live)",
    _NAMED_PACKAGES: "the versions of torch's companions",
    "binaries": "the installed files (--live, --python, --root or --image)",
    "damage": "the installed files (--live, --python, --root or --image)",
    "image": "the image (--image)",
    "driver.version": "the driver's version (--driver)",
    "driver.cuda_status": "the driver's own answers (--live)",
    "gpus": "the GPUs (--gpu)",
    "packages_complete": "the full list of packages",
}
_OF_THE_FILES = (_LIVE, "binaries", "damage")
_GPU = ("torch.version", "gpus")
DECIDED_BY = {
    "companion": ("binaries",),
    "companion/no-kernels": ("binaries", "gpus"),
    "companion/other-torch": ("torch.version", _NAMED_PACKAGES),
    "cudnn": ("binaries",),
    "cudnn/no-kernels": ("binaries", "gpus"),
    "cudnn/older-than-build": ("binaries", "cudnn.version"),
    "cudnn/gpu-too-old": ("cudnn.version", "gpus"),
    "driver": ("driver.cuda_status",),
    "driver/compat-unusable": ("binaries", "driver.version"),
    "driver/container-requirement": ("image", "driver.version"),
    "driver/dropped-gpu": ("driver.version", "gpus"),
    "driver/older-than-gpu": ("driver.version", "gpus"),
    "driver/ptx-too-new": (*_GPU, "driver.version"),
    "driver/too-old": ("torch.version",),
    "extension": ("binaries",),
    "extension/gpu-too-old": ("gpus", "packages_complete"),
    "extension/no-kernels": ("binaries", "gpus"),
    "gpu": ("driver.cuda_status",),
    "gpu/newer-than-cuda": _GPU,
    "gpu/no-bf16": ("gpus",),
    "gpu/no-fp8": ("gpus",),
    "gpu/no-kernels": _GPU,
    "gpu/ptx-only": _GPU,
    "host/glibc-too-old": ("host.glibc", "binaries"),
    "host/libstdcxx-symbols": ("binaries",),
    "host/small-shm": ("host.shm_mib",),
    "libraries": ("binaries",),
    "numpy": ("binaries",),
    "numpy/too-new": ("torch.version", "packages.numpy", _SYSTEM_FOR_NUMPY),
    "toolkit": ("torch.version", "toolkit.version"),
    "toolkit/gcc-too-new": ("toolkit.version", "toolkit.gcc"),
    "toolkit/gcc-too-old": ("torch.version", "toolkit.gcc"),
    "toolkit/other-gpu": ("toolkit.version", "gpus"),
    "torch": ("damage",),
    "torch/cpu-only": ("torch.accelerator",),
    "torch/missing": ("torch.version",),
    "triton": ("binaries", "gpus", "driver.version"),
    "triton/driver-too-old": ("packages.triton", "driver.version"),
    "triton/gpu-too-old": _GPU,
    "triton/missing": ("packages.triton",),
    "triton/no-compiler": (_LIVE,),
    "triton/other-torch": ("torch.version", "packages.triton"),
    "triton/ptxas-too-old": ("packages.triton", "gpus"),
}
"""A rule that finds nothing may just lack the facts. Its silence rules it out only where these are known: by its id,
else by its family, else only on a live machine."""


class Verification(NamedTuple):
    status: Status
    evidence: tuple[str, ...] = ()
    hit: Hit | None = None


class _UsingEverything(Case):
    """An error shows that the job uses the feature that its cause depends on, whatever the workload lists."""

    def uses(self, *features: str) -> bool:
        return True


def rule_on(suspect: PossibleCause, case: Case, error: str) -> Verification:
    env = _with_ranges_unknown(case.env)
    if isinstance(suspect, Rule):
        ruling = _on_rule(suspect, _UsingEverything(env, case.knowledge, case.workload, case.expect_gpus), error)
    else:
        ruling = _on_entry(suspect, Case(env, case.knowledge, case.workload, case.expect_gpus))
    if ruling.status == "ruled-out" and env.unread:
        unread = (f"needs {place}, which was not read: {why}" for place, why in env.unread.items())
        return Verification("undecided", tuple(unread))
    return ruling


def _with_ranges_unknown(env: Environment) -> Environment:
    """A package that is asked for without a pin is there, in a version that is not known."""
    unpinned = {f"packages.{name}": "it is not pinned" for name in env.ranges if name not in env.packages}
    return replace(env, unknown={**env.unknown, **unpinned}) if unpinned else env


def _on_rule(rule: Rule, case: Case, error: str) -> Verification:
    outcomes = list(rule.test(case))
    if hits := [each for each in outcomes if isinstance(each, Hit)]:
        fitting = [each for each in hits if _concerns(each, error)]
        hit = (fitting or hits)[0]
        return Verification("ruled-in" if fitting else "possible", (hit.summary, *hit.evidence), hit)
    facts = DECIDED_BY.get(rule.id) or DECIDED_BY.get(rule.id.partition("/")[0], (_LIVE,))
    needs = [each.what for each in outcomes if isinstance(each, Needs)]
    needs = needs or [_as_need(fact, case.env) for fact in facts if not is_known(fact, case, error)]
    if not needs and _finds_fault_in_some_build(rule, case):
        needs = ["the CUDA that torch was built with"]
    if not needs and _finds_fault_if_more_gpus_are_expected(rule, case):
        needs = ["the number of GPUs that the job expects (expect-gpus in the settings)"]
    if needs and case.is_absent("torch"):
        return Verification("undecided", ("this environment has no torch: name the job's with --python",))
    if needs:
        return Verification("undecided", tuple(f"needs {what}" for what in dict.fromkeys(needs)))
    return Verification("ruled-out", ("the audit does not find it here",))


def _as_need(fact: str, env: Environment) -> str:
    if env.what_if and fact in _OF_THE_FILES:
        return "the installed files, which a what-if does not have"
    return _FACT_NAMES.get(fact, f"{fact} in the snapshot")


def _finds_fault_in_some_build(rule: Rule, case: Case) -> bool:
    """Where torch's version leaves several CUDAs open, a rule keeps silent unless it holds for them all."""
    cudas = {variant.cuda for variant in case.build.variants if variant.cuda} if not case.build.cuda else ()
    builds = (replace(case.env, torch=replace(case.env.torch, cuda=dotted(cuda))) for cuda in cudas)
    return any(_finds_fault(rule, _UsingEverything(env, case.knowledge, case.workload)) for env in builds)


def _finds_fault_if_more_gpus_are_expected(rule: Rule, case: Case) -> bool:
    more = _UsingEverything(case.env, case.knowledge, case.workload, len(case.env.gpus or ()) + 1)
    return case.expect_gpus is None and _finds_fault(rule, more)


def _finds_fault(rule: Rule, case: Case) -> bool:
    return any(isinstance(outcome, Hit) for outcome in rule.test(case))


def _concerns(hit: Hit, error: str) -> bool:
    """A fault in xformers does not explain an error from flash-attn."""
    if not hit.package or hit.package == "torch" or hit.package.replace("-", "_") in error.lower():
        return True
    return not re.search(r"\.so: undefined symbol: _Z", error)


def is_known(fact: str, case: Case, error: str) -> bool:
    env = case.env
    if env.what_if and fact in _OF_THE_FILES:  # the files that were read are not those in question
        return False
    if fact == _LIVE:
        return env.source == _LIVE
    if fact == _NAMED_PACKAGES:
        named = [name for name in COMPANIONS if name in error.lower()] or COMPANIONS[:1]
        return all(is_known(f"packages.{name}", case, error) for name in named)
    if fact == _SYSTEM_FOR_NUMPY:
        return bool(env.host.os or (case.build.release and case.build.release.numpy2 != "not-windows"))
    if fact == "gpus":
        return bool(case.gpus) and len(case.capabilities) == len(case.gpus)
    part, _, name = fact.partition(".")
    if part == "packages":
        return name in env.packages or case.lacks_package(name)
    if any(each == fact or each.startswith(fact + ".") for each in env.unknown):
        return False
    value: object = reduce(getattr, fact.split("."), env)
    return (value is not None and value is not False) or case.is_absent(fact)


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
