"""Files that the system withholds, by real modes. Root gives up its right to ignore them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.collector.tree import SITE
from tests.support import clean_variables

AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"] if os.getuid() == 0 else []
pytestmark = pytest.mark.skipif(bool(AS_USER) and not shutil.which("setpriv"), reason="as root, it needs setpriv")

COUNTS = [
    "/venv/pyvenv.cfg",
    "/venv/lib",
    SITE,
    f"{SITE}/more.pth",
    f"{SITE}/torch",
    f"{SITE}/torch/__init__.py",
    f"{SITE}/torch/version.py",
    f"{SITE}/torch/lib",
    f"{SITE}/torch-2.6.0.dist-info",
    f"{SITE}/nvidia",
    f"{SITE}/nvidia/cudnn/lib",
    f"{SITE}/fused",
    f"{SITE}/sympy",
    f"{SITE}/typing_extensions.py",
    f"{SITE}/vllm-0.8.0.dist-info",
]
HARMLESS = [f"{SITE}/lxml", f"{SITE}/lxml-5.0.dist-info", f"{SITE}/torch/test", "/venv/share", "/root"]
SEARCHED = ["/libraries", "/modules"]
CHECK = """
import json, os, sys
from envaudit import api
from envaudit.files import FileSystem, LiveFileSystem
from envaudit.machine.software import collect_software

root, live, python, cases = json.load(sys.stdin)
fs, top = (LiveFileSystem, root) if live else (lambda: FileSystem(root), "")
variables = {"PYTHONPATH": f"{top}/modules", "LD_LIBRARY_PATH": f"{top}/libraries", "HOME": f"{top}/root"}
results = {}
for path in cases:
    os.chmod(root + path, 0)
    found = collect_software(fs(), variables, python and top + python)
    os.chmod(root + path, 0o755)
    report = api.check(found, gpus=["A100"], driver="580")
    results[path] = [report.exit_status, [place.removeprefix(top) for place in found.unread]]
print(json.dumps(results))
"""


@pytest.fixture
def installed(venv):
    venv.at("/venv/bin/python").unlink()
    venv.link("/venv/bin/python", "../../usr/local/bin/python3")
    venv.torch(files={"torch/lib/libtorch_cuda.so": "", "torch/test/a.py": ""})
    venv.install("nvidia-cudnn-cu12", "9.1.0.70", {"nvidia/cudnn/lib/libcudnn.so.9": ""})
    venv.install("fused", "1.0", {"fused/__init__.py": "", "fused/_C.so": ""}, requires=["torch"])
    venv.install("sympy", "1.13.1")
    venv.install("typing-extensions", "4.12.2", {"typing_extensions.py": ""})
    venv.install("vllm", "0.8.0")
    venv.install("lxml", "5.0", {"lxml/__init__.py": "", "lxml/etree.so": ""})
    venv.write(f"{SITE}/more.pth", "/elsewhere\n")
    for folder in ("/venv/share", "/root", *SEARCHED):
        venv.write(f"{folder}/file")
    return venv


def each_withheld(tree, paths, live=False, python="/venv"):
    """For each path, the exit status and the unread places while it alone is withheld."""
    request = json.dumps([str(tree.root), live, python, paths])
    command = [*AS_USER, sys.executable, "-c", CHECK]
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, env=clean_variables(), check=True)
    return json.loads(done.stdout)


def test_on_this_machine(installed):
    expected = {path: [3, [path]] for path in COUNTS} | {path: [0, []] for path in HARMLESS + SEARCHED}
    assert each_withheld(installed, list(expected), live=True) == expected


def test_in_a_root_whose_job_may_run_as_another_user(installed):
    expected = {path: [3, [path]] for path in COUNTS + SEARCHED} | {path: [0, []] for path in HARMLESS}
    assert each_withheld(installed, list(expected)) == expected


def test_a_torch_out_of_sight_is_not_called_missing(installed):
    expected = {path: [3, [path]] for path in ("/venv", SITE, f"{SITE}/torch")}
    assert each_withheld(installed, list(expected), python=None) == expected
