"""A certain failure to load is an error for the job that reaches the package."""

from dataclasses import replace

import pytest

from envaudit.audit import audit
from envaudit.job.workload import read_job
from envaudit.knowledge import load_knowledge
from envaudit.model.imports import ImportFailure, Imports, JobImport
from envaudit.model.location import Location
from envaudit.model.snapshot import Distribution
from tests.support import alarms, environment, found

KNOWLEDGE = load_knowledge()
FOR_NUMPY_1 = "numpy/packages-built-for-1"
OLD = {"numpy": "2.0.2", "pandas": "2.2.1", "scipy": "1.12.0", "h5py": "3.11.0"}


@pytest.fixture
def severity(tmp_path):
    def judge(rule, packages, code="", reached=(), torch="2.7.1", made=(), **facts):
        (tmp_path / "train.py").write_text(code)
        env = environment(host={"os": "linux"}, torch={"version": torch}, packages=packages)
        env = replace(env, imports=Imports(made, reached=reached), **facts)
        return found(audit(env, KNOWLEDGE, read_job([], [tmp_path / "train.py"], KNOWLEDGE).workload), rule).severity

    return judge


@pytest.mark.parametrize(
    ("code", "reached", "expected"),
    [
        ("import pandas", (), "error"),
        ("import datasets", ("datasets", "pandas"), "error"),
        ("from scipy import stats", ("scipy",), "error"),
        ("import scipy", ("scipy",), "warning"),  # which only prints a warning
        ("import h5py", ("h5py", "numpy"), "warning"),
        ("try: import pandas\nexcept Exception: pass", (), "warning"),
    ],
)
def test_a_package_built_for_numpy_1(severity, code, reached, expected):
    assert severity(FOR_NUMPY_1, OLD, code, reached) == expected


@pytest.mark.parametrize(("code", "expected"), [("import torch, datasets", "error"), ("import torch", "warning")])
def test_what_another_job_reached_does_not_count(severity, code, expected):
    made = tuple(JobImport(f"import {name}", name, name, Location("train.py", 1)) for name in ("torch", "datasets"))
    assert severity(FOR_NUMPY_1, OLD, code, ("pandas",), made=made) == expected


@pytest.mark.parametrize(("owner", "expected"), [("opencv-python", "error"), ("opencv-python-headless", "warning")])
def test_of_two_distributions_of_a_module_the_one_on_disk_counts(severity, owner, expected):
    packages = {"numpy": "2.0.2", "opencv-python": "4.9.0.80", "opencv-python-headless": "4.11.0.86"}
    made = (JobImport("import cv2", "cv2", owner),)
    assert severity(FOR_NUMPY_1, packages, "import cv2", (owner,), made=made) == expected


def test_conda_may_have_built_it_again(severity):
    assert (
        severity(FOR_NUMPY_1, OLD, "import pandas", distributions=(Distribution("numpy", "2.0.2", "conda"),))
        == "warning"
    )


@pytest.mark.parametrize(
    ("rule", "packages", "expected"),
    [
        ("numpy/too-new-for-numba", {"numba": "0.60.0", "numpy": "2.3.1"}, "error"),
        ("companion/other-torch", {"torchaudio": "2.1.0"}, "error"),
        ("numpy/too-new", {"numpy": "2.0.2"}, "warning"),  # only .numpy() fails
        ("extension/other-torch", {"xformers": "0.0.28"}, "warning"),  # it imports, with a warning
    ],
)
def test_only_what_fails_at_import_is_raised_by_reach(severity, rule, packages, expected):
    assert severity(rule, packages, torch="2.2.2") == "warning"
    assert severity(rule, packages, reached=("torch", *packages), torch="2.2.2") == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("AutoModelForCausalLM.from_pretrained('x')", "error"),
        ("BertModel(config)", "error"),
        ("Trainer(model)", "error"),
        ("Trainer", "warning"),
        ("AutoTokenizer.from_pretrained('x')", "warning"),
        ("TFAutoModel.from_pretrained('x')", "warning"),
        ("DataCollatorForLanguageModeling(tokenizer)", "warning"),
    ],
)
def test_transformers_that_disables_torch_fails_only_a_job_with_a_model(severity, call, expected):
    code = f"import transformers\ntransformers.{call}"
    rule = "known/transformers-disables-old-torch"
    assert severity(rule, {"transformers": "5.1.0"}, code, ("transformers",), torch="2.2.2") == expected


@pytest.mark.parametrize(("module", "expected"), [("torch.utils.tensorboard", "error"), ("tensorboard", "warning")])
def test_tensorboard_itself_imports_beside_numpy_2(severity, module, expected):
    packages = {"tensorboard": "2.10.1", "numpy": "2.0.2"}
    assert severity("numpy/tensorboard-bool8", packages, f"import {module}", packages_complete=True) == expected


@pytest.mark.parametrize(("call", "expected"), [("add_scalar", "note"), ("add_hparams", "error")])
def test_a_later_tensorboard_fails_only_in_add_hparams(severity, call, expected):
    code = f"from torch.utils.tensorboard import SummaryWriter\nSummaryWriter().{call}(a, b)"
    packages = {"tensorboard": "2.16.2", "numpy": "2.0.2"}
    assert severity("numpy/old-tensorboard", packages, code, packages_complete=True) == expected


def test_an_entry_and_a_failure_that_was_read_are_one_finding():
    at = JobImport("import numba", "numba", "numba")
    failure = ImportFailure(at, "ImportError: Numba needs NumPy 2.0 or less.", importer="numba", provider="numpy")
    env = replace(environment(packages={"numba": "0.60.0", "numpy": "2.3.1"}), imports=Imports((at,), (failure,)))
    report = audit(env, KNOWLEDGE)
    assert alarms(report) == ["error package/import-fails"]
    assert (report.findings[0].entries, report.findings[0].probe) == (("numba/numpy-too-new",), None)
