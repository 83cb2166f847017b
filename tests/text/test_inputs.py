"""Snapshots, several inputs at once, and bad input."""

import json
import os
import subprocess
import sys

import pytest

from envaudit.model.documents import snapshot_document
from envaudit.model.errors import InputError
from envaudit.text import read_inputs, read_text
from tests.support import environment, run, run_json
from tests.text.samples import FOLDER, NAMES, sample, text_of

NODE = environment(
    host={"name": "node-17", "os": "linux"},
    python={"version": "3.10.12"},
    driver={"version": "535.104.05", "cuda": "12.2", "cuda_status": 802},
    gpus=[{"name": "Tesla T4", "faults": ["lost"]}],
    torch={"version": "2.4.0+cu121", "cuda": "12.1", "architectures": ["sm_75"]},
    cudnn={"version": "9.1.0"},
    packages={"torch": "2.4.0+cu121", "torchvision": "0.19.0", "nvidia-cudnn-cu12": "9.1.0.70", "triton": "3.0.0"},
    packages_complete=True,
    distributions=[{"name": "torch", "version": "2.4.0+cu121"}, {"name": "torchvision", "version": "0.19.0"}],
    binaries={},
    damage={},
    source="live",
    absent=["toolkit.version"],
    unknown={"gpus.0.capability": "it is lost", "torch.cxx11_abi": "unreadable"},
    origins={"torch": "version.py", "torch.architectures": "libtorch_cuda.so", "driver.cuda": "NVML"},
)
STORED = json.dumps(snapshot_document(NODE), indent=2)


@pytest.fixture
def merged(tmp_path):
    def merged(*texts):
        paths = [tmp_path / str(index) for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        return read_inputs(list(map(str, paths)))

    return merged


def test_a_snapshot_or_report_comes_back_as_stored(merged):
    assert merged(STORED) == NODE
    assert merged(json.dumps({**snapshot_document(NODE), "findings": [{"summary": "No devices were found"}]})) == NODE
    assert merged("Mine:\n" + "".join(f"> {line}\n" for line in f"```json\n{STORED}\n```".splitlines())) == NODE


@pytest.mark.parametrize("name", NAMES)
def test_what_was_read_survives_a_snapshot_and_a_repeat(name, merged):
    stored = json.dumps(snapshot_document(sample(name)))
    assert merged(stored) == sample(name)
    assert merged(stored, stored) == sample(name)


def test_a_snapshot_loads_no_reader(tmp_path):
    (tmp_path / "node.json").write_text(STORED)
    script = "import sys; from envaudit.text import read_inputs; read_inputs(['node.json']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert [name for name in modules if "envaudit.text." in name or name in ("yaml", "packaging")] == [
        "envaudit.text.stored"
    ]


def test_another_driver_and_gpus_replace_all_that_was_known_of_the_old(merged):
    result = merged(STORED, text_of("smi-table.txt"))
    assert (result.driver, result.gpus) == (sample("smi-table.txt").driver, sample("smi-table.txt").gpus)
    assert result.unknown.keys() == {"torch.cxx11_abi"}
    assert "driver.cuda" not in result.origins
    assert (result.torch, result.binaries, result.host.name) == (NODE.torch, NODE.binaries, "node-17")


def test_another_torch_takes_its_libraries_and_binaries_with_it(merged):
    result = merged(STORED, "torch==2.7.1")
    assert (result.torch.version, result.torch.cuda, result.torch.architectures) == ("2.7.1", None, None)
    assert result.packages == {"torch": "2.7.1", "torchvision": "0.19.0"}
    assert [each.name for each in result.distributions] == ["torchvision"]
    assert (result.binaries, result.damage, result.cudnn.version, result.packages_complete) == (None, None, None, False)
    assert "torch.architectures" not in result.origins and "torch.cxx11_abi" not in result.unknown
    assert result.driver == NODE.driver


def test_a_listing_of_the_same_torch_keeps_what_is_known_of_it(merged):
    result = merged(STORED, "torch   2.4.0\ntorchvision   0.19.0")
    assert (result.torch, result.packages, result.binaries) == (NODE.torch, NODE.packages, NODE.binaries)


@pytest.mark.parametrize(("line", "available"), [("nvidia-nccl-cu12 2.18.1", None), ("numpy 2.0.0", True)])
def test_that_torch_started_is_forgotten_with_a_library_that_it_loaded(merged, line, available):
    dump = "PyTorch version: 2.4.0+cu121\nIs debug build: False\nIs CUDA available: True\n"
    dump += "Versions of relevant libraries:\n[pip3] numpy==1.26.4\n[pip3] nvidia-nccl-cu12==2.20.5\n"
    assert merged(dump, f"Package Version\n------- -------\n{line}\n").torch.cuda_available is available


def test_a_later_snapshot_wins_even_with_less_detail(merged):
    later = json.dumps(snapshot_document(environment(torch={"version": "2.4.0"})))
    assert merged(STORED, later).torch == environment(torch={"version": "2.4.0"}).torch


def test_an_unpinned_requirement_leaves_torch_undecided(merged):
    result = merged(STORED, "torch>=2.6")
    assert (result.torch.version, "torch" in result.packages) == (None, False)
    assert "does not pin it" in result.unknown["torch"]


def test_a_file_that_does_not_name_torch_leaves_it_alone(merged):
    result = merged(STORED, "transformers==4.44.2")
    assert (result.torch, "torch" in result.unknown) == (NODE.torch, False)


def test_a_complete_list_replaces_the_packages(merged):
    assert merged(STORED, text_of("pip-list.txt")).packages == sample("pip-list.txt").packages


def test_what_is_found_later_is_no_longer_absent(merged):
    assert merged(STORED, text_of("nvcc.txt")).absent == ()
    without = "Package Version\n--- ---\npip 24.2"
    assert merged(without, "torch==2.7.1").absent == ()
    assert (merged(STORED, without).torch.version, merged(STORED, without).absent) == (
        None,
        ("toolkit.version", "torch"),
    )


def test_a_cut_name_is_completed_from_an_earlier_listing(merged):
    assert merged(text_of("smi-list.txt"), text_of("smi-table.txt")).gpus[1].name == "NVIDIA RTX 6000 Ada Generation"


def test_markers_are_read_for_the_host_and_python_of_any_input(merged):
    windows = json.dumps(snapshot_document(environment(host={"os": "windows"})))
    assert merged(text_of("requirements.txt"), windows).torch.version == "2.2.2"
    assert merged(STORED, text_of("uv.lock")).packages["numpy"] == "2.2.6"


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"torch==2.7.1\n")
    os.close(writer)
    assert read_inputs([f"/dev/fd/{reader}"]).torch.version == "2.7.1"
    os.close(reader)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n\n", "is empty"),
        ("import torch\nfrom torch import nn\nx = 1\nprint('PyTorch version:', torch.__version__)", "no known kind"),
        ('if "Failed to initialize NVML: Unknown Error" in output:\n    pass', "no known kind"),
        ("epoch 1 loss 0.52\nepoch 2 loss 0.41\nlr 0.001\n", "no known kind"),
        ("I installed torch 2.1.0 and my GPU is not found.\nThanks", "no known kind"),
        ("SELECT name\nFROM users\n", "no known kind"),
        ("name,age\nAna,31\n", "no known kind"),
        ("dependencies:\n  flutter:\n    sdk: flutter\n", "no known kind"),
        ('{"loss": 0.4}', "no schema_version"),
        ('{"schema_version": 2, "environment": {}}', "upgrade envaudit"),
        ('{"schema_version": 1, "environment": {"gpus": 3}}', "environment.gpus must be a list"),
        (STORED[:200], "cut short"),
        (STORED + STORED, "more than one JSON document"),
        ('{"schema_version": 1, "environment": ' + "[" * 100_000, "nested too deeply"),
        (text_of("uv.lock")[:-40], "input:44: this lock file is cut short"),
        ('[[package]]\nversion = "1"', "input:2: this entry of the lock file has no valid name"),
        ('[[package]]\nname = "serde"\nversion = "1.0.0"\nsource = "registry+https://example.com"', "not laid out as"),
        ("dependencies:\n  - python\n  - pip: [a\n", "is not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input(text, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read_text(text, "input")
    assert str(raised.value).startswith("input") and "\n" not in str(raised.value)


def test_unreadable_paths_and_the_size_limit(tmp_path, monkeypatch):
    for paths, cause in (
        ([tmp_path / "gone"], "No such file"),
        ([tmp_path], "Is a directory"),
        (["-", "-"], "only once"),
    ):
        with pytest.raises(InputError, match=cause):
            read_inputs(list(map(str, paths)))
    monkeypatch.setattr("envaudit.text.MAX_INPUT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        read_inputs(["/dev/zero"])


ADDRESS = "https://ana:hunter2@example.com/t/hunter2"


@pytest.mark.parametrize(
    "text",
    [
        f"-i {ADDRESS}/cu121\n--extra-index-url {ADDRESS}\ntorch==2.3.1",
        f"torch @ {ADDRESS}/torch.tar.gz?key=hunter2\n-e git+{ADDRESS}#egg=app\n-r {ADDRESS}/more.txt",
        f"torch @ {ADDRESS}/torch-2.3.1-cp311-cp311-linux_x86_64.whl?key=hunter2",
        f"torch>=2 {ADDRESS}\nnumpy==1.26.4",
        f"pytorch  2.1.0  py3.9_cpu_0  {ADDRESS}",
        "pytorch  2.1.0  py3.9_cpu_0  https://ana:hunter2@example.com",
        f"@EXPLICIT\n{ADDRESS}/linux-64/pytorch-2.1.0-py3.9_cpu_0.conda",
        f"dependencies:\n  - {ADDRESS}::pytorch=2.1.0=cpu_0\n  - pip:\n    - -i {ADDRESS}",
        f"dependencies:\n  - python\n  - [{ADDRESS}: : x",
        f'[[package]]\nname = "torch"\nversion = "2.3.1"\nsource = {{ registry = "{ADDRESS}" }}',
        f'[[package]]\nname = "torch"\n"{ADDRESS}" = 1\n"{ADDRESS}" = 2',
        f"FROM ana:hunter2@example.com/app:1\nENV KEY=hunter2\nRUN pip install torch -i {ADDRESS} -r {ADDRESS}",
    ],
)
def test_credentials_go_nowhere(text):
    try:
        output = json.dumps(snapshot_document(read_text(text, "input")))
    except InputError as error:
        output = str(error)
    assert "input" in output and "hunter2" not in output


def test_the_command_judges_a_paste_on_standard_input():
    report = run_json("check", "--from", "-", "--gpu", "RTX 5090", "--driver", "570", input=text_of("requirements.txt"))
    assert report["verdict"] == "fail"
    assert "gpu/no-kernels" in [finding["rule"] for finding in report["findings"]]


def test_the_command_refuses_unknown_text():
    done = run("check", "--from", FOLDER / "nvcc.txt", "--from", "-", input="hello there")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "standard input is text of no known kind" in done.stderr
