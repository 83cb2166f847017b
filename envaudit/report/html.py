"""One report as a page that needs no network."""

from envaudit.model.findings import RANK
from envaudit.model.report import Report, Verdict
from envaudit.model.snapshot import Environment
from envaudit.report import html_page
from envaudit.report.html_page import Content, section, table, tag
from envaudit.report.outline import gpus_phrase, outline, place, plural, torch_phrase
from envaudit.report.parts import needs

_HEADLINES: dict[Verdict, str] = {
    "fail": "This environment will fail",
    "unknown": "Too little is known to pass this environment",
    "warn": "Some jobs will fail in this environment",
    "pass": "No known fault in this environment",
}


def render(report: Report) -> str:
    env = report.environment
    headline = _HEADLINES[report.verdict] + (f" ({env.what_if})" if env.what_if else "")
    fix = html_page.fix_block(report.fix)
    body = (
        html_page.banner(report.verdict, headline, (env.host.name, place(env), env.collected_at)),
        tag("main", _totals(report), _targets(report), fix and section("Fix", fix), _findings(report), _facts(env)),
        html_page.footer(report.notices, report.envaudit, report.matrices_date),
    )
    title = f"{report.verdict}: {env.host.name or place(env) or 'environment'} · envaudit"
    return html_page.page(title, body, ("page.css", "page.js"))


def _totals(report: Report) -> Content:
    counts = [(level, sum(each.severity == level for each in report.findings)) for level in reversed(RANK)]
    tiles: list[tuple[str, int, str]] = [(level, count, plural(level, count)) for level, count in counts]
    tiles.append(("unknown", len(report.undecided), "undecided"))
    return tag(
        "div.tiles",
        (tag(f"div.tile.{level if count else 'empty'}", tag("b", str(count)), label) for level, count, label in tiles),
    )


def _targets(report: Report) -> Content:
    rows = [(each.name, html_page.badge(each.verdict), ", ".join(each.gpus), each.driver) for each in report.targets]
    return section("Targets", table(("Target", "Verdict", "GPUs", "Driver"), rows)) if rows else None


def _findings(report: Report) -> Content:
    return section(
        "Findings",
        None if report.findings else tag("p.muted", "None."),
        html_page.finding_blocks(report.findings),
        html_page.undecided_block(report.undecided, report.verdict == "unknown"),
        html_page.ignored_block(report.ignored),
        [tag("p", line) for line in needs(report)],
    )


def _facts(env: Environment) -> Content:
    facts = outline(env)
    system = (env.host.distribution or env.host.os, env.host.machine, env.host.container)
    rows = {
        "GPUs": gpus_phrase(facts.gpu_model, facts.gpu_count),
        "Driver": (facts.driver or "unknown") + (f", for CUDA up to {env.driver.cuda}" if env.driver.cuda else ""),
        "torch": torch_phrase(facts.torch, facts.cuda),
        "Built for": " ".join(env.torch.architectures or ()),
        "cuDNN": env.cudnn.version,
        "nvcc": env.toolkit.version,
        "Python": " ".join(filter(None, (env.python.version, env.python.executable))),
        "System": ", ".join(filter(None, system)),
        "Target": env.target,
    }
    known = section("Environment", html_page.terms((label, [value]) for label, value in rows.items() if value))
    if not env.packages:
        return known
    packages = section(
        "Packages, after the what-if" if env.what_if else "Packages",
        tag("input", type="search", id="search", placeholder="Search packages", aria_label="Search packages"),
        tag("div.tall", table(("Name", "Version"), sorted(env.packages.items()), id="packages"), tabindex=0),
    )
    return tag("div.columns", known, packages)
