"""The report for a person: the verdict first, then each finding, the fix, and what stayed open."""

from dataclasses import replace

from envaudit.knowledge.packages import TAGGED
from envaudit.model.findings import Finding
from envaudit.model.report import Report
from envaudit.model.snapshot import DECLARING_SOURCES
from envaudit.report.parts import MAX_PLACES, machine, needs, probed, reason, subject
from envaudit.report.terminal import Page

_PREDICTIONS_SHOWN = 2
_UNDECIDED_SHOWN = 10
_TRIGGER = "trigger: "
"""How the evidence starts that says what code a known error needs."""


def render(report: Report, *, width: int = 80, colour: bool = False, verbose: bool = False) -> str:
    page = Page(width, colour)
    page.series(f"{report.verdict.upper()}  ", subject(report).split(" · "), report.verdict)
    _inventory(page, report)
    _targets(page, report)
    alarms = [finding for finding in report.findings if finding.severity != "note"]
    notes = [finding for finding in report.findings if finding.severity == "note"]
    for finding in alarms + (notes if verbose else []):
        said_below = f"# {finding.remedy}" in report.fix.commands
        write_finding(page, replace(finding, remedy="") if said_below else finding, verbose)
    _fix(page, report)
    if not verbose:
        _notes(page, notes)
    _closing(page, report, verbose)
    return page.text()


def _inventory(page: Page, report: Report) -> None:
    env = report.environment
    why = env.python.chosen_by or "--python"
    chosen = "" if why == "--python" else f" (from {why})" if why.isupper() else f" ({why})"
    facts = [
        ("Python", env.python.version and env.python.version + chosen),
        ("CUDA", env.torch.cuda),
        ("cuDNN", env.cudnn.version),
        *((name, env.packages.get(name)) for name in (*TAGGED, "triton", "numpy")),
        ("nvcc", env.toolkit.version),
    ]
    page.series(" " * (len(report.verdict) + 2), [f"{name} {value}" for name, value in facts if value])


def _targets(page: Page, report: Report) -> None:
    if report.targets:
        page.heading("Targets" if len(report.targets) > 1 else "Target")
    for target in report.targets:
        others = [name for name in target.gpus if name != target.name and not target.name.startswith("capability")]
        hardware = machine(others, None if target.name == f"driver {target.driver}" else target.driver)
        page.hang(f"  {target.verdict.upper():<9}", " · ".join(filter(None, [target.name, hardware])), target.verdict)


def write_finding(page: Page, finding: Finding, verbose: bool) -> None:
    page.gap()
    page.hang(f"{finding.severity}  ", f"{finding.rule}  {finding.summary}", finding.severity, "bold")
    page.field("on", [", ".join(finding.targets)] if finding.targets else [])
    page.field("found", finding.evidence)
    page.field("at", map(str, finding.locations[: MAX_PLACES if verbose else 3]))
    page.field("you'd see", [text.text for text in finding.predicts[: None if verbose else _PREDICTIONS_SHOWN]])
    page.field("probe", [finding.probe] if finding.probe else [])
    page.field("help", [finding.remedy] if finding.remedy else [])
    page.field("won't help", finding.dead_ends)
    page.field("related", finding.related)
    if verbose:
        page.field("sources", finding.sources)


def _fix(page: Page, report: Report) -> None:
    if report.fix.commands:
        page.heading("Fix")
    for command in report.fix.commands:
        page.verbatim(command, "dim" if command.startswith("#") else "")


def _notes(page: Page, notes: list[Finding]) -> None:
    if not notes:
        return
    page.gap()
    shown = [note for note in notes if not note.minor]
    for note in shown:
        where = f" (on {', '.join(note.targets)})" if note.targets else ""
        page.hang("note  ", f"{note.rule}  {note.summary}{where}", "note")
        triggers = [line.removeprefix(_TRIGGER) for line in note.evidence if line.startswith(_TRIGGER)]
        page.field("only if", triggers)
    indent, more, hint = "      ", "more ", "--verbose shows each note in full."
    if not shown:
        indent = more = ""
    if rest := len(notes) - len(shown):
        hint = f"{rest} {more}{'note concerns' if rest == 1 else 'notes concern'} rarer code. {hint}"
    page.hang(indent, hint, style="dim")


def undecided(report: Report) -> list[str]:
    """A line for each missing fact, with the rules that wait for it."""
    lacking: dict[str, list[str]] = {}
    for each in report.undecided:
        where = f" (on {', '.join(each.targets)})" if each.targets else ""
        lacking.setdefault(each.needs + where, []).append(each.rule)
    return [f"{', '.join(rules)} {'needs' if len(rules) == 1 else 'need'} {what}" for what, rules in lacking.items()]


def next_steps(report: Report) -> list[str]:
    """What to do where there is no torch to judge, and no plan brings one."""
    env = report.environment
    if any(step.install for step in report.fix.steps):
        return []
    if "torch" in env.absent:
        return ["No torch is installed here. Name its environment with --python, or ask `envaudit matrix` for one."]
    if not env.torch.version and env.source in DECLARING_SOURCES:
        return ["Pin torch, or check a lock file. `envaudit matrix`, given the same machines, lists what runs."]
    return []


def _closing(page: Page, report: Report, verbose: bool) -> None:
    page.listing("Ignored", [f"{finding.rule}: {reason(finding)}" for finding in report.ignored])
    lines = undecided(report)
    page.listing("Not decided", lines if verbose else lines[:_UNDECIDED_SHOWN])
    if not verbose and len(lines) > _UNDECIDED_SHOWN:
        page.hang("  ", f"and {len(lines) - _UNDECIDED_SHOWN} more: --verbose lists them.", style="dim")
    for line in (*needs(report), *next_steps(report), *probed(report)):
        page.paragraph(line)
    page.paragraph(*report.notices, style="dim")
