"""A comparison as text, Markdown or JSON."""

from collections.abc import Iterator, Sequence

from envaudit.model.difference import Comparison, Difference
from envaudit.model.documents import document
from envaudit.model.findings import Finding
from envaudit.report.json import dumps
from envaudit.report.markdown_text import escape, table
from envaudit.report.outline import counted
from envaudit.report.terminal import Page

FORMATS = ("text", "json", "markdown")
_FINDINGS = ("Severity", "Rule", "Finding")
_Table = tuple[str, Sequence[str], Sequence[Sequence[str]]]


def render(
    comparison: Comparison, format: str = "text", *, width: int = 80, colour: bool = False, verbose: bool = False
) -> str:
    """As `envaudit diff --format` writes it. Without `verbose`, facts that only one side knows are counted."""
    if format == "json":
        return dumps(document(comparison))
    if format == "markdown":
        return _markdown(comparison, verbose)
    return _text(Page(width, colour), comparison, verbose)


def _sides(comparison: Comparison) -> Iterator[tuple[str, str, str]]:
    for letter, side in zip("AB", (comparison.a, comparison.b), strict=True):
        yield f"{letter}  {side.verdict.upper():<9}", side.name + (f" · {side.host}" if side.host else ""), side.verdict


def _text(page: Page, comparison: Comparison, verbose: bool) -> str:
    for side in _sides(comparison):
        page.hang(*side, fold=True)
    for title, header, rows in _tables(comparison, verbose):
        if rows:
            page.heading(title)
        if header == _FINDINGS:
            for severity, rule, summary in rows:
                page.hang(f"  {severity:9}", f"{rule}  {summary}", severity, fold=True)
        elif rows:
            page.table(header, rows)
    for line in _closing(comparison, verbose):
        page.paragraph(line)
    return page.text()


def _markdown(comparison: Comparison, verbose: bool) -> str:
    blocks = [f"**{' '.join(lead.split())}** {escape(name)}" for lead, name, _ in _sides(comparison)]
    for title, header, rows in _tables(comparison, verbose):
        if rows:
            blocks += [f"### {title}", table(header, ([escape(cell) for cell in row] for row in rows))]
    return "\n\n".join([*blocks, *map(escape, _closing(comparison, verbose))]) + "\n"


def _tables(comparison: Comparison, verbose: bool) -> Iterator[_Table]:
    def findings(title: str, found: Sequence[Finding]) -> _Table:
        rows = [(each.severity, each.rule, each.summary) for each in found if verbose or not each.minor]
        return title, _FINDINGS, rows

    def values(each: Difference) -> tuple[str, ...]:
        return each.fact, *("unknown" if value is None else value or '""' for value in (each.a, each.b))

    matter = [(*values(each), ", ".join(each.rules)) for each in comparison.differences if each.rules]
    yield "Differences that change a finding", ("Fact", "A", "B", "Finding"), matter
    yield findings("Only in A", comparison.a.findings)
    yield findings("Only in B", comparison.b.findings)
    yield findings("In both", comparison.shared)
    rest = [each for each in comparison.differences if not each.rules and (verbose or not _one_sided(each))]
    yield "Other differences", ("Fact", "A", "B"), [values(each) for each in rest]


def _one_sided(difference: Difference) -> bool:
    return not difference.rules and None in (difference.a, difference.b)


def _closing(comparison: Comparison, verbose: bool) -> Iterator[str]:
    for letter, side in zip("AB", (comparison.a, comparison.b), strict=True):
        yield from (f"Not decided in {letter}: {each.rule} needs {each.needs}" for each in side.undecided)
    if all(each.minor for each in (*comparison.a.findings, *comparison.b.findings)):
        yield "No known fault sets them apart." if comparison.differences else "They are alike in all that is known."
    if not verbose and (hidden := sum(map(_one_sided, comparison.differences))):
        yield f"Not shown: {counted(hidden, 'fact')} known on one side only; --verbose lists them"
