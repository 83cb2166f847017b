"""A fleet as a page that needs no network.

The totals, the chart and the grid are plain HTML. The table of nodes is drawn a page at a time by `fleet.js`.
"""

import json

from envaudit.fleet.formats import html_overview, labels
from envaudit.model.fleet import Configuration, Fleet
from envaudit.model.report import VERDICTS
from envaudit.report import html_page
from envaudit.report.html_page import Content, Markup, markup, tag
from envaudit.report.plain import printable

_ASSETS = ("page.css", "fleet.css", "page.js", "fleet.js")
_COLUMNS = {
    "host": "Host",
    "verdict": "Verdict",
    "gpus": "GPUs",
    "driver": "Driver",
    "torch": "torch",
    "environment": "Environment",
    "cause": "Cause",
    "collected": "Collected",
}


def render(fleet: Fleet) -> str:
    body = (
        tag("a.skip", "Skip to the nodes", href="#nodes"),
        html_page.banner(fleet.verdict, labels.headline(fleet), (labels.extent(fleet), f"judged {fleet.judged_at}")),
        tag("main", html_overview.sections(fleet), _node_table()),
        html_page.footer(labels.notices(fleet), fleet.envaudit, fleet.matrices_date),
        _node_dialog(),
        _data(fleet),
    )
    return html_page.page(f"{labels.headline(fleet)} · envaudit", body, _ASSETS)


def _button(label: str, id: str, **attributes: object) -> Markup:
    return tag("button", label, type="button", id=id, **attributes)


def _node_table() -> Content:
    verdicts = (tag("option", "Any verdict", value=""), (tag("option", each) for each in reversed(VERDICTS)))
    headers = (
        tag(
            "th",
            tag("button.plain", title, type="button"),
            scope="col",
            data_sort=key,
            aria_sort="ascending" if key == "verdict" else None,
        )
        for key, title in _COLUMNS.items()
    )
    hint = "Search by host, GPU, driver, torch or cause (press /)"
    return tag(
        "section.card",
        tag("h2", "Nodes", tag("small", "Open one for its findings and its fix")),
        tag("noscript", "The list of nodes needs JavaScript."),
        tag(
            "div.tools",
            tag("input", type="search", id="search", placeholder=hint, aria_label="Search nodes", autocomplete="off"),
            tag("select", verdicts, id="verdict", aria_label="Verdict", autocomplete="off"),
            _button("", "chosen", hidden="", title="Remove this filter"),
        ),
        tag(
            "div.tools",
            tag("span", id="count", role="status"),
            _button("Copy hosts", "copy-hosts", aria_live="polite"),
            _button("Previous", "previous"),
            _button("Next", "next"),
        ),
        tag("div.scroll", tag("table", tag("thead", tag("tr", headers)), tag("tbody"), id="list")),
        id="nodes",
        tabindex=-1,
    )


def _node_dialog() -> Content:
    close = tag("form", tag("button", "Close"), method="dialog")
    content = tag("div", close, tag("h2", id="node-name"), tag("div", id="node-body"))
    return tag("dialog", content, id="node", aria_labelledby="node-name")


def _data(fleet: Fleet) -> Content:
    """What the script needs. A finding or a fix that configurations share is stored once."""
    templates: dict[Markup, int] = {}
    findings: dict[tuple[str, str], int] = {}

    def configuration(each: Configuration) -> dict[str, object]:
        texts = {**labels.setup(each)._asdict(), "python": each.python, "cause": labels.main_cause(each)}
        searched = ((finding.rule, finding.summary) for finding in each.findings if not finding.minor)
        return {
            **{name: printable(text or "") for name, text in texts.items()},
            "before": each.verdict_before,
            "findings": [findings.setdefault(pair, len(findings)) for pair in searched],
            "parts": [templates.setdefault(markup(part), len(templates)) for part in _details(each) if part],
        }

    data = {
        "configurations": [configuration(each) for each in fleet.configurations],
        "findings": list(findings),
        "drift": [printable("; ".join(labels.deviations(each))) for each in fleet.drift],
        "nodes": [
            (
                printable(node.host),
                printable(node.environment or ""),
                node.configuration,
                printable(node.collected_at or ""),
                printable(node.source),
                int(node.stale),
                node.drift,
            )
            for node in fleet.nodes
        ],
    }
    stored = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return (
        tag("div", (tag("template", part) for part in templates), id="parts", hidden=""),
        tag("script", Markup(stored), type="application/json", id="data"),
    )


def _details(each: Configuration) -> list[Content]:
    fix = html_page.fix_block(each.fix)
    return [
        fix and (tag("h3", "Fix"), fix),
        tag("h3", "Findings" if each.findings else "No findings"),
        *html_page.finding_blocks(each.findings),
        html_page.undecided_block(each.undecided, each.verdict == "unknown"),
        html_page.ignored_block(each.ignored),
    ]
