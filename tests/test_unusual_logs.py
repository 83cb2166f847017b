"""Logs as launchers, containers and web pages leave them: the fatal error is found, and nothing private is quoted."""

import json

import pytest

from envaudit import api
from envaudit.model.secrets import without_secrets
from tests.test_explain import NO_KERNEL, TRACEBACK, explained, rules

SECRET = "Hunter2Hunter2"
STEPS = "step 1 loss 0.5\nstep 2 loss 0.4\n"
FATAL = f"{TRACEBACK}KeyError: 'labels'\n"
OOM = f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory.\n"
SKIPPED = f"OSError: image file is truncated\n{STEPS}" * 3


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (SKIPPED + FATAL + STEPS, "KeyError"),
        (f"{OOM}INFO Halving the batch\n" * 3 + FATAL, "KeyError"),
        (f"{OOM}Batch size 64 failed, trying 32\n" * 3 + FATAL, "KeyError"),
        (OOM * 3 + "Cleaning up\n" + FATAL, "out of memory"),
        (SKIPPED + "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO PREEMPTION ***", "PREEMPTION"),
        (SKIPPED + "python: symbol lookup error: /opt/libown.so: undefined symbol: own", "symbol lookup"),
    ],
)
def test_the_fatal_error(log, words):
    assert words in explained(log).error.text


def test_wandbs_summary_is_not_progress():
    assert not explained(f"{FATAL}wandb: Run summary:\nwandb: epoch 3\nwandb: loss 0.3\n").error.survived


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (NO_KERNEL.replace(" ", "\N{NO-BREAK SPACE}"), "gpu/no-kernels"),
        ("ModuleNotFoundError: No module named \u2018torch\u2019", "torch/missing"),
    ],
)
def test_an_error_copied_from_a_page(text, rule):
    assert rules(explained(text))[0] == rule


def test_dockers_log_file():
    lines = f'{TRACEBACK}ImportError: \nThe "tokenizer" needs <sentencepiece>.\n'.splitlines(keepends=True)
    log = "\n".join(json.dumps({"log": line, "stream": "stderr"}).replace("<", r"\u003c") for line in lines)
    assert explained(log).error.text == 'ImportError: The "tokenizer" needs <sentencepiece>.'


@pytest.mark.parametrize(
    "line",
    [
        "Error running 'redis-cli -a {} ping'",
        "could not start ./train --wandb {}",
        "uv run train.py -k {}",
        "-password {}",
        "Incorrect API key provided: {}.",
        "Invalid API key: {}",
        "the password is {}",
        "password:    {} and password => '{}'",
        "wandb.login(key='{}')",
        "{{'DB_PW': '{}', 'auth': ('ana', '{}')}}",
        "proxies ana:{}@10.1.1.1 and ana:{}@proxy:3128",
        r"https:\/\/wheels.example.com\/{}\/a.whl",
        "rejected {}x9Q",
    ],
)
def test_a_secret_is_masked(line):
    assert SECRET not in without_secrets("RuntimeError: " + line.replace("{}", SECRET))


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: set tokenizer.pad_token = tokenizer.eos_token",
        "SyntaxError: unexpected token: ')'",
        "ImportError: cannot import name 'Wav2Vec2FeatureExtractor'",
        "RuntimeError: Missing key: model.layers.0.weight",
        "ImportError: run 'pip install flash-attn --no-build-isolation'",
        "ImportError: run `python -m pip install torch==2.8.0`",
    ],
)
def test_what_is_no_secret_stays(line):
    assert without_secrets(line) == line


@pytest.mark.parametrize(
    "log",
    [
        f"{TRACEBACK}RuntimeError: rendezvous failed\nwhile connecting to zork5:29500 or 10.9.8.7",
        f"[pod/zork-worker-0/main] {NO_KERNEL}",
        "RuntimeError: Unable to find address for: zork2",
        "srun: error: Unable to create step on zork1,zork2",
    ],
)
def test_redact_covers_the_whole_message(log):
    explanation = explained(log)
    assert "zork" in api.render(explanation, "json")
    shown = api.render(api.redact(explanation), "json")
    assert "zork" not in shown and "10.9.8.7" not in shown
