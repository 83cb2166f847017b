"""What every later release must keep. The files in fixtures/format-1 are only ever added to."""

import inspect
import json
from functools import cache

import jsonschema
import pytest
import typer

from envaudit import api
from envaudit.cli.app import build_app
from envaudit.cli.schema import DOCUMENTS
from envaudit.config import load_config
from envaudit.model.decoding import decode
from envaudit.report import FORMATS
from envaudit.rules.engine import all_rules
from tests.support import FIXTURES, run, run_json, server

STORED = FIXTURES / "format-1"
SNAPSHOTS = [STORED / f"snapshot-{name}.json" for name in ("server", "wrecked", "image", "paste", "minimal")]
REPORTS = [STORED / f"report-{name}.json" for name in ("targets", "probed")]


def by_name(files):
    return pytest.mark.parametrize("file", files, ids=[file.name for file in files])


@cache
def schema(kind):
    return json.loads(run("schema", kind).stdout)


def lost(stored, now, path=""):
    """The paths of whatever `stored` says and `now` does not."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return [place for key, value in stored.items() for place in lost(value, now.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [place for pair in zip(stored, now, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if stored == now else [path]


def interface():
    commands = typer.main.get_command(build_app()).commands
    functions = {name: value for name in api.__all__ if inspect.isfunction(value := getattr(api, name))}
    schemas = {kind: schema(kind) for kind in DOCUMENTS}
    records = {name: each for whole in schemas.values() for name, each in whole["$defs"].items()} | schemas
    return {
        "options": [
            f"{name} {option}"
            for name, command in commands.items()
            for parameter in command.params
            for option in (*parameter.opts, *parameter.secondary_opts)
            if option.startswith("-")
        ],
        "formats": list(FORMATS),
        "names": list(api.__all__),
        "parameters": [
            f"{name}({each.name}{'' if each.default is each.empty else '='})"
            + ("" if each.kind is each.KEYWORD_ONLY else f" at {place}")
            for name, function in functions.items()
            for place, each in enumerate(inspect.signature(function).parameters.values())
        ],
        "fields": [f"{name}.{field}" for name, record in records.items() for field in record["properties"]],
        "rules": [*all_rules(), *(entry.rule for entry in api.load_knowledge().entries)],
        "entries": [f"{entry.id} as {entry.rule}" for entry in api.load_knowledge().entries],
    }


def test_nothing_has_left_the_interface_and_no_call_needs_more():
    promised, now = json.loads((STORED / "interface.json").read_text()), interface()
    assert {kind: sorted(set(names) - set(now[kind])) for kind, names in promised.items()} == {kind: [] for kind in now}
    functions = {name.partition("(")[0] for name in promised["parameters"]}
    added = set(now["parameters"]) - set(promised["parameters"])
    assert [name for name in added if "=)" not in name and name.partition("(")[0] in functions] == []


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_schema_is_valid_and_described_and_allows_later_keys(kind):
    jsonschema.Draft202012Validator.check_schema(schema(kind))
    for record in (schema(kind), *schema(kind)["$defs"].values()):
        assert record["description"] and "additionalProperties" not in record


def test_a_schema_describes_fields_and_requires_only_what_is_always_written():
    cover = schema("fleet")["$defs"]["Cover"]
    assert cover["properties"]["torch"]["description"].startswith("Its version")
    assert cover["required"] == ["nodes"]


@by_name(SNAPSHOTS + REPORTS)
def test_a_stored_environment_opens_whole(file):
    stored = json.loads(file.read_text())
    assert lost(stored["environment"], api.to_json(api.collect(files=[file]))["environment"]) == []
    jsonschema.Draft202012Validator(schema("report" if file in REPORTS else "snapshot")).validate(stored)


@by_name(REPORTS)
def test_a_stored_report_opens_whole(file):
    stored = json.loads(file.read_text())
    assert lost(stored, api.to_json(decode(api.Report, stored, "report"))) == []


def test_a_stored_snapshot_is_still_judged_on_its_files():
    report = api.check(api.collect(files=[STORED / "snapshot-wrecked.json"]))
    assert (report.verdict, report.findings[0].rule) == ("fail", "libraries/overwritten")


def test_stored_settings_open_whole():
    config = load_config(STORED / "envaudit.toml", STORED)
    assert config.policy == api.Policy("warning", True, {"gpu/no-bf16": "The T4 pool runs in float16."}, 2)
    assert (config.uses, config.lang) == (("compile", "bf16"), "zh")
    assert (config.code, config.entries) == ((STORED / "train.py",), (STORED / "entries",))
    assert config.matrices == (STORED / "matrices",)
    assert config.targets == (
        api.TargetSpec("inference", ("T4", "8.6"), "580"),
        api.TargetSpec("training", snapshot=STORED / "snapshot-server.json"),
    )
    report = run_json("check", "--example", "healthy", "--config", STORED / "envaudit.toml")
    assert [each["rule"] for each in report["ignored"]] == ["gpu/no-bf16"]


def test_stored_entries_of_each_shape_still_match():
    report = api.check(
        server("2.2.0+cu121", python={"version": "3.11.9"}), knowledge=api.load_knowledge([STORED / "entries"])
    )
    matched = {entry for finding in report.findings for entry in finding.entries}
    assert {json.loads(file.read_text())["id"] for file in (STORED / "entries").iterdir()} <= matched
    assert report.notices == ()


def test_stored_matrix_rows_still_count():
    knowledge = api.load_knowledge(matrices=[STORED / "matrices"])
    offer = api.matrix(gpus=["Acme Z1"], torch="2.14.1+cu128", knowledge=knowledge).builds[0]
    assert offer.index == "https://wheels.example.com/cu128"


@pytest.mark.parametrize("kind", ["fleet", "diff"])
def test_json_about_several_environments_fits_its_schema(kind):
    stored = run_json(kind, *(SNAPSHOTS[:2] if kind == "diff" else SNAPSHOTS + REPORTS))
    jsonschema.Draft202012Validator(schema(kind)).validate(stored)
    assert len(stored) > 3
