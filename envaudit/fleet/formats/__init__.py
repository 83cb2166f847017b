"""A fleet in each format. A format is a module here with `render(fleet) -> str`."""

import importlib

from envaudit.model.errors import InputError
from envaudit.model.fleet import Fleet

FORMATS = ("text", "json", "csv", "markdown", "html", "prometheus")
WITH_FIXES = ("json", "html")


def render(fleet: Fleet, format: str = "text", *, width: int = 80, colour: bool = False, verbose: bool = False) -> str:
    """The fleet as `envaudit fleet --format` writes it. Text and Markdown cut long lists short unless `verbose`."""
    if format not in FORMATS:
        raise InputError(f"no format {format!r} for a fleet: choose from {', '.join(FORMATS)}")
    module = importlib.import_module(f"{__name__}.{format}")
    options = {"text": (width, colour, verbose), "markdown": (verbose,)}.get(format, ())
    text: str = module.render(fleet, *options)
    return text
