"""glibc 2.41 and later refuse to `dlopen` a library that asks for an executable stack."""

import os
from pathlib import Path

import pytest

from envaudit.elf.loader import Process
from tests.binaries.compiling import calling, compiled, defining, library, needs_gcc, output
from tests.binaries.miniature import ADD, NEW_ERROR
from tests.binaries.test_loader import OPENER, modelled, really
from tests.support import alarms, found

pytestmark = needs_gcc
EXECUTABLE = ["-z", "execstack"]
REFUSAL = "cannot enable executable stack as shared object requires: Invalid argument"


@pytest.fixture(params=["this", "other"])
def glibc(request):
    """Linker flags for this system's glibc, and for the one unpacked in the folder ENVAUDIT_OTHER_GLIBC."""
    if request.param == "this":
        return []
    folder = os.environ.get("ENVAUDIT_OTHER_GLIBC") or pytest.skip("needs ENVAUDIT_OTHER_GLIBC")
    return [f"-Wl,--dynamic-linker={next(Path(folder).glob('ld-linux*'))},-rpath,{folder}"]


@pytest.mark.parametrize("opened", ["liba.so", "libb.so"])
@pytest.mark.parametrize("granted_by", [None, "program", "preload", "tunable"])
def test_the_model_agrees_with_glibc(tmp_path, glibc, opened, granted_by):
    asks = library(tmp_path / "libb.so", flags=EXECUTABLE)
    library(tmp_path / "liba.so", needs=[asks], runpath="$ORIGIN")
    flags = ["-Wl,-z,execstack"] * (granted_by == "program")
    output("gcc", "-o", tmp_path / "opener", compiled(OPENER), "-ldl", *glibc, *flags)
    variables = {
        "preload": {"LD_PRELOAD": str(library(tmp_path / "first.so", flags=EXECUTABLE))},
        "tunable": {"GLIBC_TUNABLES": "glibc.malloc.check=0:glibc.rtld.execstack=2"},
    }.get(granted_by, {})
    layout = tmp_path / "opener", variables, [("n", str(tmp_path / opened))], tmp_path
    assert modelled(*layout) == really(*layout)


@pytest.mark.parametrize("refuses", [False, True])
def test_a_torch_that_asks_for_one(mini, monkeypatch, refuses):
    monkeypatch.setattr(Process, "_refuses_executable_stacks", lambda *_: refuses)
    source = defining(ADD) + calling(NEW_ERROR)
    path = library(mini.lib / "libtorch_cpu.so", source, [mini.lib / "libc10.so"], flags=EXECUTABLE, rpath="$ORIGIN")
    mini.record("torch", "2.5.1", "torch")
    report = mini.check()
    if not refuses:
        assert alarms(report) == []
        return
    finding = found(report, "host/executable-stack")
    assert (finding.severity, len(alarms(report))) == ("error", 1)
    assert finding.predicts[0].text == f"ImportError: libtorch_cpu.so: {REFUSAL}"
    assert f"patchelf --clear-execstack {path}" in finding.remedy
