"""Plans for Python packages that do not fit each other, on tables of our own making."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envaudit import api
from envaudit.knowledge.breaks import Break, BreakTable
from envaudit.knowledge.releases import ReleaseTable, load_releases
from envaudit.model.imports import ImportFailure, Imports, JobImport
from envaudit.model.location import Location
from envaudit.solve import stack
from tests.support import clean_variables, server
from tests.test_solve_running import wheel

PYTHON = {"version": "3.11.9", "executable": "/srv/env/bin/python", "kind": "venv", "search_path": ["/srv/env/lib"]}
PIP = "/srv/env/bin/python -m pip install"
BYSTANDERS = ("a", "b", "c", "d", "e")
YEARS = range(1, 7)
"""Each package has release N.0 in the year 2020 + N."""
NO_NAME = "ImportError: cannot import name 'download' from 'hub'"


def table(**cells):
    """`hub_3={"requires": ...}` changes the row of hub 3.0."""
    return ReleaseTable(
        {
            "package": name,
            "version": f"{year}.0",
            "date": f"{2020 + year}-03-{20 - year}",
            "python": "",
            "last_python": "",
            "requires": "",
            **cells.get(f"{name}_{year}", {}),
        }
        for name in (*BYSTANDERS, "hub", "models", "tuner", "extra", "peft")
        for year in YEARS
    )


def known_break(importer, importers, provider, providers, other_importer, other_provider, error=NO_NAME):
    seen = [re.findall(r"[\d.]+", each)[0] for each in (importers, providers)]
    others = other_importer, other_provider
    return Break(
        importer, importers, provider, providers, f"import {importer}", (), error, *seen, *others, False, "", ""
    )


def installed(year=3, failures=(), torch="2.6.0+cu124", driver="580.95.05", packages=(), **facts):
    versions = {
        **dict.fromkeys((*BYSTANDERS, "hub", "models"), f"{year}.0"),
        "triton": "3.2.0",
        "pip": "25.0",
        **dict(packages),
    }
    facts = {"python": PYTHON, "source": "live", "packages_complete": True, **facts}
    env = server(torch, driver=driver, packages=versions, **facts)
    return replace(env, imports=Imports(tuple(each.at for each in failures), tuple(failures))) if failures else env


def failure(importer="models", provider="hub", error=NO_NAME, **more):
    at = JobImport(f"import {importer or provider}", importer or provider, importer, Location("train.py", 1))
    return ImportFailure(at, error, importer=importer, provider=provider, **more)


@pytest.fixture
def plan(monkeypatch):
    knowledge = api.load_knowledge()

    def planned(env, releases=None, breaks=(), **options):
        releases = releases or table()
        monkeypatch.setattr(stack, "load_releases", lambda: releases)
        monkeypatch.setattr(knowledge.matrices, "breaks", BreakTable(breaks))
        return api.check(env, knowledge=knowledge, **options).fix

    return planned


def runnable(plan):
    return [line for line in plan.commands if not line.startswith("#")]


def pins(plan):
    return [pin for step in plan.steps for pin in step.install]


def test_a_violated_requirement_gives_the_nearest_release_that_meets_it(plan):
    found = plan(installed(packages={"hub": "6.0"}, failures=[failure(requirement="hub<5")]))
    assert runnable(found) == [f"{PIP} --no-deps hub==4.0"]
    assert (found.remaining, found.steps[0].unproven) == ((), True)
    assert found.commands[-1].startswith("# Then check again")


@pytest.mark.parametrize("moved", [{"hub": "6.0"}, {"hub": "1.0"}, {"models": "6.0"}, {"models": "1.0"}])
def test_by_dates_the_package_that_is_out_of_step_goes_back(plan, moved):
    found = plan(installed(packages=moved, failures=[failure()]))
    assert pins(found) == [f"{name}==3.0" for name in moved]
    assert "chosen by date" in found.commands[0]


@pytest.mark.parametrize(
    ("options", "facts"), [({"keep": ["models"]}, {}), ({}, {"not_from_index": ["models"]})], ids=["kept", "checkout"]
)
def test_the_other_moves_where_that_one_must_stay(plan, options, facts):
    assert pins(plan(installed(packages={"models": "5.0"}, failures=[failure()], **facts), **options)) == ["hub==5.0"]


def test_a_known_break_is_repaired_with_no_files_and_without_meeting_the_next(plan):
    rows = [
        known_break("models", "<=4.0", "hub", ">=6.0", "5.0", "5.0"),
        known_break("a", "<=4.0", "hub", "==5.0", "", "4.0"),
    ]
    assert pins(plan(installed(4, packages={"hub": "6.0"}), breaks=rows[:1])) == ["hub==5.0"]
    assert pins(plan(installed(4, packages={"hub": "6.0"}), breaks=rows, keep=["a"])) == ["hub==4.0"]
    assert pins(plan(installed(2, packages={"hub": "6.0"}), breaks=rows[:1])) == ["hub==3.0"]


def test_what_the_new_release_requires_moves_with_it(plan):
    releases = table(hub_5={"requires": "a>=4 | extra | b>=9; python_version < '3.9'"})
    found = plan(installed(packages={"models": "5.0"}, failures=[failure()]), releases, keep=["models"])
    assert runnable(found) == [f"{PIP} --no-deps hub==5.0 a==4.0 extra==5.0"]


def test_a_package_that_would_lose_its_requirement_moves_too(plan):
    env = installed(packages={"models": "5.0"}, failures=[failure()], requirements={"a": ["hub<4"]})
    releases = table(a_4={"requires": "hub<5"})
    found = plan(env, releases, keep=["models"])
    assert (pins(found), found.breaks) == (["hub==5.0", "a==5.0"], ())
    stuck = plan(replace(env, not_from_index=("a", "models")), releases)
    assert (runnable(stuck), stuck.remaining) == ([], ("package/import-fails",))


def test_a_lock_file_takes_its_requirements_from_the_table(plan):
    env = installed(packages={"hub": "6.0"}, source="uv-lock")
    row = known_break("models", "<=3.0", "hub", ">=6.0", "4.0", "5.0")
    found = plan(env, table(a_3={"requires": "hub!=5.0"}), [row], keep=["a"])
    assert (pins(found), runnable(found)) == (["hub==4.0"], [])


@pytest.mark.parametrize(
    "cells",
    [
        {"python": ">=3.12"},
        {"last_python": "3.10"},
        {"requires": "torch>=2.7"},
        {"requires": "torch>=2.7; extra == 'torch'"},
    ],
)
def test_a_release_for_another_python_or_torch_is_passed_over(plan, cells):
    env = installed(packages={"hub": "6.0"}, failures=[failure(requirement="hub<5")])
    assert pins(plan(env, table(hub_4=cells))) == ["hub==3.0"]


def test_torch_is_held_wherever_pip_has_to_resolve(plan):
    env = installed(packages={"hub": "6.0", "torchvision": "0.21.0+cu124"}, failures=[failure(requirement="hub<5")])
    found = plan(env, table(hub_4={"requires": "unlisted"}))
    assert runnable(found) == [f"{PIP} hub==4.0 torch==2.6.0 torchvision==0.21.0"]
    assert "other packages may change too" in found.commands[0]


def test_a_package_that_the_table_lacks_gets_a_range_within_what_others_require(plan):
    env = installed(packages={"plots": "0.5"}, failures=[failure("plots")], requirements={"a": ["plots<2"]})
    found = plan(env)
    assert runnable(found) == [f"{PIP} 'plots<2,>0.5' torch==2.6.0 hub==3.0"]
    assert "No release of plots is known to work" in found.commands[0]
    assert runnable(plan(replace(env, not_from_index=("plots",)))) == []


def test_a_missing_package_comes_as_of_the_rest(plan):
    lack = failure(None, "peft", "ModuleNotFoundError: No module named 'peft'", missing=True)
    found = plan(installed(failures=[lack]), table(peft_3={"requires": "torchvision | tuner"}))
    assert pins(found) == ["torchvision==0.21.0", "peft==3.0", "tuner==3.0"]
    assert found.remaining == ()


def test_a_module_that_a_package_lacks_is_installed_only_under_a_known_name(plan):
    def lacking(module):
        return installed(failures=[failure(provider=module, error=f"No module named '{module}'", missing=True)])

    assert runnable(plan(lacking("yaml"))) == [f"{PIP} pyyaml torch==2.6.0 models==3.0"]
    assert runnable(plan(lacking("their_helpers"))) == []


def test_the_jobs_own_code_gets_an_older_provider_only_where_the_bound_is_known(plan):
    env = installed(6, [failure(None, error="AttributeError: module 'hub' has no attribute 'download'")])
    unknown = plan(env)
    assert (runnable(unknown), "Change the code" in unknown.reason) == ([], True)
    assert pins(plan(env, breaks=[known_break("tuner", "<=3.0", "hub", ">=5.0", "4.0", "4.0")])) == ["hub==4.0"]


def test_a_failure_is_not_counted_as_repaired_because_torch_changed(plan):
    own = failure(None, through=("torch", "hub"))
    found = plan(installed(failures=[own], torch="2.14.1+cu130", driver="535.104.05"))
    assert pins(found) == ["torch==2.14.1+cu126"]
    assert (found.remaining, bool(found.reason)) == (("package/import-fails",), True)


def test_packages_are_judged_again_beside_the_new_torch(plan):
    row = known_break("models", ">=3.0", "torch", "<2.8", "2.0", "2.8.0")
    env = installed(torch="2.14.1+cu130", driver="470.256.02")
    assert pins(plan(env, breaks=[row], keep=["driver"])) == ["torch==2.1.2+cu118", "models==2.0"]


def test_two_failures_share_one_command(plan):
    failures = [failure(requirement="hub>=2"), failure("a", requirement="hub>=4"), failure("b", "c", requirement="c<5")]
    found = plan(installed(packages={"hub": "1.0", "c": "6.0"}, failures=failures))
    assert (len(runnable(found)), sorted(pins(found))) == (1, ["c==4.0", "hub==4.0"])


def test_other_packages_give_way_to_a_what_if(plan):
    row = known_break("models", "<=3.0", "hub", ">=6.0", "4.0", "5.0")
    assert sorted(pins(plan(installed(), breaks=[row], with_=["hub==6.0"]))) == ["hub==6.0", "models==4.0"]


def test_the_bundled_table_is_ordered_and_readable():
    for name in ("transformers", "huggingface-hub", "numpy", "protobuf"):
        releases = load_releases().of(name)
        assert len(releases) > 20
        assert [Version(each.version) for each in releases] == sorted(Version(each.version) for each in releases)
        assert all(SpecifierSet(each.python) is not None and all(map(Requirement, each.requires)) for each in releases)
    assert "tokenizers<0.19,>=0.14" in load_releases().like("transformers", "4.39.0").requires


@pytest.mark.slow
def test_a_plan_really_run_repairs_the_import(plan, tmp_path):
    (index := tmp_path / "index").mkdir()
    wheel(index, "hub", "4.0", {"hub.py": "download = 1"})
    wheel(index, "hub", "6.0", {"hub.py": ""})
    wheel(index, "models", "3.0", {"models.py": "from hub import download"}, ["hub<5"])
    (job := tmp_path / "train.py").write_text("import models\n")
    variables = clean_variables(PIP_CONFIG_FILE="/dev/null", PIP_NO_INDEX=1, PIP_FIND_LINKS=index)

    def status(*lines):
        return subprocess.run(["sh", "-ec", "\n".join(lines)], cwd=tmp_path, env=variables).returncode

    assert status(f"{sys.executable} -m venv venv", "venv/bin/python -m pip install --no-deps models hub") == 0
    assert status("venv/bin/python train.py") == 1
    env = api.collect(tmp_path / "venv", job=api.read_job(code=[job]))
    assert env.requirements == {"models": ("hub<5",)}
    assert status(*plan(env, code=[job]).commands, "venv/bin/python train.py") == 0


@pytest.mark.parametrize(("required", "expected"), [("hub<5", "hub==4.0"), ("hub>=1", "hub==3.0")])
def test_a_package_that_fails_within_itself_gets_what_it_requires(plan, required, expected):
    env = installed(packages={"hub": "6.0"}, failures=[failure(provider="models")], requirements={"models": [required]})
    assert pins(plan(env)) == [expected]


def test_an_importer_goes_to_its_newest_release_where_none_follows_the_provider(plan):
    env = installed(6, [failure()], packages={"models": "3.0"})
    assert pins(plan(env, table(hub_6={"date": "2026-04-01"}))) == ["models==6.0"]


def test_a_package_goes_back_to_the_rest_where_the_nearest_release_would_drag_others(plan):
    releases = table(models_2={"requires": "a<3"}, models_3={"requires": "a<4"}, models_4={"requires": "a<5"})
    row = known_break("models", "<=1.0", "hub", ">=2.0", "2.0", "1.0")
    assert pins(plan(installed(5, packages={"models": "1.0"}), releases, [row])) == ["models==5.0"]


def test_a_least_version_is_not_trusted_to_be_enough(plan):
    assert pins(plan(installed(packages={"hub": "1.0"}, failures=[failure(requirement="hub>=2")]))) == ["hub==3.0"]
