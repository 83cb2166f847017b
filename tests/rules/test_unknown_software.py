"""A silent rule about the software is clear only where what it turns on is known."""

import pytest

from envaudit import api
from tests.support import server

KNOWLEDGE = api.load_knowledge()
PTXAS = "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'"
NMS = "RuntimeError: operator torchvision::nms does not exist"
WINDOWS = "OSError: [WinError 127] The specified procedure could not be found"
OTHER_CUDA = "RuntimeError: Detected that PyTorch and torchvision were compiled with different CUDA versions."
NO_GPU = "RuntimeError: Torch is not able to use GPU"
NO_WHEEL = "ERROR: No matching distribution found for torch"
NO_TRITON = "ModuleNotFoundError: No module named 'triton'"
LAYOUT = "ValueError: numpy.dtype size changed, may indicate binary incompatibility."
NO_CUDNN = "Could not load library libcudnn_ops_infer.so.8. Error: libcudnn_ops_infer.so.8: cannot open shared object"
NO_CXX = "InvalidCxxCompiler: No working C++ compiler found"
TRITON = {"packages": {"triton": "3.2.0"}}
VISION = {"packages": {"torchvision": "0.21.0+cu124"}}
ALL = {"packages_complete": True}
COMPILERS = {**TRITON, "source": "live", "python": {"headers": True}, "toolkit": {"c_compiler": "/usr/bin/gcc"}}


@pytest.mark.parametrize(
    ("rule", "error", "known", "lacking"),
    [
        ("triton/ptxas-too-old", PTXAS, TRITON, {"packages": {"pytorch-triton": "3.2.0+git4b3bb1f8"}}),
        ("triton/ptxas-too-old", PTXAS, TRITON, {"packages": {"triton": "9.9.0"}}),
        ("triton/ptxas-too-old", PTXAS, TRITON, {**TRITON, "host": {"variables": {"TRITON_PTXAS_PATH": "/opt/ptxas"}}}),
        ("triton/missing", NO_TRITON, TRITON, {**ALL, "torch": "2.6.0+cpu"}),
        ("triton/no-compiler", NO_CXX, COMPILERS, {**COMPILERS, "absent": ["toolkit.cxx_compiler"]}),
        ("companion/other-torch", NMS, VISION, {"packages": {"torchvision": "0.21.0a0+7af6987"}}),
        ("companion/other-torch", WINDOWS, {**VISION, **ALL}, VISION),
        ("companion/other-cuda", OTHER_CUDA, VISION, {"packages": {"torchvision": "0.21.0a0+7af6987"}}),
        ("torch/cuda-unavailable", NO_GPU, {"driver": {"cuda_status": 0}}, {"driver": {"cuda_status": 3}}),
        ("torch/no-such-build", NO_WHEEL, {"source": "requirements"}, {"damage": {}}),
        (
            "torch/wrong-python",
            NO_WHEEL,
            {"source": "requirements", "python": {"version": "3.12.1"}},
            {"torch": {}, "absent": ["torch"], "damage": {}, "python": {"version": "3.15.0"}},
        ),
        (
            "numpy/other-major",
            LAYOUT,
            {"damage": {}, "packages": {"numpy": "1.26.4"}},
            {"damage": {}, "binaries": {}, "packages": {"numpy": "2.1.0"}},
        ),
        ("cudnn/framework-mismatch", NO_CUDNN, ALL, {**ALL, "binaries": {}, "packages": {"ctranslate2": "0.0.1"}}),
    ],
)
def test_a_cause_is_ruled_out_only_on_what_is_known(rule, error, known, lacking):
    def status(facts):
        answer = api.explain(error, report=api.check(server(**facts), knowledge=KNOWLEDGE), knowledge=KNOWLEDGE)
        return next(each.status for each in (*answer.causes, *answer.ruled_out) if each.rule == rule)

    assert (status(known), status(lacking)) == ("ruled-out", "undecided")
