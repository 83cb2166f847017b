"""JSON Schemas, which mashumaro derives from the model's dataclasses, so that they match what is written."""

import ast
import inspect
import itertools
from dataclasses import is_dataclass

from mashumaro.jsonschema import DRAFT_2020_12, build_json_schema
from mashumaro.jsonschema.models import Context, JSONSchema
from mashumaro.jsonschema.plugins import BasePlugin
from mashumaro.jsonschema.schema import Instance

from envaudit.model.codec import Json
from envaudit.model.snapshot import SCHEMA_VERSION


def json_schema(kind: type) -> Json:
    """The schema of the document that holds a `kind`."""
    definitions = build_json_schema(kind, all_refs=True, plugins=[_DescribedAndOpen()]).to_dict()["$defs"]
    top = definitions.pop(kind.__name__)
    top["properties"] = {"schema_version": {"const": SCHEMA_VERSION}, **top["properties"]}
    top["required"] = ["schema_version", *top.get("required", ())]
    return {"$schema": DRAFT_2020_12.uri, **top, "$defs": dict(sorted(definitions.items()))}


class _DescribedAndOpen(BasePlugin):
    """Docstrings become descriptions. Objects allow further keys, since a later version may add some to the format."""

    def get_schema(self, instance: Instance, ctx: Context, schema: JSONSchema | None = None) -> None:
        if isinstance(kind := instance.type, type) and is_dataclass(kind):
            record, described = ctx.definitions[kind.__name__], _field_docstrings(kind)
            record.additionalProperties = None
            record.description = " ".join((kind.__doc__ or "").split())
            for name, field in (record.properties or {}).items():
                field.description = described.get(name)


def _field_docstrings(kind: type) -> dict[str, str]:
    """The string that stands under a field in the source."""
    body = ast.parse(inspect.getsource(kind)).body[0].body  # type: ignore[attr-defined]
    return {
        ast.unparse(field.target): " ".join(str(below.value.value).split())
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    }
