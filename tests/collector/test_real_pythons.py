"""The search path that is worked out from files, against the one that each real interpreter reports."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envaudit.files import LiveFileSystem
from envaudit.machine.software import collect_software
from tests.installs import CACHE
from tests.support import clean_variables, first_is_quick

ASK = "import json, platform, sys; print(json.dumps([platform.python_version(), sys.prefix, sys.path[1:]]))"
PYTHONS = [
    Path(sys.base_prefix, "bin/python3"),
    Path("/usr/bin/python3"),
    *sorted(Path.home().glob(".pyenv/versions/3.*/bin/python3")),
]
PYTHONS = [python for python in dict.fromkeys(PYTHONS) if python.exists()]


def agree(python, home, **more):
    variables = clean_variables(HOME=home, **more)
    real = subprocess.run([python, "-c", ASK], env=variables, cwd=home, capture_output=True, check=True).stdout
    version, prefix, path = json.loads(real)
    found = collect_software(LiveFileSystem(), variables, str(python), str(home)).python
    assert [os.path.realpath(each) for each in found.search_path] == [
        os.path.realpath(each) for each in path if os.path.isdir(each)
    ]
    assert (found.version, os.path.realpath(found.prefix)) == (version, os.path.realpath(prefix))
    return found


def user_site(python, home):
    asked = subprocess.run([python, "-m", "site", "--user-site"], env=clean_variables(HOME=home), capture_output=True)
    site = Path(asked.stdout.decode().strip())
    site.mkdir(parents=True)
    for name in ("first", "second", "third", "on-path"):
        (home / name).mkdir()
    (site / "b.pth").write_text(f"# a comment\n\n{home}/first\n{home}/not-there\n../../../../second\n")
    (site / "a.pth").write_text(f"import site; site.addsitedir({str(home / 'third')!r})\n")


@pytest.mark.parametrize("python", first_is_quick(PYTHONS), ids=str)
def test_an_interpreter_and_its_venvs(python, tmp_path):
    user_site(python, tmp_path)
    assert agree(python, tmp_path, PYTHONPATH="on-path:/not-there").kind in ("system", "conda")
    agree(python, tmp_path, PYTHONNOUSERSITE="1")
    for name, options in {"alone": [], "open": ["--system-site-packages", "--copies"]}.items():
        subprocess.run([python, "-m", "venv", "--without-pip", *options, tmp_path / name], check=True)
        assert agree(tmp_path / name / "bin/python", tmp_path).kind == "venv"


def program(name):
    found = shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed")


@pytest.mark.system
def test_uv(tmp_path):
    subprocess.run(
        [program("uv"), "venv", "--quiet", "--offline", "--python", sys.executable, tmp_path / "env"], check=True
    )
    assert agree(tmp_path / "env/bin/python", tmp_path).kind == "uv"


@pytest.mark.system
def test_conda(tmp_path):
    prefix = CACHE / "conda-numpy"
    if not (prefix / "built").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        create = [program("micromamba"), "create", "--quiet", "--yes", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", "python=3.10", "numpy"], check=True)
        (prefix / "built").touch()
    python = prefix / "bin/python"
    user_site(python, tmp_path)
    assert agree(python, tmp_path).kind == "conda"
    found = collect_software(LiveFileSystem(), {"CONDA_PREFIX": str(prefix), "HOME": str(tmp_path)}, None)
    real = subprocess.run([python, "-c", "import numpy; print(numpy.__version__)"], capture_output=True, text=True)
    numpy = found.distribution("numpy")
    assert (numpy.version, numpy.installer, numpy.channel) == (real.stdout.strip(), "conda", "conda-forge")
    assert ("libblas" in found.packages, found.python.manager, numpy.url) == (True, "micromamba", None)
    assert not (found.damage.losses or found.damage.leftovers or found.damage.impostors)
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    agree(tmp_path / "env/bin/python", tmp_path)
    assert collect_software(LiveFileSystem(), {}, str(tmp_path / "env")).packages == {}
