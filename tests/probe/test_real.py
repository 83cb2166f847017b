"""`--probe` with real torch installs, on the CPU."""

import shutil
import subprocess

import pytest

from tests import installs
from tests.support import REPOSITORY, run_json

pytestmark = pytest.mark.real

# The steps that are otherwise taken only on a GPU, then a product that is slightly wrong in float32.
ON_THE_CPU = """
import script, torch
script.load("torch")
print(*(script.attempt(name, "torch", "cpu")["outcome"] for name in ("fft", "nvrtc")))
for factor in (1.002, 1.1, float("nan")):
    torch.matmul = lambda a, b: (a @ b) * (factor if a.dtype == torch.float32 else 1)
    print(script.attempt("matmul", "torch", "cpu").get("text", "passed").partition(":")[0])
"""


def probe(home, *arguments):
    report = run_json("check", "--python", home, "--probe", *arguments)
    return report, [(each["rule"], each.get("probe")) for each in report["findings"] if each["severity"] != "note"]


def test_a_sound_install_passes_and_is_left_as_it_was():
    home = installs.install("2.7")
    before = {path: path.lstat().st_mtime_ns for path in home.rglob("*")}
    report, alarms = probe(home, "--uses", "distributed", "--uses", "bf16")
    passed = {step["name"] for step in report["environment"]["probe"] if step["outcome"] == "passed"}
    assert passed >= {"import", "numpy", "cudnn", "matmul", "convolution", "batch-norm", "rnn", "nms", "all-reduce"}
    assert not alarms
    assert {path: path.lstat().st_mtime_ns for path in home.rglob("*")} == before


def test_a_missing_library_is_confirmed(tmp_path):
    home = installs.copy("2.2", tmp_path / "venv")
    next(home.rglob("libnccl.so.2")).unlink()
    _, alarms = probe(home)
    assert [mark for rule, mark in alarms] == ["confirmed"] and "probe" not in alarms[0][0]


def test_a_fault_that_no_file_shows_becomes_a_finding(tmp_path):
    home = installs.copy("2.2", tmp_path / "venv")
    (entry,) = home.glob("lib/*/site-packages/torchvision/__init__.py")
    entry.unlink()
    entry.write_text("import ctypes; ctypes.string_at(0)")
    report, alarms = probe(home)
    assert (report["verdict"], alarms) == ("fail", [("companion/probe-failed", "confirmed")])


def test_the_gpu_steps_code_runs_and_tells_right_from_wrong(tmp_path):
    shutil.copy(REPOSITORY / "envaudit/machine/probe/script.py", tmp_path)
    python = installs.install("2.14") / "bin/python"
    output = subprocess.check_output([python, "-B", "-c", ON_THE_CPU], cwd=tmp_path, text=True)
    assert output.split() == ["passed", "passed", "passed", "WrongResult", "WrongResult"]
