"""Entries that are one threshold on the GPU: they name the GPU, and no plan tries to repair them."""

import pytest

from envaudit import api
from tests.support import alarms, found, server

POOL = [{"name": "Tesla T4"}, {"name": "NVIDIA H100"}, {"name": "NVIDIA A100"}]
BF16 = "RuntimeError: Current CUDA Device does not support bfloat16. Please switch dtype to float16."


@pytest.mark.parametrize(
    ("feature", "severity", "summary"),
    [
        ("bf16", "warning", "There is no native bfloat16 on the Tesla T4"),
        ("fp8", "error", "There is no FP8 arithmetic on the Tesla T4 and the A100"),
    ],
)
def test_the_summary_names_only_the_gpus_that_fit(feature, severity, summary):
    report = api.check(server(gpu=POOL), uses=[feature])
    assert alarms(report) == [f"{severity} gpu/no-{feature}"]
    assert found(report, f"gpu/no-{feature}").summary == summary
    assert not report.fix.steps


def test_nothing_is_said_to_a_job_without_the_feature():
    assert found(api.check(server(gpu=POOL)), "gpu/no-bf16") is None


@pytest.mark.parametrize(
    ("gpu", "status", "evidence"),
    [(POOL, "ruled-in", "There is no native bfloat16 on the Tesla T4"), (None, "undecided", "needs the GPUs (--gpu)")],
)
def test_explain_names_the_gpu_or_asks_for_it(gpu, status, evidence):
    cause = api.explain(BF16, report=api.check(server(gpu=gpu))).causes[0]
    assert (cause.rule, cause.status, cause.evidence[0]) == ("gpu/no-bf16", status, evidence)
