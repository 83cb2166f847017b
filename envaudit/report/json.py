"""JSON, for scripts and dashboards."""

import json

from envaudit.model.codec import Json
from envaudit.model.documents import document
from envaudit.model.report import Report


def dumps(stored: Json) -> str:
    """ASCII only, so that it survives any locale and any file name."""
    return json.dumps(stored, indent=2) + "\n"


def render(report: Report) -> str:
    return dumps(document(report))
