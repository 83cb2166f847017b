"""A torch that was seen to import is not predicted to fail at import."""

import pytest

from envaudit import api
from tests.support import alarms, server

OLD_NCCL = {"nvidia-nccl-cu12": "2.18.1", "nvidia-cublas-cu12": "12.1.3.1"}


def torch(available):
    return {"version": "2.4.0+cu121", "installer": "pip", "cuda_available": available}


@pytest.mark.parametrize(
    ("facts", "rule"),
    [({"host": {"os": "windows"}}, "torch/windows-fbgemm-libomp"), ({"packages": OLD_NCCL}, "libraries/wheel-too-old")],
)
def test_an_import_that_worked_outranks_version_numbers(facts, rule):
    assert alarms(api.check(server(torch(None), **facts))) == [f"warning {rule}"]
    assert alarms(api.check(server(torch(True), **facts))) == []


def test_it_says_nothing_of_a_library_that_is_yet_to_be_installed():
    report = api.check(server(torch(True)), with_=["nvidia-nccl-cu12==2.18.1"])
    assert alarms(report) == ["warning libraries/wheel-too-old"]
