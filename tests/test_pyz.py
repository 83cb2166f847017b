"""envaudit.pyz, built for real. Building it downloads its dependencies."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.images import oci, python, torch, write_tree
from tests.support import FIXTURES, REPOSITORY, clean_variables, run_json

pytestmark = pytest.mark.system


def build(output):
    subprocess.run([sys.executable, REPOSITORY / "tools/build_pyz.py", "--output", output], check=True)
    return output


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    return build(tmp_path_factory.mktemp("pyz") / "envaudit.pyz")


def find_python(version):
    """On PATH, or installed beside this one as pyenv and uv lay them out."""
    beside = Path(sys.base_prefix).parent.glob(f"*/bin/python{version}")
    for program in filter(None, (*beside, shutil.which(f"python{version}"))):
        if subprocess.run([program, "-c", ""], capture_output=True).returncode == 0:
            return program
    return pytest.skip(f"needs Python {version}")


def start(*command, cwd=None, **variables):
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=clean_variables(**variables))


def test_two_builds_are_the_same_and_hold_nothing_compiled(pyz, tmp_path):
    assert build(tmp_path / "again.pyz").read_bytes() == pyz.read_bytes()
    assert not [name for name in zipfile.ZipFile(pyz).namelist() if name.endswith((".so", ".pyd"))]


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_it_reports_what_the_installed_command_reports(pyz, tmp_path, version):
    image = oci(python() | torch()).archive(tmp_path / "app.tar")
    arguments = ["check", "--image", image, "--gpu", "RTX 5090", "--driver", "570"]
    done = start(find_python(version), pyz, *arguments, "--format", "json")
    assert (done.returncode, done.stderr) == (1, "")
    assert json.loads(done.stdout)["findings"] == run_json(*arguments)["findings"]
    for arguments in (["collect", "--from", FIXTURES / "format-1/snapshot-wrecked.json"], ["schema"]):
        assert json.loads(start(find_python(version), pyz, *arguments).stdout) == run_json(*arguments)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--help"], "check"),
        (["explain", "CUDNN_STATUS_MAPPING_ERROR"], "gpu/no-kernels"),
        (["collect"], "schema_version"),
    ],
)
def test_commands(pyz, arguments, shown):
    done = start(sys.executable, pyz, *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert shown in done.stdout


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.9"])
def test_an_old_python_is_told_in_one_line(pyz, version):
    done = start(find_python(version), pyz, "check")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"needs Python 3.10 or later, and this is {version}." in done.stderr


def test_it_neither_imports_from_nor_adds_to_the_audited_environment(pyz, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/python*/site-packages"))
    loud = "import os; os._exit(77)"
    write_tree(site, {f"{name}.py": loud for name in ("psutil", "regex", "zstandard", "yaml", "pynvml")})
    write_tree(site, {"typer.py": "", "early.pth": "import sys; sys.dont_write_bytecode = True; import typer"})
    write_tree(site.parent, torch(site=site.name) | {f"{site.name}/torch/__init__.py": loud})
    write_tree(tmp_path / "path", {"csv.py": loud, "rich.py": loud})
    before = set(tmp_path.rglob("*"))
    variables = {"VIRTUAL_ENV": venv, "PYTHONPATH": tmp_path / "path", "HOME": tmp_path, "TMPDIR": tmp_path}
    done = start(venv / "bin/python", pyz, "collect", cwd=tmp_path, **variables)
    assert json.loads(done.stdout)["environment"]["torch"]["version"] == "2.6.0+cu124"
    assert set(tmp_path.rglob("*")) == before
