"""`envaudit check`."""

import os
from typing import Annotated

import typer

from envaudit import api
from envaudit.cli import options, request
from envaudit.cli.output import show
from envaudit.model.report import Report
from envaudit.report import FORMATS


@options.grouped
def command(
    source: options.Source,
    assumed: options.Assumptions,
    work: options.Work,
    rules: options.Rules,
    site: options.Site,
    display: options.Display,
    probe: options.Probe = False,
    keep: options.Keep = None,
    format: Annotated[str, options.format_option(FORMATS)] = "text",
    also: options.Also = None,
) -> None:
    """Audit one environment: this machine, unless told otherwise.

    By default that is the active venv or conda environment, else the first python3 on PATH that has torch.

    Exit status: 0 nothing at or above --fail-on, 1 such a finding, 2 bad input, 3 something named was not judged.
    """
    outputs = options.outputs(format, display, also, FORMATS)
    report = request.check(source, assumed, work, rules, request.Settings.load(site), probe, keep)
    report = api.redact(report) if display.redact else report
    for file, name in outputs.items():
        show(report, name, file, display.verbose)
    if "github" in outputs.values():
        _add_job_summary(report)
    raise typer.Exit(report.exit_status)


def _add_job_summary(report: Report) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(api.render(report, "markdown"))
