import ast
import re
from pathlib import Path

import pytest

import envaudit
from envaudit.knowledge.data import data_folder, read_rows
from envaudit.knowledge.packages import FOLLOWERS, PACKAGES, comes_with_torch, known_package
from envaudit.model.versions import normalise

ROLES = [
    *("torch", "part", "selector", "companion", "extension", "library"),
    *("cuda-wheel", "toolkit", "runtime", "framework", "other"),
]
CHOICES = {
    "role": ROLES,
    "with_torch": ["", "follows", "comes"],
    "sign_of": ["", "windows", "macos", "conda"],
    "on_failure": ["", "raises", "warns", "optional"],
    **dict.fromkeys(["tagged", "version_needed", "import_checked", "loads_at_import"], ("", "yes")),
}


def test_every_row_is_well_formed_and_listed_once():
    rows = read_rows(data_folder() / "packages.csv")
    assert [row["package"] for row in rows] == [normalise(name) for name in PACKAGES]
    for row in rows:
        assert [column for column, choices in CHOICES.items() if row[column] not in choices] == [], row
        assert row["source"].startswith("https://"), row
        assert bool(row["main_modules"]) == bool(row["on_failure"]), row
        re.compile("|".join(row[column] for column in ("main_modules", "cuda_modules", "extra_modules")))


def test_the_other_tables_agree_with_it():
    paired = {row["package"] for row in read_rows(data_folder() / "companions.csv")}
    built = {row["package"] for row in read_rows(data_folder() / "source_builds.csv")}
    assert set(FOLLOWERS) <= paired
    assert {known_package(name).role for name in paired | built} == {"companion", "extension"}


@pytest.mark.parametrize(
    ("name", "comes"),
    [
        ("nvidia-nccl-cu12", True),
        ("nvidia-cublas", True),
        ("pytorch-triton-rocm", True),
        ("pytorch-cuda", True),
        ("triton-windows", False),
        ("nvidia-cudnn-frontend", False),
        ("nvidia-cuda-nvcc-cu12", False),
        ("nvidia-cutlass-dsl", False),
        ("nvidia-curobo", False),
    ],
)
def test_only_what_torch_requires_comes_with_it(name, comes):
    assert comes_with_torch(name) == comes


def test_no_list_of_packages_stands_in_the_source():
    lists = []
    for file in Path(envaudit.__file__).parent.rglob("*.py"):
        if file.match("entries/components.py"):  # its lists are the words of the entry format
            continue
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
                texts = [each.value for each in node.elts if isinstance(each, ast.Constant)]
                if len([text for text in texts if isinstance(text, str) and known_package(text).role]) >= 3:
                    lists.append(f"{file}:{node.lineno}")
    assert lists == []
