import subprocess
import sys
from pathlib import Path

import pytest

from envaudit.config import Config, TargetSpec, load_config
from envaudit.model.errors import InputError
from envaudit.model.report import Policy

WHOLE = """
[tool.envaudit]
fail-on = "warning"
strict = true
expect-gpus = 8
uses = ["compile"]
code = ["src"]
entries = ["ops/errors", "/etc/errors"]
matrices = ["ops/matrices"]
lang = "zh"
ignore = { "gpu/no-bf16" = "float16 there" }

[tool.envaudit.targets.training]
gpus = ["H100", "8.6"]
driver = 535

[tool.envaudit.targets."old pool"]
snapshot = "nodes/a.json"
"""


def write(file, text, encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode(encoding))
    return file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_key_is_read_with_paths_from_the_file(tmp_path, encoding):
    file = write(tmp_path / "pyproject.toml", WHOLE.replace("\n", "\r\n"), encoding)
    assert load_config(None, tmp_path / "deep/inside") == Config(
        Policy("warning", True, {"gpu/no-bf16": "float16 there"}, 8),
        ("compile",),
        (tmp_path / "src",),
        (tmp_path / "ops/errors", Path("/etc/errors")),
        (tmp_path / "ops/matrices",),
        "zh",
        (TargetSpec("training", ("H100", "8.6"), "535"), TargetSpec("old pool", snapshot=tmp_path / "nodes/a.json")),
        file,
    )


@pytest.mark.parametrize(
    "text",
    [
        "[tool.envaudit]\nstrict=true",
        "[tool]\nenvaudit.strict=true",
        '[ tool . "envaudit" ]\nstrict=true',
        "tool={envaudit={strict=true}}",
    ],
)
def test_any_spelling_of_the_table_is_found(tmp_path, text):
    write(tmp_path / "pyproject.toml", text)
    assert load_config(None, tmp_path).policy.strict


def test_a_given_file_needs_no_table_and_replaces_pyproject(tmp_path):
    write(tmp_path / "pyproject.toml", WHOLE)
    config = load_config(write(tmp_path / "ci/policy.toml", 'ignore = ["a/b"]'), tmp_path)
    assert config == Config(Policy(ignore={"a/b": ""}), file=tmp_path / "ci/policy.toml")


def test_the_search_passes_other_projects_and_ends_at_the_repository(tmp_path):
    write(tmp_path / "pyproject.toml", WHOLE)
    write(tmp_path / "member/pyproject.toml", "not even TOML")
    assert load_config(None, tmp_path / "member").lang == "zh"
    (tmp_path / "member/.git").mkdir()
    assert load_config(None, tmp_path / "member") == Config()


def test_no_parser_is_imported_for_a_file_without_settings(tmp_path):
    write(tmp_path / "pyproject.toml", '[project]\ndependencies = ["envaudit"]\n[tool.ruff]\n')
    program = "import sys; from envaudit.config import *; load_config(None, Path.cwd()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert "envaudit.config" in modules and not {"tomllib", "tomli"} & set(modules)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[tool.envaudit]\nfail_on = "error"', "unknown key tool.envaudit.fail_on; did you mean fail-on?"),
        ("zzz = 1", "unknown key zzz; the keys are fail-on, strict"),
        ('[targets.a]\ngpu = ["T4"]', "unknown key targets.a.gpu; did you mean gpus?"),
        ('fail-on = "note"', "fail-on must be one of error, warning, never, not 'note'"),
        ('strict = "yes"', "strict must be true or false"),
        ("expect-gpus = true", "expect-gpus must be a whole number"),
        ("expect-gpus = -1", "expect-gpus must be 0 or more"),
        ('uses = "compile"', "uses must be a list"),
        ('code = ["a\\u0000"]', "code must be a list"),
        ('ignore = {"a/b" = true}', "ignore.a/b must be the reason"),
        ('ignore = "a/b"', "ignore must be a table"),
        ("[targets.a]\ndriver = 550.90", "targets.a.driver must be text in quotes, not 550.9"),
        ("[targets.a]\ngpus = [8.6]", "targets.a.gpus must be a list of texts in quotes"),
        ("[targets.a]", "targets.a must be a named table with gpus, driver or snapshot"),
        ('targets = ["H100"]', "targets must be a table of named targets"),
        ("[tool]\nenvaudit = 1", "tool.envaudit must be a table"),
        ("[tool.ruff]", "has no [tool.envaudit] table"),
        ("strict = ", "is not valid TOML"),
        pytest.param("a = " + "[" * 5000, "is not valid TOML", id="deep"),
        pytest.param("#" * (5 << 20), "over the limit of 4 MB", id="large"),
    ],
)
def test_a_mistake_names_its_file_and_key(tmp_path, text, complaint):
    file = write(tmp_path / "policy.toml", text)
    with pytest.raises(InputError) as caught:
        load_config(file, tmp_path)
    assert str(caught.value).startswith(str(file)) and complaint in str(caught.value)


@pytest.mark.parametrize("name", ["missing.toml", "."])
def test_an_unreadable_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match="cannot read"):
        load_config(tmp_path / name, tmp_path)
