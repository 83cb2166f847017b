"""The loader model against /proc/self/maps of a real torch that has made a training step."""

import os

import pytest

from envaudit.elf.search import System
from envaudit.files import LiveFileSystem
from envaudit.machine.binaries.torch_import import TorchImport
from envaudit.machine.install_records import Records
from envaudit.machine.software import collect_software
from tests import installs
from tests.binaries.compiling import output
from tests.support import clean_variables

pytestmark = pytest.mark.real

STEP = """import torch
torch.nn.Conv2d(1, 1, 3)(torch.ones(1, 1, 8, 8)).sum().backward()
print(open("/proc/self/maps").read())"""


def modelled(home, variables):
    fs = LiveFileSystem()
    environment = collect_software(fs, variables, str(home), None)
    module = next(home.glob("lib/*/site-packages/torch/_C.*.so"))
    torch = TorchImport(
        System(fs, environment.python.executable), environment, str(module), Records(fs, environment.python.search_path)
    )
    imported = torch.run(variables)
    assert imported.faults == []
    return {os.path.realpath(file.path) for file in imported.process.files.values()}


@pytest.mark.parametrize(("base", "other"), [("2.2", None), ("2.7", None), ("2.14", None), ("2.2", "2.7")])
def test_the_model_names_the_files_that_are_mapped(base, other):
    """With `other`, that install's CUDA runtime and cuBLAS are on LD_LIBRARY_PATH, as a system toolkit's would be."""
    home, variables = installs.install(base), clean_variables()
    if other:
        wheels = next(installs.install(other).glob("lib/*/site-packages/nvidia"))
        variables["LD_LIBRARY_PATH"] = f"{wheels}/cuda_runtime/lib:{wheels}/cublas/lib"
    lines = output(home / "bin/python", "-c", STEP, env=variables).splitlines()
    mapped = {line[line.index("/") :] for line in lines if "/" in line}
    files = modelled(home, variables)
    assert files - mapped == set()
    assert {path for path in mapped if "/nvidia/" in path or "/torch/lib/" in path} - files == set()
