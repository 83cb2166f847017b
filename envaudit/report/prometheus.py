"""Metrics for node_exporter's textfile collector.

Every series has an `environment` label, so one folder can hold a file for each environment of a host.
"""

from envaudit.model.findings import RANK
from envaudit.model.report import VERDICTS, Report
from envaudit.report.metrics import Metric, bounded, gauges, unix_time
from envaudit.report.outline import outline, place


def render(report: Report) -> str:
    env = report.environment
    facts = outline(env)
    findings = [finding for finding in report.findings if not finding.minor]
    rules = bounded(finding.rule for finding in findings)
    info = {name: getattr(facts, name) or "unknown" for name in ("gpu_model", "driver", "torch", "cuda", "python")}
    metrics: list[Metric] = [
        (
            "verdict",
            "1 for the audit's verdict, and 0 for the others.",
            [({"verdict": verdict}, int(verdict == report.verdict)) for verdict in VERDICTS],
        ),
        (
            "findings",
            "Findings of each severity.",
            [({"severity": level}, sum(each.severity == level for each in report.findings)) for level in RANK],
        ),
        (
            "rule_findings",
            "Findings of each rule that has any, less the notes on rarer code.",
            [({"rule": rules[each.rule], "severity": each.severity}, 1) for each in findings],
        ),
        ("undecided_rules", "Rules that lacked a fact.", [({}, len({each.rule for each in report.undecided}))]),
        ("gpus", "Physical GPUs, where known.", [] if facts.gpu_count is None else [({}, facts.gpu_count)]),
        ("info", "What was audited. Always 1.", [({**info, "version": report.envaudit or "unknown"}, 1)]),
        ("collected_timestamp_seconds", "When the environment was read.", [({}, unix_time(env.collected_at))]),
    ]
    own = {"environment": place(env) or "unknown"}
    if env.target:
        own["target"] = env.target
    return gauges("envaudit_", own, metrics)
