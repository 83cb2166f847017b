"""However a text was saved or quoted, it gives the same environment."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.model.errors import InputError
from envaudit.text import read_text
from tests.text.samples import NAMES, facts, read, sample, text_of


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines()))


COPIES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "fenced": lambda text: f"Here is mine:\n\n```text\n{text}```\n\nAny idea what is wrong?\n",
    "details": lambda text: f"<details>\n<summary>Environment</summary>\n\n~~~\n{text}~~~\n</details>",
    "quoted": each_line(lambda line: f"> {line}"),
    "quoted twice, in a fence": lambda text: each_line(lambda line: f"> > {line}")(f"```\n{text}```"),
    "indented": each_line(lambda line: f"    {line}"),
    "padded": each_line(lambda line: f"{line}  \t"),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0 "),
    "coloured": each_line(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "bash": lambda text: f"(train) ana@node-3:~/work$ cat notes\n{text}(train) ana@node-3:~/work$ \n",
    "powershell": lambda text: f"PS C:\\Users\\ana> type notes\n{text}PS C:\\Users\\ana>\n",
    "ci log": each_line(lambda line: f"2026-01-05T10:00:00.1234567Z {line}"),
    "json string": lambda text: json.dumps({"results": 1, "env": text}, indent=2),
    "notebook": lambda text: json.dumps({"text": text.splitlines(keepends=True)}, indent=1),
}
FLATTENABLE = ["collect-env.txt", "collect-env-2019.txt", "vllm.txt", "sglang.txt", "mmengine.txt", "detectron2.txt"]
FLATTENABLE += ["smi-table.txt", "smi-list.txt", "smi.xml", "nvcc.txt"]


@pytest.mark.parametrize("name", NAMES)
def test_quoting_changes_nothing(name):
    wanted = facts(sample(name))
    for how, change in COPIES.items():
        assert facts(read_text(change(text_of(name)), name)) == wanted, how


@pytest.mark.parametrize("name", FLATTENABLE)
def test_flattened_to_one_line(name):
    assert facts(read_text(" ".join(text_of(name).split()), name)) == facts(sample(name))


def test_flattened_package_lists():
    assert read("Package Version ------- ----- numpy 1.26.4 torch 2.2.0").packages == {
        "numpy": "1.26.4",
        "torch": "2.2.0",
    }
    assert read("numpy==1.26.4 torch==2.2.0").packages == {"numpy": "1.26.4", "torch": "2.2.0"}


def test_lines_are_counted_in_the_users_file():
    environment = read_text("Mine:\r\n```\r\n" + text_of("collect-env.txt"), "issue.md")
    places = {key: str(environment.locations[key]) for key in ("torch", "driver", "gpus", "packages.torchvision")}
    assert places == {
        "torch": "issue.md:4",
        "driver": "issue.md:25",
        "gpus": "issue.md:20",
        "packages.torchvision": "issue.md:41",
    }


def test_several_kinds_in_one_paste():
    parts = ["smi-table.txt", "smi-list.txt", "nvcc.txt", "pip-list.txt"]
    environment = read_text("".join(map(text_of, parts)), "all")
    assert [gpu.name for gpu in environment.gpus] == ["NVIDIA A100 80GB PCIe", "NVIDIA RTX 6000 Ada Generation"]
    assert (environment.driver.cuda, environment.toolkit.version) == ("12.8", "11.8.89")
    assert environment.torch.version == "2.4.1+cu118"
    assert environment.origins["toolkit"] == "nvcc -V in all"


@pytest.mark.parametrize("name", ["uv.lock", "environment.yml", "Dockerfile.txt", "requirements.txt", "conda-list.txt"])
def test_a_file_between_other_output_with_no_separator(name):
    environment = read_text(text_of("smi-table.txt") + text_of(name) + text_of("nvcc.txt"), name)
    assert (environment.torch, environment.packages) == (sample(name).torch, sample(name).packages)
    assert (environment.driver.version, environment.toolkit.version) == ("570.124.06", "11.8.89")


def test_what_was_seen_beats_what_is_declared():
    environment = read_text(f"{text_of('pip-list.txt')}\n```\n{text_of('requirements.txt')}```", "both")
    assert environment.torch.version == "2.4.1+cu118"
    assert not any(each.shadowed for each in environment.distributions)


@given(st.sampled_from(NAMES), st.sampled_from(NAMES), st.data())
def test_damaged_text_is_read_or_refused_in_one_line(first, second, data):
    one, other = text_of(first), text_of(second)
    cut, resume = data.draw(st.integers(0, len(one))), data.draw(st.integers(0, len(other)))
    text = one[:cut] + data.draw(st.text("\n \"'[]{}=:-$\\0", max_size=4)) + other[resume:]
    try:
        assert read_text(text, "input").source
    except InputError as error:
        assert str(error).startswith("input") and "\n" not in str(error)
