"""Followed imports as users meet them: findings, roots and images, snapshots, what-ifs and folders."""

import json

import pytest

from envaudit import api
from tests import images
from tests.following.support import Venv
from tests.support import run, run_json

BROKEN = {"app/__init__.py": "from . import inner", "app/inner.py": "\nfrom dep import new"}
ERROR = "ImportError: cannot import name 'new' from 'dep'"


def findings(report, rule="package/import-fails"):
    return [each for each in report["findings"] if each["rule"] == rule]


def check(install, *more, code=None):
    return run_json("check", "--python", install.home, "--code", code or install.script, *more)


def test_the_finding_has_the_chain_the_two_distributions_and_the_error(tmp_path):
    install = Venv(tmp_path, BROKEN, "import os\nimport app", requires=["dep>=3"])
    (finding,) = findings(check(install))
    assert (finding["severity"], finding["summary"]) == ("error", "app 1.0 does not work with dep 2.0")
    assert finding["evidence"] == [
        "the job has `import app`",
        "leads to app/__init__.py:1 → app/inner.py:2",
        "app 1.0 requires dep>=3",
    ]
    assert finding["predicts"][0]["text"] == ERROR
    assert finding["locations"] == [{"file": str(install.script), "line": 2}]


def test_uses_stands_for_an_import_and_a_plain_check_follows_none(tmp_path):
    install = Venv(tmp_path, BROKEN)
    assert findings(run_json("check", "--python", install.home, "--uses", "app"))[0]["severity"] == "error"
    assert "imports" not in run_json("check", "--python", install.home)["environment"]


def test_each_fault_is_reported_once(tmp_path):
    install = Venv(tmp_path, BROKEN, "import app\nfrom app import x\nimport dep.sub\nimport dep")
    assert [each.at.statement for each in install.follow().failures] == ["import app", "import dep.sub"]


def test_what_is_reached_and_what_the_job_imports_leave_out_guarded_imports(tmp_path):
    job = "import os\nfrom dep import old\ntry:\n    import app\nexcept ImportError:\n    pass"
    imports = Venv(tmp_path, {}, job).follow()
    assert [each.statement for each in imports.made] == ["from dep import old"] and imports.reached == ("dep",)


@pytest.mark.parametrize("kind", ["--root", "--image"])
def test_a_root_and_an_image_agree_with_a_live_install(kind, tmp_path):
    install = Venv(tmp_path, BROKEN)
    inside = {str(each.relative_to(install.site)): each for each in install.site.glob("[ad]*/*")}
    files = images.python() | {f"{images.SITE}/{name}": each.read_bytes() for name, each in inside.items()}
    if kind == "--root":
        images.write_tree(tmp_path / "given", files)
    else:
        (tmp_path / "given").write_bytes(images.tar(images.docker_save(files)))
    report = run_json("check", kind, tmp_path / "given", "--code", install.script)
    assert report["environment"]["imports"] == check(install)["environment"]["imports"]
    assert len(findings(report)) == 1


def test_a_snapshot_keeps_the_failure_and_a_what_if_drops_it(tmp_path):
    install, saved = Venv(tmp_path, BROKEN), tmp_path / "snapshot.json"
    run("collect", "--python", install.home, "--code", install.script, "--output", saved)
    assert findings(run_json("check", "--from", saved))[0]["severity"] == "error"
    assert findings(run_json("check", "--from", saved, "--with", "other==1"))
    assert not findings(run_json("check", "--from", saved, "--with", "dep==3"))
    (tmp_path / "other.py").write_text("import dep")
    assert findings(run_json("check", "--from", saved, "--code", tmp_path / "other.py"))[0]["severity"] == "warning"


def test_one_of_a_folders_several_scripts_gives_a_warning(tmp_path):
    install = Venv(tmp_path, {**BROKEN, "job/evaluate.py": "import dep"})
    assert findings(check(install, code=install.script.parent))[0]["severity"] == "warning"
    install.script.with_name("evaluate.py").unlink()
    assert findings(check(install, code=install.script.parent))[0]["severity"] == "error"


@pytest.mark.parametrize(("first", "severity"), [("import dep", "error"), ("%pip install -U dep", "warning")])
def test_a_notebook_is_followed_cell_by_cell(first, severity, tmp_path):
    install, notebook = Venv(tmp_path, BROKEN), tmp_path / "job.ipynb"
    cells = [{"cell_type": "code", "source": each} for each in (first, "def start():\n    import app", "start()")]
    notebook.write_text(json.dumps({"cells": cells}))
    (finding,) = findings(check(install, code=notebook))
    assert (finding["severity"], finding["locations"][0]["cell"]) == (severity, 2)


def test_a_variable_decides_a_branch_and_no_long_value_reaches_the_report(tmp_path, monkeypatch):
    guard = "import os\nif os.getenv('APP_ON') == '1':\n    raise ImportError('no ' + os.environ['APP_PLACE'])"
    install = Venv(tmp_path, {"app/__init__.py": guard})
    assert not install.follow().failures
    monkeypatch.setenv("APP_ON", "1")
    monkeypatch.setenv("APP_PLACE", "a-long-private-value")
    assert install.follow().failures[0].error == "ImportError: no …"


def test_an_editable_install_is_followed_through_its_finder(tmp_path):
    install = Venv(tmp_path, {"job/src/mine/__init__.py": "from dep import new"}, "import mine")
    source = install.script.parent.joinpath("src").rename(tmp_path / "src")
    (install.site / "__editable__.mine.pth").write_text("import __editable___mine_finder")
    finder = f"MAPPING = {{'mine': '{source}/mine'}}\nsys.meta_path.append(_EditableFinder)"
    (install.site / "__editable___mine_finder.py").write_text(finder)
    assert [each.error for each in install.follow().failures] == [ERROR]


def test_a_self_contained_distribution_is_followed_only_once_a_requirement_is_unmet(tmp_path):
    install = Venv(tmp_path, {}, "import sympy\nfrom sympy.core import here\nfrom sympy.core import gone")
    files = {"sympy/__init__.py": "from dep import new", "sympy/core.py": "if x:\n    here = 1"}
    install.tree.install("sympy", "1.0", files, site=install.site_inside, requires=["dep>=1"])
    assert [each.at.statement for each in install.follow().failures] == ["from sympy.core import gone"]
    install.tree.install("sympy", "1.0", files, site=install.site_inside, requires=["dep>=3"])
    assert [each.error for each in install.follow().failures] == [ERROR]


def test_its_part_that_serves_an_optional_package_is_followed(tmp_path):
    install = Venv(tmp_path, {}, "import sympy.plots")
    files = {
        "sympy/__init__.py": "",
        "sympy/plots/__init__.py": "import dep\nfrom . import a",
        "sympy/plots/a.py": "from dep import new",
    }
    install.tree.install("sympy", "1.0", files, site=install.site_inside)
    assert [each.error for each in install.follow().failures] == [ERROR]


def test_the_python_interface_takes_a_job_or_its_parts(tmp_path):
    install = Venv(tmp_path, BROKEN)
    job = api.read_job(code=install.script)
    assert api.check(api.collect(install.home, job=job), job=job).verdict == "fail"
    with pytest.raises(api.InputError, match="not both"):
        api.check(job=job, uses="compile")
