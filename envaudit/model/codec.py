"""The model's dataclasses as JSON values."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

Json = dict[str, Any]


def encode(value: object) -> Any:
    """A JSON value, of dicts and lists only. Fields that are `None` are left out."""
    return json.loads(json.dumps(value, default=_as_object))


def _as_object(record: Any) -> Json:
    if isinstance(record, Mapping):
        return dict(record)
    return {field.name: value for field in fields(record) if (value := getattr(record, field.name)) is not None}
