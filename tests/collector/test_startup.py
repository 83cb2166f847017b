"""Which interpreter runs the job, whether it starts, and what its import hooks find."""

import os
import sys

import pytest

from envaudit import api
from envaudit.files import LiveFileSystem
from envaudit.machine.software import collect_software
from tests.collector.tree import SITE, judge, torch_files
from tests.support import found

BROKEN = "torch/broken-interpreter"


def dangle(tree):
    tree.link("/venv/bin/python", "/gone/bin/python3")


def remove(tree):
    tree.at("/venv/bin/python3").unlink()


def lose_mode(tree):
    tree.write("/bin/sh")
    tree.write("/venv/bin/python")
    tree.at("/venv/bin/python").chmod(0o644)


def lose_base(tree):
    tree.write("/venv/bin/python", b"\x7fELF")
    tree.write("/venv/pyvenv.cfg", "home = /gone/bin\n")


@pytest.mark.parametrize(
    ("spoil", "why"),
    [(dangle, "/gone/bin/python3"), (remove, "not there"), (lose_mode, "not executable"), (lose_base, "library")],
)
@pytest.mark.parametrize("live", [False, True])
def test_a_venv_that_cannot_start_fails_however_it_is_chosen(venv, spoil, why, live):
    venv.torch()
    venv.at("/venv/bin/python").unlink()
    spoil(venv)
    if live:
        folder, fs = str(venv.at("/venv")), LiveFileSystem()
        snapshots = [collect_software(fs, {}, folder), collect_software(fs, {"VIRTUAL_ENV": folder}, None)]
    else:
        snapshots = [venv.collect(), venv.collect(None, VIRTUAL_ENV="/venv"), venv.collect(None, PATH="/venv/bin")]
    for snapshot in snapshots:
        finding = found(judge(snapshot), BROKEN)
        assert finding.severity == "error"
        assert why in finding.evidence[0]


def test_a_root_that_lost_every_mode_is_not_blamed(venv):
    venv.torch()
    venv.at("/usr/local/bin/python3.11").chmod(0o644)
    assert venv.collect().damage.unstartable is None


def test_a_stray_broken_venv_yields_to_one_that_works(venv):
    venv.torch()
    venv.torch(site=venv.venv("/a"))
    venv.at("/a/bin/python").unlink()
    assert venv.collect(None).python.prefix == "/venv"


@pytest.mark.parametrize("executable", [sys.executable, "", "/nowhere/uwsgi"])
def test_the_api_audits_its_caller(venv, monkeypatch, executable):
    venv.torch()
    monkeypatch.setenv("VIRTUAL_ENV", str(venv.at("/venv")))
    monkeypatch.setenv("PYTHONPATH", str(venv.at(SITE)))  # too late for this process
    monkeypatch.setattr(sys, "executable", executable)
    python = api.collect().python
    assert (python.prefix, python.chosen_by) == (sys.prefix, "the calling interpreter")
    assert python.version == "{}.{}.{}".format(*sys.version_info)
    assert os.path.dirname(python.executable) == f"{sys.prefix}/bin"
    assert str(venv.at(SITE)) not in python.search_path


def test_the_api_sees_the_callers_search_path(venv, monkeypatch):
    venv.torch()
    monkeypatch.syspath_prepend(venv.at(SITE))
    assert api.collect().torch.path == str(venv.at(f"{SITE}/torch"))


# Each as its installer writes it, with what Python then imports beside an empty folder of the name.
HOOKS = {
    "setuptools": ("import __editable___finder", "M = {{'{0}': '/src/{0}'}}\nsys.meta_path.append(F)", True),
    "hatch": (
        "import __editable___finder",
        "from editables.redirector import F\nF.map_module('{0}', '/src/{0}/__init__.py')",
        True,
    ),
    "scikit-build": (
        "import __editable___finder",
        "sys.meta_path.insert(0, F)\ninstall({{'{0}': '/src/{0}/__init__.py'}})",
        False,
    ),
    "path": ("/src", "", False),
}


@pytest.mark.parametrize("name", ["torch", "torchvision"])
@pytest.mark.parametrize(("line", "finder", "hidden"), HOOKS.values(), ids=HOOKS)
def test_an_empty_folder_hides_an_editable_install_whose_hook_comes_last(venv, name, line, finder, hidden):
    version = {"torch": "2.6.0+cu124", "torchvision": "0.21.0+cu124"}[name]
    if name != "torch":
        venv.torch()
    for path, text in torch_files(version, "12.4").items():
        venv.write(f"/src/{path.replace('torch', name)}", text)
    record = venv.install(name, version, {})
    venv.write(f"{record}/direct_url.json", '{"dir_info": {"editable": true}, "url": "file:///src"}')
    venv.write(f"{SITE}/e.pth", line)
    venv.write(f"{SITE}/__editable___finder.py", finder.format(name))
    assert judge(venv.collect()).verdict != "fail"
    venv.write(f"{SITE}/{name}/lib/left-over.txt")
    report = judge(venv.collect())
    assert (report.verdict == "fail") == hidden
    if hidden:
        assert f"it finds {SITE}/{name}" in found(report, "torch/import-shadowed").evidence
