"""pyproject.toml."""

import pytest

from envaudit.model.errors import InputError
from envaudit.model.snapshot import Host
from envaudit.text import read_inputs
from envaudit.text.project import poetry_specifier
from tests.text.samples import read

INDEX = "https://download.pytorch.org/whl"
HEAD = '[project]\nname = "app"\ndescription = """\nTrains <b>things</b>.\n"""\n'
PINNED = HEAD + 'dependencies = [\n  "numpy>=2",\n  "torch==2.6.0",\n]\n'


def uv_index(build, more="explicit = true"):
    return f'[[tool.uv.index]]\nname = "{build}"\nurl = "{INDEX}/{build}"\n{more}\n'


def test_pins_ranges_and_lines():
    found = read(PINNED)
    assert (found.packages, found.ranges, found.unread) == ({"torch": "2.6.0"}, {"numpy": ">=2"}, {})
    assert (found.source, found.locations["torch"].line, found.torch.installer) == ("pyproject", 8, "pip")
    assert read(f"Mine is:\n```toml\n{PINNED}```\nThanks.").packages == found.packages


def test_extras_and_groups_count_as_installed():
    extras = '[project.optional-dependencies]\nimages = ["torchvision==0.21.0"]\nall = ["app[images]"]\n'
    groups = '[dependency-groups]\nfast = ["xformers==0.0.29"]\ndev = [{include-group = "fast"}]\n'
    assert read(PINNED + extras + groups).packages == {"torch": "2.6.0", "torchvision": "0.21.0", "xformers": "0.0.29"}


@pytest.mark.parametrize(
    ("tables", "build"),
    [
        (uv_index("cpu"), None),
        (uv_index("cu118", ""), "11.8"),
        (uv_index("cpu") + '[tool.uv.sources]\ntorch = {index = "cpu"}', "cpu"),
        (f'[tool.uv]\nextra-index-url = ["{INDEX}/cu126"]', "12.6"),
    ],
)
def test_uvs_indexes(tables, build):
    torch = read(PINNED + tables).torch
    assert (torch.cuda or torch.accelerator) == build


def test_uvs_sources_by_marker():
    linux, others = "sys_platform == 'linux'", "sys_platform != 'linux'"
    sources = f'torch = [{{index = "cu126", marker = "{linux}"}}, {{index = "cpu", marker = "{others}"}}]'
    text = f"{PINNED}{uv_index('cpu')}{uv_index('cu126')}[tool.uv.sources]\n{sources}"
    assert (read(text).torch.cuda, read(text, platform=Host(os="windows")).torch.accelerator) == ("12.6", "cpu")


@pytest.mark.parametrize(("names", "cuda"), [(("cpu", "cu126"), "12.6"), (("cpu", "cu118", "cu126"), None)])
def test_extras_that_choose_a_build(names, cuda):
    extras = "".join(f'{name} = ["torch==2.6.0"]\n' for name in names)
    sources = ", ".join(f'{{index = "{name}", extra = "{name}"}}' for name in names)
    indexes = "".join(map(uv_index, names))
    found = read(f"{HEAD}[project.optional-dependencies]\n{extras}{indexes}[tool.uv.sources]\ntorch = [{sources}]")
    assert (found.torch.version, found.torch.cuda, "torch.cuda" in found.unknown) == ("2.6.0", cuda, not cuda)


def test_poetrys_tables():
    found = read(f"""
        [tool.poetry.dependencies]
        python = "^3.10"
        torch = [{{version = "2.6.0", source = "gpu", platform = "linux"}}, {{version = "2.2.2", platform = "darwin"}}]
        numpy = "^1.26"
        tomli = {{version = "2.0.1", python = "<3.10"}}
        xformers = {{git = "https://example.com/xformers.git"}}
        [tool.poetry.group.images.dependencies]
        torchvision = "0.21.0"
        [[tool.poetry.source]]
        name = "gpu"
        url = "{INDEX}/cu118"
        priority = "explicit"
    """)
    assert (found.packages, found.torch.cuda) == ({"torch": "2.6.0", "torchvision": "0.21.0"}, "11.8")
    assert (found.ranges, list(found.unread)) == ({"numpy": ">=1.26,<2"}, ["input:6"])


def test_a_poetry_source_for_a_standard_dependency():
    tables = (
        f'[tool.poetry.dependencies]\ntorch = {{source = "x"}}\n[[tool.poetry.source]]\nname = "x"\nurl = "{INDEX}/cpu"'
    )
    torch = read(f'{PINNED}{tables}\npriority = "explicit"').torch
    assert (torch.version, torch.accelerator) == ("2.6.0", "cpu")


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [("^0.2.3", ">=0.2.3,<0.3"), ("~2.1", ">=2.1,<2.2"), ("2.*", "==2.*"), ("*", ""), (">= 1, < 2", ">=1,<2")],
)
def test_poetrys_constraints(constraint, specifier):
    assert poetry_specifier(constraint) == specifier


def test_dynamic_dependencies(tmp_path):
    dynamic = HEAD + 'dynamic = ["dependencies"]\n'
    assert list(read(dynamic).unread) == ["input:6"]
    (tmp_path / "pyproject.toml").write_text(dynamic + '[tool.setuptools.dynamic]\ndependencies = {file = ["r.txt"]}')
    (tmp_path / "r.txt").write_text("torch==2.6.0")
    found = read_inputs([str(tmp_path / "pyproject.toml")])
    assert (found.packages, found.unread) == ({"torch": "2.6.0"}, {})


def test_an_extra_pins_what_the_project_leaves_open():
    extras = '[project.optional-dependencies]\ncpu = ["torch==2.7.1+cpu"]\ncuda = ["torch==2.7.1+cu128"]'
    assert read(PINNED.replace("==2.6.0", "~=2.7.0") + extras).torch.version == "2.7.1+cu128"


def test_a_dependency_in_a_folder_brings_its_own(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/pyproject.toml").write_text(PINNED)
    (tmp_path / "pyproject.toml").write_text('[tool.poetry.dependencies]\nlib = {path = "lib"}\nx = {path = "gone"}')
    found = read_inputs([str(tmp_path / "pyproject.toml")])
    assert (found.torch.version, list(found.unread)) == ("2.6.0", [f"{tmp_path}/pyproject.toml:3"])


def test_what_is_wrong_is_named():
    assert read(PINNED.replace(">=2", "=2")).unread == {"input:7": "it is not a valid requirement"}
    with pytest.raises(InputError, match="cut short or is not valid TOML"):
        read(PINNED[:-3])
    with pytest.raises(InputError, match="not laid out"):
        read(HEAD + 'dependencies = "torch"')
