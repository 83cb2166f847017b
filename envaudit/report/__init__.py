"""A report in each format. A format is a module here with `render(report) -> str`."""

import importlib

from envaudit.model.report import Report

FORMATS = ("text", "json", "markdown", "html", "github", "junit", "sarif", "prometheus")


def render(
    report: Report, format: str = "text", *, width: int = 80, colour: bool = False, verbose: bool = False
) -> str:
    """The report as `check --format` writes it."""
    layout = {"width": width, "colour": colour, "verbose": verbose} if format == "text" else {}
    text: str = importlib.import_module(f"{__name__}.{format}").render(report, **layout)
    return text
