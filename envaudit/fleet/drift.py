"""The nodes that differ from most of their siblings.

Siblings have the same GPU model and names that differ only in their numbers. Hosts with too few such namesakes, as
under a cloud's random names, are pooled by GPU model. Software is compared only within one environment path.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from envaudit.fleet.deduplicate import NodeReport
from envaudit.fleet.groups import node_set
from envaudit.fleet.hostlist import natural, pattern
from envaudit.knowledge.facts import FACTS, PACKAGE, Half
from envaudit.model.fleet import Deviation, Drift
from envaudit.model.snapshot import Environment
from envaudit.report.outline import NONE, outline

FEWEST_SIBLINGS = 3


class Facts(NamedTuple):
    """What is compared, by its path in the snapshot. What is unknown is left out."""

    known: Mapping[str, str]
    packages_complete: bool = False

    def value(self, fact: str) -> str | None:
        return self.known.get(fact, NONE if self.packages_complete and fact.startswith(PACKAGE) else None)


class Traits(NamedTuple):
    """A configuration's facts, by the siblings that they are compared among."""

    model: Facts
    machine: Facts
    software: Facts


class _Kinship(NamedTuple):
    name_pattern: str | None = None
    gpu_model: str | None = None
    environment: str | None = None


def traits(env: Environment) -> Traits:
    facts, gpus = outline(env), env.gpus or ()
    memory = [gpu.memory_mib for gpu in gpus if gpu.memory_mib]
    machine = _drifting(env, "hardware") | {
        "driver.version": facts.driver,
        "gpus.memory": f"{round(min(memory) / 1024)} GiB" if memory else None,
        "gpus.mig": sum(bool(gpu.mig) for gpu in gpus) if any(gpu.mig is not None for gpu in gpus) else None,
    }
    software = _drifting(env, "software") | {
        "torch.version": facts.torch,
        "torch.cuda": None if "+cu" in (facts.torch or "") else facts.cuda,
        **{PACKAGE + name: version for name, version in env.packages.items() if name != "torch"},
    }
    return Traits(
        _facts({"gpus.name": facts.gpu_model}),
        _facts(machine | _drifting(env, "host")),
        _facts(software, env.packages_complete),
    )


def _drifting(env: Environment, half: Half) -> dict[str, object]:
    """One that is only derived would repeat what it follows from."""
    rows = [row for row in FACTS.values() if row.drifts and row.half == half]
    read = {row.name: None if env.is_derived(row.name) else row.read(env) for row in rows}
    return {name: None if values is None else " ".join(values) or NONE for name, values in read.items()}


def _facts(values: Mapping[str, object], packages_complete: bool = False) -> Facts:
    known = {sys.intern(fact): sys.intern(str(value)) for fact, value in values.items() if value is not None}
    return Facts(known, packages_complete)


def find_drift(nodes: Sequence[NodeReport], of: Mapping[bytes, Traits]) -> list[tuple[Drift, list[NodeReport]]]:
    """Each drift with its nodes, rarest first."""
    by_host: dict[str, list[NodeReport]] = defaultdict(list)
    for node in nodes:
        by_host[node.host].append(node)
    hosts = [max(own, key=lambda node: node.time.timestamp() if node.time else 0) for own in by_host.values()]
    namesakes: dict[str, list[NodeReport]] = defaultdict(list)
    for host in hosts:
        namesakes[pattern(host.host)].append(host)

    found: list[tuple[Drift, list[NodeReport]]] = []
    pools: dict[_Kinship, list[NodeReport]] = defaultdict(list)
    for name, family in namesakes.items():
        # A few hosts with another GPU are a mistake. More are another kind of host under the same name.
        found += (each for each in _compare(_Kinship(name), family, of, "model") if len(each[1]) < FEWEST_SIBLINGS)
        models: dict[str | None, list[NodeReport]] = defaultdict(list)
        for host in family:
            models[of[host.configuration].model.value("gpus.name")].append(host)
        for model, alike in models.items():
            pools[_Kinship(name if len(alike) >= FEWEST_SIBLINGS else None, model)] += alike

    for kinship, pool in pools.items():
        found += _compare(kinship, pool, of, "machine")
        environments: dict[str | None, list[NodeReport]] = defaultdict(list)
        for node in (node for host in pool for node in by_host[host.host]):
            environments[node.environment].append(node)
        for path, siblings in environments.items():
            found += _compare(kinship._replace(environment=path), siblings, of, "software")
    return sorted(found, key=lambda each: (each[0].nodes.count, natural(each[0].nodes.hosts[0])))


def _compare(
    kinship: _Kinship, siblings: Sequence[NodeReport], of: Mapping[bytes, Traits], part: str
) -> Iterator[tuple[Drift, list[NodeReport]]]:
    if len(siblings) < FEWEST_SIBLINGS:
        return
    members: dict[bytes, list[NodeReport]] = defaultdict(list)
    for node in siblings:
        members[node.configuration].append(node)
    kinds: list[tuple[Facts, list[NodeReport]]] = [(getattr(of[key], part), nodes) for key, nodes in members.items()]
    usual = _usual([(facts, len(nodes)) for facts, nodes in kinds])
    odd: dict[tuple[Deviation, ...], list[NodeReport]] = defaultdict(list)
    for facts, nodes in kinds:
        deviations = tuple(
            Deviation(fact, value, common)
            for fact, common in usual.items()
            if (value := facts.value(fact)) not in (None, common) and value
        )
        if deviations:
            odd[deviations] += nodes
    for deviations, nodes in odd.items():
        yield Drift(node_set(node.host for node in nodes), deviations, len(siblings), *kinship), nodes


def _usual(kinds: Sequence[tuple[Facts, int]]) -> dict[str, str]:
    """For each fact that varies, the value that at least two thirds have, of those where it is known."""
    usual = {}
    for fact in dict.fromkeys(fact for facts, _ in kinds for fact in facts.known):
        counts: Counter[str] = Counter()
        for facts, count in kinds:
            if value := facts.value(fact):
                counts[value] += count
        if len(counts) > 1:
            ((value, count),) = counts.most_common(1)
            if 3 * count >= 2 * counts.total():
                usual[fact] = value
    return usual
