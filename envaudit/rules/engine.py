"""Applies a rule to a case, and alone decides what its outcomes amount to: hit, possible, undecided or clear."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from envaudit.knowledge.data import read_lines
from envaudit.knowledge.facts import Fact, fact
from envaudit.model.findings import Finding
from envaudit.model.snapshot import OF_TARGET, WHAT_IF, Driver
from envaudit.model.versions import dotted
from envaudit.rules.case import Case
from envaudit.rules.families import FAMILIES, Family, Means, family_of
from envaudit.rules.rule import Hit, Needs, Rule

_DOUBT = "CUDA offers only some of the GPUs, and the input does not show which"


@cache
def all_rules() -> dict[str, Rule]:
    """By id, in order of precedence."""
    packages = [importlib.import_module(f"{__package__}.{family}") for family in FAMILIES]
    names = [
        each.name for package in packages for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    defined = (value for name in names for value in vars(importlib.import_module(name)).values())
    rules = {rule.id: rule for rule in defined if isinstance(rule, Rule)}
    return {id: rules[id] for id in (*read_lines("precedence.txt"), *rules) if id in rules}


def declared(id: str) -> Rule | Family:
    """What confirms and what repairs the findings of this id. An entry has its family's."""
    return all_rules().get(id) or FAMILIES.get(family_of(id), Family())


def may_repair(means: Means, finding: Finding) -> bool:
    return means in declared(finding.rule).repaired_by


def depends_on(id: str, name: str) -> bool:
    """Does the rule of this id need that fact?"""
    return id in all_rules() and name in all_rules()[id].needs


class Answer(NamedTuple):
    """What one rule says of one case."""

    rule: Rule
    case: Case
    hits: list[Hit]
    needs: list[Needs]
    """What its test asked for."""

    @property
    def applies(self) -> bool:
        """Is the job known to use the feature without which a report passes over this rule?"""
        return not self.rule.only_if or self.case.uses(*self.rule.only_if)

    @property
    def status(self) -> Literal["hit", "possible", "undecided", "clear"]:
        """`possible` is a hit that waits for a feature which the job is not known to use."""
        if self.hits:
            met = any(hit.severity == "error" or not hit.features or self.case.uses(*hit.features) for hit in self.hits)
            return "hit" if met and self.applies else "possible"
        return "undecided" if self.lacking() else "clear"

    def lacking(self) -> list[str]:
        """Why a silent rule is not clear. Each completes "It needs ..."."""
        env = self.case.offered_env
        if self.needs:
            return [each.what for each in self.needs]
        if unknown := [each for each in map(fact, self.rule.needs) if not each.is_known(env)]:
            return [each.as_need for each in unknown]
        if any(_outcomes(self.rule, each)[0] for each in _builds(self.case)):
            return ["the CUDA that torch was built with"]
        return unread(self.case)


def unread(case: Case) -> list[str]:
    """Any fault may lie in these places, so nothing is clear while there is one. Each completes "It needs ..."."""
    return [f"{place}, which was not read: {why}" for place, why in case.env.unread.items()]


def judge(rule: Rule, case: Case) -> Answer:
    """A fault that only some of the GPUs which CUDA may offer have is at most a warning."""
    if case.env.target and any(fact(name).half == "host" for name in rule.needs):
        return Answer(rule, case, [], [])
    hits, needs = _outcomes(rule, case)
    for index, hit in enumerate(hits):
        if not all(_kind(hit) in map(_kind, _outcomes(rule, reading)[0]) for reading in case.readings):
            severity = "warning" if hit.severity == "error" else hit.severity
            hits[index] = hit._replace(severity=severity, certain=False, evidence=[*hit.evidence, _DOUBT])
            if rule.decisive:
                needs.append(Needs("to know which GPUs CUDA offers, as `envaudit collect` records on that machine"))
    if needs and rule.decisive and any(_was_named(each, case) for each in map(fact, rule.needs)):
        needs = [each._replace(asked=True) for each in needs]
    return Answer(rule, case, hits, needs)


def _outcomes(rule: Rule, case: Case) -> tuple[list[Hit], list[Needs]]:
    outcomes = list(rule.test(case))
    return [each for each in outcomes if isinstance(each, Hit)], [each for each in outcomes if isinstance(each, Needs)]


def _kind(hit: Hit) -> tuple[str | None, str, str | None]:
    return hit.rule, hit.severity, hit.package


def _builds(case: Case) -> list[Case]:
    """Where torch's version leaves several CUDAs open, a case for each. Tests keep silent unless all have the fault."""
    cudas = set() if case.build.cuda else {variant.cuda for variant in case.build.variants if variant.cuda}
    return [case.on(replace(case.env, torch=replace(case.env.torch, cuda=dotted(cuda)))) for cuda in cudas]


def _was_named(needed: Fact, case: Case) -> bool:
    """Is it of GPUs or a driver that the user named, or for which the user named a torch?"""
    env = case.env
    if needed.half != "hardware":
        return False
    origin = env.origins.get(needed.part, "")
    if origin == WHAT_IF or origin.startswith(OF_TARGET):
        return True
    is_there = case.gpus if needed.part == "gpus" else env.driver != Driver()
    return bool(is_there and env.torch.version and (env.source != "live" or env.origins.get("torch") == WHAT_IF))
