"""What many tests need: the command, small environments, and the cases kept outside the repository."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from envaudit import cli
from envaudit.model.documents import read_environment

REPOSITORY = Path(__file__).resolve().parent.parent
FIXTURES = REPOSITORY / "fixtures"
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared cases are not beside this checkout")
ROUNDS = int(os.environ.get("ENVAUDIT_TEST_ROUNDS", "1"))
"""Multiplies the inputs of each test that is marked `rounds` or uses Hypothesis."""


def first_is_quick(values):
    """Parameters of a test that starts a process each time: all but the first are left to the full tests."""
    first, *rest = values
    return [first, *(pytest.param(each, marks=pytest.mark.slow) for each in rest)]


def clean_variables(**more):
    """This process's variables, less those that would bring the machine's CUDA or Python into a test."""
    leaky = ("CUDA", "NVIDIA", "LD_", "VIRTUAL_ENV", "CONDA", "PYTHONPATH", "PYTHONHOME", "TRITON", "GITHUB_")
    leaky += ("ENVAUDIT_DEBUG", "FORCE_COLOR", "NO_COLOR")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(leaky)}
    return {**kept, **{name: str(value) for name, value in more.items()}}


def run(*arguments, input=None, cwd=None, env=None):
    """The `envaudit` command, called in this process, with `env` added to clean variables."""
    words = list(map(str, arguments))
    stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO((input or "").encode())), "utf-8")
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2))
    with (
        pytest.MonkeyPatch.context() as patch,
        mock.patch.dict(os.environ, clean_variables(**(env or {})), clear=True),
        mock.patch.multiple(sys, stdin=stdin, stdout=stdout, stderr=stderr),
        pytest.raises(SystemExit) as leaving,
    ):
        patch.chdir(cwd or os.curdir)
        cli.main(words)
    stdout.seek(0)
    stderr.seek(0)
    return subprocess.CompletedProcess(words, leaving.value.code, stdout.read(), stderr.read())


def spawn(*arguments, input=None, cwd=None, env=None):
    """As `run`, in a process of its own: for what Python settles as it starts, such as hash seeds and imports."""
    command = [sys.executable, "-m", "envaudit", *map(str, arguments)]
    variables = clean_variables(**(env or {}))
    return subprocess.run(command, input=input or "", capture_output=True, encoding="utf-8", cwd=cwd, env=variables)


def run_json(*arguments, **options):
    done = run(*arguments, "--format", "json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def environment(**facts):
    """An `Environment` from the keys of a snapshot."""
    return read_environment({"schema_version": 1, "environment": facts})


def server(torch="2.6.0+cu124", gpu="NVIDIA A100-SXM4-80GB", driver="580.95.05", **facts):
    """A Linux server with one GPU and a torch from pip. A dict stands for the whole part."""
    parts = {
        "host": {"os": "linux", "machine": "x86_64"},
        "driver": {"version": driver} if isinstance(driver, str) else driver,
        "gpus": [{"name": gpu}] if isinstance(gpu, str) else gpu,
        "torch": {"version": torch, "installer": "pip"} if isinstance(torch, str) else torch,
    }
    return environment(**{**parts, **facts})


def found(report, rule):
    """The report's one finding of this rule, or None."""
    matching = [finding for finding in report.findings if finding.rule == rule]
    assert len(matching) <= 1, matching
    return matching[0] if matching else None


def alarms(report):
    """Each warning and error, as `severity rule`."""
    return [f"{finding.severity} {finding.rule}" for finding in report.findings if finding.severity != "note"]
