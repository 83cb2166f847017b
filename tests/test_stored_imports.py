"""What the job's imports left in a snapshot, as the formats, `--redact`, `diff` and `fleet` treat it."""

import json
from dataclasses import replace

import jsonschema
import pytest

from envaudit import api
from envaudit.model.imports import ImportFailure, Imports, JobImport
from envaudit.model.location import Location
from envaudit.model.probe import JOB_IMPORT, ProbeStep
from envaudit.report import FORMATS
from tests.support import alarms, run, run_json, server

AT = JobImport("import top", "top", "top", Location("/home/alice/job/train.py", 3))
ERROR = "OSError: <img src=x> [a](b) in /home/alice/cache\n::error::forged"
FAILURE = ImportFailure(
    AT,
    ERROR,
    chain=(Location("/home/alice/src/top/__init__.py", 1),),
    importer="top",
    provider="base",
    through=("top", "middle"),
    probe="found",
)
FAILS = ["error package/probe-failed"]


def broken(host="node-1", failure=FAILURE, output=None):
    packages = {"top": "1.0", "middle": "1.0", "base": "2.0"}
    env = server(host={"name": host, "os": "linux"}, packages=packages)
    step = ProbeStep(JOB_IMPORT, "failed", "top", text=failure.error, output=output, statement=AT.statement)
    return replace(env, imports=Imports((AT,), (failure,), ("top", "base")), probe=(step,))


def saved(folder, env):
    path = folder / f"{env.host.name}.json"
    path.write_text(json.dumps(api.to_json(env)))
    return path


def test_a_saved_failure_fits_the_schema_and_lasts_until_its_packages_change(tmp_path):
    path = saved(tmp_path, broken())
    jsonschema.validate(run_json("check", "--from", path), run_json("schema"))
    assert alarms(api.check(api.collect(files=[path]))) == FAILS
    assert not alarms(api.check(api.collect(files=[path]), with_=["base==1.0"]))
    (tmp_path / "freeze.txt").write_text("top==1.0\nbase==1.0\n")
    assert not alarms(api.check(api.collect(files=[path, tmp_path / "freeze.txt"])))


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_redacted_and_keeps_the_error_as_text(tmp_path, format):
    env = api.collect(files=[saved(tmp_path, broken())])
    text = api.render(api.redact(api.check(env)), format, verbose=True)
    assert "package/probe-failed" in text and "alice" not in text
    assert "\n::error::forged" not in text
    if format in ("html", "junit"):
        assert "<img" not in text


def test_a_secret_in_a_saved_error_is_dropped(tmp_path):
    path = saved(tmp_path, broken(failure=replace(FAILURE, error="OSError: https://me:hunter2@index.example/x")))
    assert "hunter2" not in str(run("check", "--from", path, "--format", "json"))


def test_diff_blames_the_two_at_odds_and_not_what_lies_between():
    sound = replace(broken(), packages={"top": "1.0", "middle": "1.1", "base": "1.0"}, imports=None, probe=None)
    assert [each.fact for each in api.diff(sound, broken()).differences if each.rules] == ["packages.base"]


def test_nodes_that_fail_alike_are_one_configuration(tmp_path):
    for number in range(3):
        saved(tmp_path, broken(f"node-{number}", output=f"12:00:0{number} [INFO] starting"))
    (configuration,) = api.fleet([tmp_path]).configurations
    assert configuration.verdict == "fail"
    assert api.fleet([tmp_path], with_=["base==1.0"]).rollout.mended.count == 3


def test_two_findings_of_one_package_are_two_alerts():
    report = api.check(broken())
    first = report.findings[0]
    report = replace(report, findings=(first, replace(first, summary="beside another")))
    results = json.loads(api.render(report, "sarif"))["runs"][0]["results"]
    assert results[0]["partialFingerprints"] != results[1]["partialFingerprints"]
