"""A fleet's totals for node_exporter's textfile collector. No label names a host, so the series stay few."""

from collections import Counter

from envaudit.fleet.groups import OUTCOMES
from envaudit.model.fleet import Fleet
from envaudit.model.report import VERDICTS
from envaudit.report.metrics import Metric, Sample, bounded, gauges, unix_time


def render(fleet: Fleet) -> str:
    outcomes: list[Sample] = [
        ({"outcome": name}, getattr(fleet.rollout, name).count) for name in OUTCOMES if fleet.rollout
    ]
    metrics: list[Metric] = [
        ("nodes", "Nodes with each verdict.", [({"verdict": each}, fleet.totals[each]) for each in VERDICTS]),
        ("rule_nodes", "Nodes with a finding of each rule.", _by_rule(fleet)),
        ("gpu_model_nodes", "Nodes with each GPU model and verdict.", _by_gpu_model(fleet)),
        ("configurations", "Distinct configurations.", [({}, len(fleet.configurations))]),
        ("drifted_nodes", "Nodes unlike their siblings.", [({}, sum(bool(node.drift) for node in fleet.nodes))]),
        ("stale_nodes", "Nodes whose newest report is stale.", [({}, fleet.stale.count)]),
        ("missing_hosts", "Expected hosts that sent no readable report.", [({}, fleet.missing.count)]),
        ("unreadable_reports", "Reports that could not be read.", [({}, len(fleet.unreadable))]),
        ("rollout_nodes", "With a what-if: nodes with each outcome.", outcomes),
        ("judged_timestamp_seconds", "When the fleet was judged.", [({}, unix_time(fleet.judged_at))]),
    ]
    what_if = {"what_if": fleet.rollout.change} if fleet.rollout else {}
    return gauges("envaudit_fleet_", what_if, [(name, text, samples) for name, text, samples in metrics if samples])


def _by_rule(fleet: Fleet) -> list[Sample]:
    rules = bounded(cause.rule for cause in fleet.causes)
    return [
        ({"rule": rule, "severity": severity}, each.nodes.count)
        for each in fleet.configurations
        for rule, severity in dict.fromkeys((rules[finding.rule], finding.severity) for finding in each.findings)
    ]


def _by_gpu_model(fleet: Fleet) -> list[Sample]:
    counts: Counter[tuple[str, str]] = Counter()
    for each in fleet.configurations:
        counts[each.gpu_model or "unknown", each.verdict] += each.nodes.count
    models = bounded(model for (model, _), _ in counts.most_common())
    return [({"gpu_model": models[model], "verdict": verdict}, count) for (model, verdict), count in counts.items()]
