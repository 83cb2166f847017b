import json
import shutil
from dataclasses import replace

import jsonschema
import pytest
from rich.cells import cell_len

from envaudit import api
from envaudit.fleet.diff import compare
from envaudit.fleet.diff.formats import render
from envaudit.model.documents import read_environment
from tests import installs
from tests.fleet.nodes import B200, CUDA_13, HOSTILE, OLD_DRIVER, hostile_node, node
from tests.support import run, run_json


def diff(a, b):
    return compare(read_environment(a), read_environment(b), api.load_knowledge())


def blamed(comparison):
    return {each.fact: each.rules for each in comparison.differences if each.rules}


@pytest.mark.parametrize("order", [1, -1])
def test_the_one_difference_that_matters_comes_first(order):
    there = node("a", torch="2.2.2+cu121", packages={"attrs": "1", "numpy": "1.26.4", "tqdm": "1"})
    here = node("b", torch="2.2.2+cu121", packages={"attrs": "2", "numpy": "2.1.3", "tqdm": "2"}, driver=OLD_DRIVER)
    comparison = diff(*[there, here][::order])
    assert blamed(comparison) == {"packages.numpy": ("numpy/too-new",)}
    assert comparison.differences[0].fact == "packages.numpy"
    assert {"driver.version", "packages.attrs", "packages.tqdm"} < {each.fact for each in comparison.differences}


def test_both_halves_of_a_clash_are_named_and_errors_lead():
    there = node("a", torch="2.2.2+cu121", packages={"numpy": "2.1.3"})
    here = node("b", torch=CUDA_13, packages={"numpy": "2.1.2"}, driver=OLD_DRIVER, gpu=B200)
    comparison = diff(there, here)
    rules = blamed(comparison)
    assert rules["driver.version"] == ("driver/too-old",)
    assert rules["torch.version"] == ("driver/too-old", "numpy/too-new")
    assert "packages.numpy" not in rules and "gpus.name" not in rules
    assert (comparison.a.verdict, comparison.b.verdict, comparison.exit_status) == ("warn", "fail", 1)


def test_a_variable_can_be_the_difference():
    there, here = node("a"), node("b")
    there["environment"]["driver"]["cuda_status"], here["environment"]["driver"]["cuda_status"] = 0, 100
    there["environment"]["host"]["variables"] = {}
    here["environment"]["host"]["variables"] = {"CUDA_VISIBLE_DEVICES": "", "NCCL_DEBUG": "INFO"}
    comparison = diff(there, here)
    assert list(blamed(comparison)) == ["driver.cuda_status", "host.variables.CUDA_VISIBLE_DEVICES"]
    assert [(each.a, each.b) for each in comparison.differences[1:]] == [("none", ""), ("none", "INFO")]


def test_unknown_is_not_absent():
    there = node("a", packages={"tqdm": "4.67"})
    for complete, value in ((True, "none"), (False, None)):
        comparison = diff(there, node("b", packages_complete=complete))
        assert [(each.a, each.b) for each in comparison.differences if each.fact == "packages.tqdm"] == [
            ("4.67", value)
        ]
    assert "tqdm" not in render(comparison) and "1 fact known on one side only" in render(comparison)
    assert "packages.tqdm  4.67  unknown" in render(comparison, verbose=True)


def test_names_and_serial_numbers_are_no_difference():
    comparison = diff(node("a", gpu=B200), node("b", gpu=B200))
    assert (comparison.differences, comparison.shared[0].rule, comparison.exit_status) == ((), "gpu/no-kernels", 1)
    assert "alike in all that is known" in render(comparison)


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_text_stays_text(format):
    output = render(diff(node("a"), hostile_node("".join(HOSTILE))), format, verbose=True)
    assert output.replace("\n", "").isprintable()
    assert ("\\<img" in output) == (format == "markdown")


def test_the_command_compares_a_snapshot_with_a_paste(tmp_path):
    (tmp_path / "zebra.json").write_text(
        json.dumps(node("zebra", torch="2.6.0+cu124", packages={"torchvision": "0.21.0"}))
    )
    paste = "torch==2.6.0+cu124\ntorchvision==0.19.0\n"
    stored = run_json("diff", tmp_path / "zebra.json", "-", "--redact", input=paste)
    jsonschema.Draft202012Validator(run_json("schema", "diff")).validate(stored)
    assert stored["differences"][0]["fact"] == "packages.torchvision"
    assert "zebra" not in json.dumps(stored)
    done = run("diff", tmp_path / "zebra.json", "-", input=paste)
    assert done.returncode == 1
    assert done.stdout.index("change a finding") < done.stdout.index("Only in B")
    assert run("diff", tmp_path / "zebra.json", tmp_path / "gone").returncode == 2


@pytest.mark.real
def test_a_fault_that_only_the_files_show_is_traced_to_its_package(tmp_path):
    home = installs.copy("2.2", tmp_path / "venv")
    site = next(home.glob("lib/python*/site-packages"))
    for folder in (site / "nvidia/nccl", *site.glob("nvidia_nccl_cu12-*")):
        shutil.rmtree(folder)
    stored = run_json("diff", installs.install("2.2"), home)
    assert stored["b"]["verdict"] == "fail"
    assert [(each["fact"], each["b"]) for each in stored["differences"] if each["rules"]] == [
        ("packages.nvidia-nccl-cu12", "none")
    ]


def test_the_number_of_gpus_is_not_blamed_for_their_kind():
    compared = api.diff(api.collect(example="healthy"), api.collect(example="new-gpu"))
    rules = {each.fact: each.rules for each in compared.differences}
    assert rules["gpus.count"] == ()
    assert any("gpu/no-kernels" in each for each in rules.values())


@pytest.mark.parametrize("width", [40, 60, 80, 110])
def test_text_fits_the_width_and_loses_nothing(width):
    path = ":".join(f"/opt/software/modules/cuda/12.{minor}/lib64" for minor in range(6))
    a, b = (api.collect(example=name) for name in ("healthy", "new-gpu"))
    b = replace(b, host=replace(b.host, variables={"LD_LIBRARY_PATH": path, "CUDA_HOME": "/数据/工具" * 9}))
    text = api.render(api.diff(a, b, names=("x" * 200, "B")), width=width, verbose=True)
    assert [line for line in text.splitlines() if cell_len(line) > width] == []
    assert path in "".join(text.split())
