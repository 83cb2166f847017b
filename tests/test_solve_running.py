"""Plans, run by a real shell and real installers on small environments. A folder of wheels stands for the index."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from envaudit import api
from envaudit.solve.shell import chained
from tests.collector.tree import torch_files
from tests.support import clean_variables

NCCL = "nvidia/nccl/lib/libnccl.so.2"


def wheel(folder, name, version, files, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **files,
        f"{stem}.dist-info/METADATA": "\n".join([*fields, *(f"Requires-Dist: {each}" for each in requires), ""]),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for path, text in {**files, record: "".join(f"{path},,\n" for path in (*files, record))}.items():
            archive.writestr(path, text)


class Site:
    """A venv with a torch for CUDA 11, whose NCCL has the same files as that of the torch that a B200 needs."""

    def __init__(self, folder, installer):
        self.folder, self.index, self.python = folder, folder / "index", folder / "venv/bin/python"
        self.index.mkdir()
        (folder / "uv.toml").write_text(f'no-index = true\nfind-links = ["{self.index}"]\n')
        pip = {"PIP_CONFIG_FILE": "/dev/null", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": self.index}
        self.variables = clean_variables(**pip, UV_CONFIG_FILE=folder / "uv.toml", UV_CACHE_DIR=folder / "cache")
        self.publish_torch("2.6.0", "11.8")
        self.publish_nccl(11, "2.21.5")
        made = {
            "pip": [f"{sys.executable} -m venv venv", "venv/bin/python -m pip install torch"],
            "uv": [f"uv venv --python {sys.executable} venv", "uv pip install --python venv/bin/python torch"],
        }
        assert self.run(made[installer]) == 0

    def publish_torch(self, version, cuda):
        wheel(self.index, "torch", version, torch_files(version, cuda), [f"nvidia-nccl-cu{cuda[:2]}"])

    def publish_nccl(self, major, version):
        wheel(self.index, f"nvidia-nccl-cu{major}", version, {NCCL: f"for CUDA {major}"})

    def run(self, commands, shell_options="-ec"):
        script = ["sh", shell_options, "\n".join(commands)]
        return subprocess.run(script, cwd=self.folder, env=self.variables).returncode

    def state(self):
        env = api.collect(self.python)
        return env.torch.version, [file.read_text() for file in self.folder.glob(f"venv/lib/*/site-packages/{NCCL}")]


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_nothing_is_removed_until_all_that_replaces_it_is_at_hand(installer, tmp_path):
    if installer == "uv" and not shutil.which("uv"):
        pytest.skip("uv is not installed")
    site = Site(tmp_path, installer)
    report = api.check(api.collect(site.python), gpus=["B200"], driver="570")
    step = report.fix.steps[0]
    assert "uninstall" in "".join(step.commands)
    version = step.install[0].partition("==")[2]

    assert site.run(step.commands, "-c") != 0  # as when it is pasted
    assert site.state() == ("2.6.0", ["for CUDA 11"])

    site.publish_torch(version, "12.8")  # but not its NCCL
    assert site.run([*step.commands, "true"]) != 0
    assert site.state() == ("2.6.0", ["for CUDA 11"])

    site.publish_nccl(12, "2.27.3")
    (theirs := tmp_path / "envaudit-downloads").mkdir()
    wheel(theirs, "torch", f"{version}+cu126", torch_files(f"{version}+cu126", "12.6"))
    assert site.run(step.commands) == 0
    assert site.state() == (version, ["for CUDA 12"])
    assert list(tmp_path.glob("envaudit-downloads*")) == [theirs]  # also after the two runs that failed
    assert list(theirs.iterdir())


@pytest.mark.system
@pytest.mark.parametrize(("first", "printed"), [("true", "b\nc\n"), ("false", "")])
def test_powershell_stops_at_a_failure_too(first, printed):
    if not shutil.which("pwsh"):
        pytest.skip("PowerShell is not installed")
    (script,) = chained([f"env {first}", "env echo b", "env echo c"], windows=True)
    offline = clean_variables(POWERSHELL_TELEMETRY_OPTOUT=1, POWERSHELL_UPDATECHECK="Off")
    done = subprocess.run(["pwsh", "-NoProfile", "-Command", script], capture_output=True, text=True, env=offline)
    assert done.stdout == printed
