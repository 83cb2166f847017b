"""Inputs as clouds, schedulers, installers and people have them: each is judged for what it does, or named."""

from pathlib import Path

import pytest

from envaudit import api
from envaudit.audit.assumptions import parse_driver, parse_gpus
from envaudit.knowledge import load_knowledge
from envaudit.model.errors import InputError
from tests.support import alarms

CPU = "https://download.pytorch.org/whl/cpu"
LISTED = "GPU 0: NVIDIA H100 (UUID: GPU-1234abcd-1234-1234-1234-123456789abc)\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Writes the files, and judges the first few."""
    monkeypatch.chdir(tmp_path)
    Path(".git").mkdir()

    def check(files, inputs=1, gpus=("H100",), driver="570", **options):
        for name, text in files.items():
            Path(name).write_text(text)
        return api.check(api.collect(files=list(files)[:inputs]), gpus=gpus, driver=driver, **options)

    return check


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("nvidia-h100-mega-80gb", [("9.0", None)]),
        ("nvidia-tesla-t4-vws", [("7.5", None)]),
        ("NVIDIA-A10G-SHARED", [("8.6", None)]),
        ("gpu_8x_a100_80gb_sxm4", [("8.0", 8)]),
        ("gpu:h100:8(S:0,1),gpu:v100l:2(S:0-1)", [("9.0", 8), ("7.0", 2)]),
        ("gres/gpu:a100=4", [("8.0", 4)]),
        ("a100_3g.20gb", [("8.0", None)]),
        ("v100-32", [("7.0", None)]),
        ("HGX B200", [("10.0", None)]),
        ("DGX Spark", [("12.1", None)]),
        ("NVIDIA A100-SXM4-40GB, 40960 MiB", [("8.0", None)]),
        (LISTED, [("9.0", None)]),
        ("8.0;9.0a+PTX", [("8.0", None), ("9.0", None)]),
    ],
)
def test_gpus_as_clouds_and_schedulers_name_them(typed, expected):
    assert [(each.gpu.capability, each.number) for each in parse_gpus([typed], load_knowledge().matrices)] == expected


def test_a_digit_too_many_is_no_newer_driver():
    with pytest.raises(InputError, match="not a driver version"):
        parse_driver("5355")


@pytest.mark.parametrize(
    ("typed", "meant"), [("torch", "torch"), ("cuda", "cuda"), ("cuDNN", "cudnn"), ("nccl", "distributed")]
)
def test_a_part_of_the_stack_stands_for_no_other_feature(check, typed, meant):
    report = check({"r.txt": "torch==2.6.0\n"}, gpus=["P100"], uses=[typed])
    assert (list(report.workload.uses), report.verdict) == ([meant], "warn")


@pytest.mark.parametrize(
    "files",
    [
        {"r.txt": f"--extra-index-url {CPU}\ntorch==2.6.0\n"},
        {"r.txt": f"--index-url {CPU}\n--extra-index-url https://pypi.org/simple\ntorch==2.6.0\n"},
        {"r.txt": f"-f {CPU}/torch_stable.html\ntorch==2.2.2\n"},
        {"Dockerfile": f"FROM python:3.11\nENV PIP_EXTRA_INDEX_URL={CPU}\nRUN pip install torch==2.6.0\n"},
        {
            "Dockerfile": "FROM python:3.11\nCOPY pip.conf /etc/\nRUN pip install torch==2.6.0\n",
            "pip.conf": f"[global]\nindex-url = {CPU}\n",
        },
        {"pyproject.toml": f'[project]\ndependencies = ["torch==2.6.0"]\n[[tool.pdm.source]]\nurl = "{CPU}"\n'},
    ],
)
def test_a_cpu_index_outranks_pypi(check, files):
    assert [each.rule for each in check(files).findings if each.severity == "error"] == ["torch/cpu-only"]


@pytest.mark.parametrize(
    "files",
    [
        {"r.txt": f"--extra-index-url {CPU}\ntorch==2.6.0+cu124\n"},
        {"r.txt": "torch>=2.4\ntorch==2.6.0\nnumpy==1.26.4\nnumpy<2\n"},
        {
            "Dockerfile": "FROM python:3.11\nCOPY . /app\nRUN pip install torch==2.6.0\n",
            "pip.conf": f"[global]\nindex-url = {CPU}\n",
        },
        {"Dockerfile": "FROM amazonlinux:2023\nRUN pip install torch==2.8.0\n"},
        {"Dockerfile": "FROM ubuntu:18.04\nRUN pip install torch==2.5.1\n"},
        {"p.txt": "Package Version\n------- -------\ntorch 2.6.0+cu124\nnumpy is the one that I suspect.\n"},
    ],
)
def test_their_sound_neighbours_pass(check, files):
    assert check(files).verdict == "pass"


@pytest.mark.parametrize("base", ["centos:7", "nvidia/cuda:11.8.0-runtime-ubuntu18.04", "amazonlinux:2"])
def test_an_old_distribution_cannot_install_a_new_torch(check, base):
    report = check({"Dockerfile": f"FROM {base}\nRUN pip install torch==2.8.0\n"})
    assert alarms(report) == ["error host/glibc-too-old"]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("torch==2.6.0\ntorch>=2.7\n", "p.txt:1"),
        ("torch==2.6.0\nnumpy>=2\nnumpy==1.26.4\n", "p.txt:3"),
        ("Package Version\n------- -------\ntorch 2.6.0\ntriton x.2.0\n", "p.txt:4"),
        ("$ pip freeze\nnumpy=2.0.0\ntorch==2.2.0\n", "p.txt:2"),
        ("$ pip freeze\ntorch==2.2.0\nxformers=0.0.20\n", "p.txt:3"),
        ("name, driver_version\nNVIDIA H100, 570.124.06\nNVIDIA B200\n", "p.txt:3"),
        ("NVIDIA H100, 570.124.06\nNVIDIA B200; 570.124.06\n", "p.txt:2"),
        (LISTED + "GPU 1: NVIDIA B200 (UUI\n", "p.txt:2"),
    ],
)
def test_a_contradiction_or_a_damaged_end_of_a_list_is_named(check, text, place):
    report = check({"p.txt": text})
    assert report.verdict == "unknown"
    assert any(each.asked and place in each.needs for each in report.undecided)


@pytest.mark.parametrize(
    ("prompt", "model", "torch", "verdict"),
    [
        ("", "TCC", "2.6.0", "fail"),
        ("PS C:\\Users\\ana> nvidia-smi -q\n", "WDDM", "2.6.0", "fail"),
        ("PS C:\\Users\\ana> wsl nvidia-smi -q\n", "WDDM", "2.6.0", "unknown"),
        ("", "WDDM", "2.6.0", "unknown"),
        ("", "WDDM", "2.6.0+cu124", "pass"),
        ("", "N/A", "2.6.0", "pass"),
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        "name, driver_version, driver_model.current\nNVIDIA RTX A6000, 560.94, {}\n",
        "NVSMI LOG\nDriver Version : 560.94\nGPU 00000000:01:00.0\n    Product Name : NVIDIA RTX A6000\n"
        "    Driver Model\n        Current : {}\n",
    ],
    ids=["csv", "query"],
)
def test_windows_driver_model_decides_what_pypi_serves(check, form, prompt, model, torch, verdict):
    files = {"smi.txt": prompt + form.format(model), "r.txt": f"torch=={torch}\n"}
    assert check(files, inputs=2, gpus=(), driver=None).verdict == verdict
