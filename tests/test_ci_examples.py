"""The action, the hook and the examples, run as far as they can be without their services."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from junitparser import JUnitXml

from tests.support import REPOSITORY, clean_variables, run_json

EXAMPLES = REPOSITORY / "examples/ci"
ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
INDEX = "--index-url https://download.pytorch.org/whl/"
SOUND, TOO_NEW = f"{INDEX}cu124\ntorch==2.6.0\n", f"{INDEX}cu130\ntorch==2.9.1\n"


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def call(*command, cwd, **variables):
    return subprocess.run(command, cwd=cwd, env=clean_variables(**variables), capture_output=True, text=True)


def commit(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "core.hooksPath=/dev/null"]
    for step in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Start"]):
        subprocess.run([program("git"), *identity, *step], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The user's own copy of envaudit."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("envaudit", "matrices", "tools"):
        shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "action.yml", ".pre-commit-hooks.yaml"):
        shutil.copy(REPOSITORY / name, folder)
    commit(folder)
    return folder


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/requirements.txt").write_text(TOO_NEW)
    return tmp_path / "project"


def run_action(project, inputs, source=REPOSITORY, installed=True):
    """As the runner does: the step's variables from the inputs, then its script."""
    temporary, (step,) = project.parent / "runner", ACTION["runs"]["steps"]
    temporary.mkdir(exist_ok=True)
    if installed:
        python = temporary / "envaudit/bin/python"
        python.parent.mkdir(parents=True, exist_ok=True)
        python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        (temporary / "envaudit/installed").touch()
    given = {name: inputs.get(name, about.get("default", "")) for name, about in ACTION["inputs"].items()}
    variables = {name: given[re.fullmatch(r"\${{ inputs\.(\S+) }}", value)[1]] for name, value in step["env"].items()}
    files = {"GITHUB_OUTPUT": temporary / "output", "GITHUB_STEP_SUMMARY": temporary / "summary"}
    files["GITHUB_OUTPUT"].write_text("")
    variables |= {**files, "RUNNER_TEMP": temporary, "GITHUB_ACTION_PATH": source, "GITHUB_WORKSPACE": project}
    done = call(program("bash"), "-eo", "pipefail", "-c", step["run"], cwd=project, **variables)
    return done, dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())


def test_the_action_annotates_summarises_and_fails(project):
    inputs = {"from": "requirements.txt", "gpus": "RTX 4090\r\n T4\n\n", "driver": "535", "sarif": "a b", "junit": "c"}
    done, outputs = run_action(project, inputs)
    assert (done.returncode, outputs["verdict"]) == (1, "fail"), done.stderr
    assert "::error file=requirements.txt,line=2," in done.stdout
    assert len(json.loads(Path(outputs["report"]).read_text())["targets"]) == 2
    assert json.loads((project / "a b").read_text())["runs"][0]["results"][0]["ruleId"] == "driver/too-old"
    assert len(JUnitXml.fromfile(str(project / "c"))) == 2
    assert "## envaudit: FAIL" in (project.parent / "runner/summary").read_text()


@pytest.mark.slow
def test_the_action_passes_on_each_status(project):
    inputs = {"from": "requirements.txt", "gpus": "H100"}
    assert run_action(project, {**inputs, "driver": "580"})[0].returncode == 0
    assert run_action(project, {**inputs, "driver": "535", "fail-on": "never"})[0].returncode == 0
    assert run_action(project, {**inputs, "args": "--uses bf16\n--strict"})[0].returncode == 3
    done, outputs = run_action(project, {"from": "missing.txt"})
    assert (done.returncode, outputs) == (2, {})


def test_a_failed_install_is_not_taken_for_a_finding(project):
    assert run_action(project, {"install-with": "false"}, installed=False)[0].returncode == 2


@pytest.mark.parametrize("name", ["from", "gpus", "args"])
def test_no_shell_reads_an_input(project, name):
    assert "${{" not in ACTION["runs"]["steps"][0]["run"]
    done, _ = run_action(project, {"from": "requirements.txt", name: '"; touch a; $(touch b) `touch c` *'})
    assert done.returncode == 2 and os.listdir(project) == ["requirements.txt"]


def test_the_example_settings_judge_each_target(project):
    (project / "requirements.txt").write_text(SOUND)
    report = run_json("check", "--from", "requirements.txt", "--config", EXAMPLES / "envaudit.toml", cwd=project)
    assert {target["name"]: target["verdict"] for target in report["targets"]} == {
        "training": "pass",
        "inference": "pass",
    }


@pytest.mark.parametrize(
    ("schema", "file"),
    [
        ("github-actions", REPOSITORY / "action.yml"),
        ("github-workflows", EXAMPLES / "github-workflow.yml"),
        ("gitlab-ci", EXAMPLES / "gitlab-ci.yml"),
    ],
)
@pytest.mark.slow
def test_each_file_fits_its_service_s_schema(schema, file):
    done = call(sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", file, cwd=REPOSITORY)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.system
def test_the_workflow_passes_actionlint(project):
    workflow = project / ".github/workflows/preflight.yml"
    for folder in (".git", ".envaudit", ".github/workflows"):
        (project / folder).mkdir(parents=True)
    shutil.copy(REPOSITORY / "action.yml", project / ".envaudit")
    shutil.copy(EXAMPLES / "github-workflow.yml", workflow)
    done = call(program("actionlint"), cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    workflow.write_text(workflow.read_text().replace("gpus:", "cards:"))
    assert '"cards" is not defined' in call(program("actionlint"), cwd=project).stdout


@pytest.mark.system
def test_the_action_s_script_passes_shellcheck():
    done = call(program("shellcheck"), "tools/action.sh", cwd=REPOSITORY)
    assert done.returncode == 0, done.stdout


@pytest.mark.system
def test_the_action_installs_itself(project, clone):
    inputs = {"from": "requirements.txt", "gpus": "H100", "driver": "535", "install-with": sys.executable}
    done, outputs = run_action(project, inputs, clone, installed=False)
    assert (done.returncode, outputs.get("verdict")) == (1, "fail"), done.stdout + done.stderr


@pytest.mark.system
def test_the_gitlab_job_runs(project, clone):
    job = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["gpu-preflight"]
    variables = {"ENVAUDIT_SOURCE": f"git+{clone.as_uri()}@main", "TMPDIR": project.parent}
    done = call(program("bash"), "-ec", "\n".join(job["script"]), cwd=project, **variables)
    assert done.returncode == 1 and "driver/too-old" in done.stdout, done.stderr
    assert JUnitXml.fromfile(str(project / job["artifacts"]["reports"]["junit"])).failures
    assert all((project / name).is_file() for name in job["artifacts"]["paths"])


@pytest.mark.system
def test_the_hook_stops_a_bad_pin(project, clone):
    settings = yaml.safe_load((EXAMPLES / "pre-commit-config.yaml").read_text())
    settings["repos"][0] |= {"repo": str(clone), "rev": call("git", "rev-parse", "HEAD", cwd=clone).stdout.strip()}
    (project / ".pre-commit-config.yaml").write_text(yaml.safe_dump(settings))
    commit(project)

    def hook(file):
        home = project.parent / "pre-commit"
        return call(sys.executable, "-m", "pre_commit", "run", "--files", file, cwd=project, PRE_COMMIT_HOME=home)

    done = hook("requirements.txt")
    assert done.returncode == 1 and "driver/too-old" in done.stdout, done.stdout + done.stderr
    assert "Skipped" in hook(".pre-commit-config.yaml").stdout
    (project / "requirements.txt").write_text(SOUND)
    assert "Passed" in hook("requirements.txt").stdout
