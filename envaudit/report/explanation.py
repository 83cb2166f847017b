"""An explanation, for a person or as JSON."""

from collections.abc import Iterator
from dataclasses import replace

from envaudit.model.documents import document
from envaudit.model.explanation import Cause, Explanation, LogLine
from envaudit.model.report import Report
from envaudit.model.snapshot import Environment
from envaudit.report import markdown_text
from envaudit.report.json import dumps
from envaudit.report.outline import plural
from envaudit.report.parts import subject
from envaudit.report.terminal import Page
from envaudit.rules.case import spans

FORMATS = ("text", "json", "markdown")
_CAUSES_SHOWN = 4
_OTHER_LINES_SHOWN = 5
_STATUS_STYLES = {"ruled-in": "error", "possible": "warning", "undecided": "unknown", "ruled-out": "pass"}


def render(
    explanation: Explanation, format: str = "text", *, width: int = 80, colour: bool = False, verbose: bool = False
) -> str:
    """As `explain --format` writes it."""
    if format == "json":
        return dumps(document(explanation))
    if format == "markdown":
        return "\n\n".join(_markdown(explanation)) + "\n"
    page = Page(width, colour)
    _opening(page, explanation)
    _causes(page, explanation, verbose)
    _closing(page, explanation, verbose)
    return page.text()


def _where(line: LogLine) -> str:
    times = f", {line.count} times" if line.count > 1 else ""
    ranks = f", {plural('rank', len(line.ranks))} {spans(line.ranks)}" if line.ranks else ""
    survived = ", the job went on" if line.survived else ""
    return f"line {line.line}{times}{ranks}{survived}"


def _subject(environment: Environment) -> str:
    """Less the what-if, which has a line of its own."""
    return subject(Report(replace(environment, what_if=None), "unknown"))


def _ruled_out(explanation: Explanation) -> tuple[str, list[str]]:
    heading = "Ruled out, if the assumptions hold" if explanation.assumed else "Ruled out"
    return heading, [f"{cause.rule}: {'; '.join(cause.evidence)}" for cause in explanation.ruled_out]


def _details(cause: Cause, explanation: Explanation, verbose: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    in_full = verbose or explanation.error is None
    elsewhere = cause.line and explanation.error and cause.line != explanation.error.line
    yield "from", (f"line {cause.line}",) if elsewhere else ()
    yield "assumed" if explanation.assumed else "here", cause.evidence
    yield "why", (cause.why,) if cause.why else ()
    yield "only with", cause.affects if in_full or explanation.environment is None else ()
    yield "trigger", (cause.trigger,) if cause.trigger else ()
    yield "you'd see", cause.symptoms if in_full else ()
    yield "help", cause.remedies
    yield "won't help", cause.dead_ends
    yield "related", cause.related if in_full else ()
    yield "source", cause.sources[: None if in_full else 1]


def _opening(page: Page, explanation: Explanation) -> None:
    error = explanation.error
    if error:
        is_all_there_is = _where(error) == "line 1" and not explanation.also
        page.hang(f"{error.kind}  ", error.text, "warning" if error.kind == "warning" else "error")
        for line in error.rest:
            page.hang(" " * (len(error.kind) + 2), line)
        if not is_all_there_is:
            page.hang(" " * (len(error.kind) + 2), _where(error), style="dim")
    if explanation.assumed:
        page.hang("what if  ", ", ".join(explanation.assumed), "warning")
    if explanation.environment:
        lead = "assumed  " if explanation.assumed else "on     "
        page.series(lead, _subject(explanation.environment).split(" · "))
    if error or not explanation.causes:
        page.paragraph(explanation.summary, style="bold")


def _causes(page: Page, explanation: Explanation, verbose: bool) -> None:
    shown = explanation.causes[: None if verbose else _CAUSES_SHOWN]
    for number, cause in enumerate(shown, 1):
        page.gap()
        lead = f"{number}.  " if len(shown) > 1 else ""
        if explanation.environment:
            lead = f"{cause.status.replace('-', ' ')}  "
        page.hang(lead, f"{cause.rule}  {cause.title}", _STATUS_STYLES[cause.status], "bold")
        for label, texts in _details(cause, explanation, verbose):
            page.field(label, texts)
    rest = [f"{cause.rule}  {cause.title}" for cause in explanation.causes[len(shown) :]]
    page.listing("Less likely (--verbose shows them in full)", rest)
    page.listing(*_ruled_out(explanation))


def _closing(page: Page, explanation: Explanation, verbose: bool) -> None:
    page.listing("Next", explanation.next_steps)
    lines = [each for each in explanation.also if verbose or each.kind != "echo"]
    known_first = sorted(lines, key=lambda each: not each.rules)
    shown = sorted(known_first[: None if verbose else _OTHER_LINES_SHOWN], key=lambda each: each.line)
    if explanation.also:
        page.heading("Also in the log")
    for line in shown:
        page.hang(f"  {line.kind:<9}", ", ".join([_where(line), *line.rules[:2]]), style="dim")
        page.hang(" " * 11, line.text if verbose or len(line.text) <= 130 else line.text[:130] + "…")
    if rest := [each for each in explanation.also if each not in shown]:
        what = "echo" if all(each.kind == "echo" for each in rest) else "more"
        where = f"{plural('line', len(rest))} {spans(each.line for each in rest)}"
        page.hang(f"  {what:<9}", f"{where} (--verbose)", style="dim")
    page.paragraph(*explanation.notices, style="dim")


def _markdown(explanation: Explanation) -> Iterator[str]:
    escape = markdown_text.escape
    yield f"## {escape(explanation.summary)}"
    if explanation.error:
        yield f"At {_where(explanation.error)}:"
        yield markdown_text.code_block([explanation.error.text, *explanation.error.rest])
    if explanation.assumed:
        yield f"**What if** (assumed, not found): {escape(', '.join(explanation.assumed))}"
    if explanation.environment:
        yield escape(_subject(explanation.environment))
    for cause in explanation.causes:
        yield f"### {markdown_text.code(cause.rule)} {escape(cause.title)} ({cause.status.replace('-', ' ')})"
        yield "\n".join(
            f"- **{label.capitalize()}:** {markdown_text.link(text)}"
            for label, texts in _details(cause, explanation, verbose=False)
            for text in texts
        )
    for heading, items in (
        _ruled_out(explanation),
        ("Next", explanation.next_steps),
        ("Also in the log", [f"{line.kind}, {_where(line)}: {line.text}" for line in explanation.also]),
        ("Notices", explanation.notices),
    ):
        if items:
            yield f"### {heading}"
            yield "\n".join(f"- {escape(item)}" for item in items)
