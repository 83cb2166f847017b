"""Judge a fleet: every distinct configuration once, by the same audit that `check` runs."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone

from envaudit import __version__
from envaudit.fleet import groups
from envaudit.fleet.change import FleetChange
from envaudit.fleet.deduplicate import Deduplicator, NodeReport
from envaudit.fleet.drift import find_drift
from envaudit.fleet.groups import node_set
from envaudit.fleet.hostlist import expand, natural
from envaudit.fleet.judge import Judge
from envaudit.fleet.reading import Inputs, Progress
from envaudit.knowledge import Knowledge
from envaudit.model.errors import InputError
from envaudit.model.fleet import Drift, Fleet, Node, Unreadable
from envaudit.model.report import VERDICTS, Policy, Verdict
from envaudit.model.workload import Workload
from envaudit.report.outline import counted

STALE_AFTER = timedelta(days=2)
_CLOCK_ERROR = timedelta(days=1)


def survey(
    paths: Iterable[str | os.PathLike[str]],
    knowledge: Knowledge,
    *,
    workload: Workload | None = None,
    policy: Policy | None = None,
    change: FleetChange | None = None,
    expected: Iterable[str] = (),
    stale_after: timedelta | None = STALE_AFTER,
    fixes: bool = False,
    builds: bool = False,
    progress: Progress | None = None,
) -> Fleet:
    """The fleet whose reports are in these files, folders and patterns.

    `expected` holds host names and ranges. `fixes` asks the solver for each configuration's repair, and `builds` for
    the fewest torch builds that cover the fleet. `progress` counts the reports read, then the configurations judged.
    """
    now = datetime.now(timezone.utc)
    expected_hosts = {host for hosts in expected for host in expand(hosts)}
    inputs, census = Inputs(paths), Deduplicator(latest=now + _CLOCK_ERROR)
    for source, item in inputs.items(progress):
        census.add(source, item)
    sightings = sorted(census.newest.values(), key=lambda each: (natural(each.host), each.environment or ""))

    judge = Judge(knowledge, workload or Workload(), policy or Policy(), change, fixes)
    judged = _judge_all(sightings, census, judge, progress)
    sightings = [each for each in sightings if each.configuration in judged]
    drift = find_drift(sightings, judge.traits)
    stale = {
        each for each in sightings if stale_after and each.time and not -_CLOCK_ERROR <= now - each.time <= stale_after
    }
    nodes = _nodes(sightings, judged, drift, stale)
    missing = _missing(expected_hosts, {node.host for node in nodes})
    totals: Counter[Verdict] = Counter(node.verdict for node in nodes)
    floor: Verdict = "unknown" if census.unreadable or stale or missing else "pass"
    undated = sum(each.time is None for each in sightings) if stale_after else 0
    causes = groups.causes(list(judged.values()))
    return Fleet(
        verdict=max((floor, *totals), key=VERDICTS.index),
        judged_at=now.strftime("%Y-%m-%dT%H:%M:%SZ"),
        totals={verdict: totals[verdict] for verdict in reversed(VERDICTS)},
        hosts=len({node.host for node in nodes}),
        causes=causes,
        configurations=tuple(group.configuration for group in judged.values()),
        drift=tuple(each for each, _ in drift),
        stale=node_set(each.host for each in stale),
        missing=node_set(missing),
        unreadable=tuple(census.unreadable),
        shared_names=node_set(census.shared_names),
        superseded=census.superseded,
        rollout=groups.rollout(str(change), list(judged.values())) if change else None,
        builds=judge.cover((census.subject(key), group.hosts) for key, group in judged.items()) if builds else None,
        nodes=nodes,
        policy=judge.policy,
        notices=(
            *inputs.notices,
            *[f"Of unknown age: {counted(undated, 'undated report')}"] * bool(undated),
            *judge.notices,
            *(change.advice({cause.rule for cause in causes}, knowledge.matrices) if change else ()),
        ),
        envaudit=__version__,
        matrices_date=knowledge.matrices.date,
    )


def _judge_all(
    sightings: Sequence[NodeReport], census: Deduplicator, judge: Judge, progress: Progress | None
) -> dict[bytes, groups.Group]:
    """Worst first, then widest."""
    hosts: dict[bytes, list[str]] = defaultdict(list)
    for each in sightings:
        hosts[each.configuration].append(each.host)
    judged = {}
    for key, names in hosts.items():
        try:
            judged[key] = judge.judge(key, census.subject(key), names)
        except InputError:
            raise
        except Exception as fault:  # one node's odd snapshot must not cost the others their verdicts
            reason = f"a fault in envaudit itself ({type(fault).__name__}: {fault})"
            census.unreadable += (Unreadable(each.source, reason) for each in sightings if each.configuration == key)
        if progress:
            progress(len(judged), len(hosts))
    order = sorted(judged, key=lambda key: (-VERDICTS.index(judged[key].configuration.verdict), -len(hosts[key])))
    return {key: judged[key] for key in order}


def _nodes(
    sightings: Sequence[NodeReport],
    judged: Mapping[bytes, groups.Group],
    drift: Sequence[tuple[Drift, list[NodeReport]]],
    stale: set[NodeReport],
) -> tuple[Node, ...]:
    indices = {key: index for index, key in enumerate(judged)}
    drifted: dict[NodeReport, tuple[int, ...]] = {}
    for index, (_, members) in enumerate(drift):
        for each in members:
            drifted[each] = (*drifted.get(each, ()), index)
    nodes = (
        Node(
            each.host,
            judged[each.configuration].configuration.verdict,
            indices[each.configuration],
            each.source,
            each.environment,
            each.collected_at,
            each in stale,
            drifted.get(each, ()),
        )
        for each in sightings
    )
    return tuple(sorted(nodes, key=lambda node: -VERDICTS.index(node.verdict)))


def _missing(expected: set[str], reported: set[str]) -> list[str]:
    """A name matches whatever its case, and with or without its domain, where one of the two names has none."""
    whole = {name.lower() for name in reported} if expected else set()
    known = whole | {name.partition(".")[0] for name in whole}
    return [name for name in expected if name.lower() not in known and name.lower().partition(".")[0] not in whole]
