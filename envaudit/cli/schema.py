"""`envaudit schema`."""

import importlib
from typing import Annotated

import typer

from envaudit.cli import options
from envaudit.cli.output import write
from envaudit.model.errors import InputError
from envaudit.report.json import dumps

DOCUMENTS = {
    "report": ("report", "Report"),
    "snapshot": ("snapshot", "Snapshot"),
    "fix": ("plan", "Plan"),
    "matrix": ("lookup", "Lookup"),
    "explain": ("explanation", "Explanation"),
    "fleet": ("fleet", "Fleet"),
    "diff": ("difference", "Comparison"),
}
"""Each kind of JSON that envaudit writes, and the module and class of the model that it holds."""


def command(
    document: Annotated[str, typer.Argument(metavar="[DOCUMENT]", help=f"One of {', '.join(DOCUMENTS)}.")] = "report",
    format: Annotated[str, options.format_option(("json",))] = "json",
    output: options.Output = None,
) -> None:
    """Print the JSON Schema of the report, or of another command's JSON."""
    from envaudit.model.schema import json_schema  # --help need not wait for mashumaro.

    if document not in DOCUMENTS:
        raise InputError(f"no schema {document!r}: choose from {', '.join(DOCUMENTS)}")
    module, name = DOCUMENTS[document]
    kind = getattr(importlib.import_module(f"envaudit.model.{module}"), name)
    write(dumps(json_schema(kind)), output)
