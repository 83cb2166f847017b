"""A package that the job needs and the environment lacks."""

from dataclasses import replace

import pytest

from envaudit import api
from envaudit.audit import audit
from envaudit.audit.whatif import what_if
from envaudit.knowledge.import_names import import_name, import_names, packages_used_by
from envaudit.model.imports import ImportFailure, Imports, JobImport
from envaudit.model.location import Location
from envaudit.model.versions import normalise
from envaudit.model.workload import Workload
from tests.support import alarms, found, server

KNOWLEDGE = api.load_knowledge()
LINE = Location("train.py", 3)
RULE = "package/missing"


def listed(*names, **facts):
    facts = {"packages_complete": True, "source": "uv-lock", **facts}
    return server("2.6.0+cpu", None, packages=dict.fromkeys(names, "1.0"), **facts)


def importing(env, *modules):
    return audit(env, KNOWLEDGE, Workload(imports=dict.fromkeys(modules, (LINE,))))


def not_found(module, statement=None, **doubts):
    at = JobImport(statement or f"import {module}", module, location=LINE, **doubts)
    failure = ImportFailure(at, f"ModuleNotFoundError: No module named '{module}'", provider=module, missing=True)
    return replace(listed(source="live"), imports=Imports((at,), (failure,)))


def test_the_table_names_distributions_as_snapshots_do():
    names = [name for row in import_names().values() for name in (*row.distributions, *row.also_uses)]
    assert names == list(map(normalise, names))
    assert import_name("google.protobuf.message").to_install == "protobuf"
    assert import_name("google.cloud") is None
    assert packages_used_by("My_Tools.io") == ("my-tools",)


@pytest.mark.parametrize(("module", "package"), [("yaml", "pyyaml"), ("sklearn.metrics", "scikit-learn")])
def test_a_whole_list_that_lacks_an_import(module, package):
    finding = found(importing(listed(), module), RULE)
    assert (finding.severity, finding.repairs[0].subject, finding.locations) == ("error", package, (LINE,))
    assert finding.predicts[0].text == f"ModuleNotFoundError: No module named '{module.partition('.')[0]}'"
    assert not found(importing(listed(package), module), RULE)


@pytest.mark.parametrize(
    ("env", "module"),
    [
        (listed(packages_complete=False), "peft"),
        (listed(ranges={"peft": ""}), "peft"),
        (listed(unknown={"packages.peft": "it is a folder"}), "peft"),
        (listed(unread={"freeze.txt:4": "it is no requirement"}), "peft"),
        (listed("opencv-python-headless"), "cv2"),
        (listed("adapter-transformers"), "transformers"),
        (listed("matplotlib-base"), "matplotlib"),
        (listed("pytorch-triton"), "triton"),
        (listed(), "pkg_resources"),
        (listed(), "our_utils"),
    ],
)
def test_a_list_that_does_not_prove_it_absent(env, module):
    assert not found(importing(env, module), RULE)


def test_a_package_with_modules_of_its_own_is_no_fork():
    assert found(importing(listed("sentence-transformers"), "transformers"), RULE)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("# pip install datasets\nimport datasets", [f"error {RULE}"]),
        ("import sys; sys.path.append('..')\nimport datasets", [f"warning {RULE}"]),
        ("import os\nos.system('pip install datasets')\nimport datasets", [f"warning {RULE}"]),
        ("try:\n    import datasets\nexcept ImportError:\n    pass", []),
    ],
)
def test_code_against_a_list(code, expected, tmp_path):
    (script := tmp_path / "train.py").write_text(code)
    assert alarms(api.check(listed(), code=[script])) == expected


def test_uses_names_a_package():
    report = api.check(listed(), uses=["deepspeed"])
    assert alarms(report) == [f"error {RULE}"]
    assert "input/unknown-use" not in [each.rule for each in report.undecided]
    assert api.check(listed(packages_complete=False), uses=["deepspeed"]).verdict == "unknown"


@pytest.mark.parametrize(
    ("doubts", "severity"), [({}, "error"), ({"certain": False}, "warning"), ({"prepared": True}, "warning")]
)
def test_files_that_were_followed(doubts, severity):
    assert alarms(api.check(not_found("cv2", **doubts))) == [f"{severity} {RULE}"]


def test_a_namespace_is_told_by_the_statement():
    assert found(api.check(not_found("google", "from google import protobuf")), RULE).package == "protobuf"


@pytest.mark.parametrize(("module", "severity"), [("our_utils", "warning"), ("apex", "error")])
def test_no_name_is_guessed_for_pip(module, severity):
    report = api.check(not_found(module))
    assert alarms(report) == [f"{severity} {RULE}"]
    assert "pip install" not in "".join(report.fix.commands)


def test_what_ifs_add_and_remove():
    assert alarms(api.check(not_found("yaml"), with_=["pyyaml==6.0.2"])) == []
    env = replace(listed("ours"), imports=Imports((JobImport("import mine", "mine", "ours", LINE),)))
    assert alarms(api.check(env)) == []
    assert found(api.check(env, without=["ours"]), RULE).summary == "The job needs ours, which is not installed"
    partial = what_if(listed("peft", packages_complete=False), {}, ["peft"], KNOWLEDGE.matrices)
    assert alarms(importing(partial, "peft")) == [f"error {RULE}"]


def test_a_module_that_its_installed_package_has_dropped():
    env = replace(not_found("pkg_resources"), packages={"setuptools": "84.0.0"})
    assert found(api.check(env), RULE).summary == "The job imports pkg_resources, which setuptools 84.0.0 lacks"


def test_torch_itself_gives_one_finding():
    report = importing(server(torch={}, absent=["torch"]), "torch")
    assert [(each.rule, each.severity) for each in report.findings if each.package == "torch"] == [(RULE, "error")]
