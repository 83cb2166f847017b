"""A fleet as JSON, with nothing left out."""

import json

from envaudit.model.documents import document
from envaudit.model.fleet import Fleet


def render(fleet: Fleet) -> str:
    """Each item of a list has one line: that suits grep and diff, and Python indents JSON ten times slower."""
    members = (f"  {json.dumps(key)}: {_value(value)}" for key, value in document(fleet).items())
    return "{\n" + ",\n".join(members) + "\n}\n"


def _value(value: object) -> str:
    if value and isinstance(value, list):
        return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
    return json.dumps(value)
