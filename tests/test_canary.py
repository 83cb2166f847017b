"""A secret is planted in every kind of input, and sought in every format of every command."""

import json
import os
from pathlib import Path

import pytest

from envaudit import report
from envaudit.fleet.diff import formats as diff_formats
from envaudit.fleet.formats import FORMATS as FLEET_FORMATS
from envaudit.report import explanation, lookup
from tests.support import run
from tests.test_secrets import PRINTED

SECRET = "Zq8Canary1y2z3ab"
INDEX = f"https://deploy:{SECRET}@mirror.example/{SECRET}/whl/cu130"
WHEEL = f"{INDEX}/torch-2.9.1%2Bcu130-cp311-cp311-manylinux_2_28_x86_64.whl?sig={SECRET}"
LINES = [line.format(*[SECRET] * 4) for line in PRINTED]
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
TARGET = ("--gpu", "T4", "--driver", "535")
VARIABLES = {"HF_TOKEN": SECRET, "TORCH_HUB_TOKEN": SECRET, "TRITON_THING": SECRET, "PYTORCH_INDEX": INDEX}
SNAPSHOT = {
    "host": {"name": "n1", "variables": VARIABLES},
    "torch": {"version": "2.9.1+cu130"},
    "distributions": [{"name": "torch", "version": "2.9.1+cu130", "url": WHEEL}],
    "probe": [{"name": "import", "outcome": "failed", "text": LINES[0], "output": "\n".join(LINES)}],
    "unread": {f"{INDEX}/base.txt": f"{INDEX}/base.txt was not fetched"},
}
FILES = {
    "requirements.txt": f"-i {INDEX}\n-f {INDEX}/\ntorch==2.9.1\nx @ git+{INDEX}/x.git@main\n-e git+{INDEX}#egg=y\n",
    "wheel.txt": f"torch @ {WHEEL}\n{INDEX}/other.tar.gz\n",
    "unread.txt": f"torch==2.9.1\n-r {INDEX}/base.txt\n-c {INDEX}\n--password {SECRET}\ntorchvision @@ {INDEX}\n"
    f"numpy=={INDEX}\n--index-urll {INDEX}\nHF_TOKEN={SECRET}\n",
    "environment.yml": f"name: a\nchannels:\n  - https://conda.example/t/{SECRET}/main\ndependencies:\n"
    f"  - https://conda.example/{SECRET}::pytorch=2.5.1\n  - pip:\n    - -r {INDEX}/r.txt\nvariables:\n  A: {SECRET}\n",
    "conda-list.txt": "# packages in environment at /opt/conda:\n#\n# Name Version Build Channel\n"
    f"pytorch 2.5.1 py3.11_cuda12.4_cudnn9.1.0_0 https://conda.example/t/{SECRET}/main\n",
    "uv.lock": 'version = 1\nrequires-python = ">=3.11"\n[[package]]\nname = "torch"\nversion = "2.9.1+cu130"\n'
    f'source = {{ registry = "{INDEX}" }}\nwheels = [{{ url = "{WHEEL}" }}]\n',
    "poetry.lock": f'[[package]]\nname = "torch"\nversion = "2.9.1+cu130"\n[package.source]\n'
    f'type = "url"\nurl = "{WHEEL}"\n'
    '[metadata]\nlock-version = "2.0"\npython-versions = "^3.11"\ncontent-hash = "0"\n',
    "Dockerfile": f"FROM nvidia/cuda:13.0.0-base-ubuntu24.04\nARG T={SECRET}\nENV PIP_INDEX_URL={INDEX} TORCH_X=$T "
    f"NVIDIA_API_KEY=$T\nRUN pip install torch==2.9.1 x==$T -r {INDEX}/r.txt\nRUN pip install $(curl -u a:$T {INDEX})\n"
    "RUN pip install -r /$T/r.txt\n",
    "snapshot.json": json.dumps({"schema_version": 1, "environment": SNAPSHOT}),
    "wrong.json": json.dumps({"schema_version": 1, "environment": {"gpus": INDEX}}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def printed(*arguments, formats):
    """All that the command prints in these formats, which must hold no secret and show no fault."""
    runs = [run(*arguments, "--format", name) for name in formats]
    text = "".join(done.stdout + done.stderr for done in runs)
    assert [line for line in text.splitlines() if SECRET.lower() in line.lower()] == [], arguments
    assert "a fault in envaudit itself" not in text
    return text


def every_command(*source):
    checked = printed("check", *source, *TARGET, "--verbose", formats=report.FORMATS)
    printed("fix", *source, *TARGET, formats=("text", "json"))
    printed("matrix", *source, *TARGET, formats=lookup.FORMATS)
    printed("explain", NO_KERNEL, *source, *TARGET, "--verbose", formats=explanation.FORMATS)
    Path("collected.json").write_text(printed("collect", *source, formats=("json",)))
    return checked


@pytest.mark.parametrize("name", FILES)
def test_in_a_file(name):
    write({**FILES, "other.txt": "torch==2.6.0\n"})
    assert ("verdict" in every_command("--from", name)) == (name != "wrong.json")
    printed("diff", name, "other.txt", "--verbose", formats=diff_formats.FORMATS)
    printed("fleet", name if name.endswith(".json") else "collected.json", "--verbose", formats=FLEET_FORMATS)


def test_in_an_image_s_files_and_configuration():
    site = "bundle/rootfs/usr/lib/python3.11/site-packages"
    process = {"env": [f"{name}={value}" for name, value in VARIABLES.items()], "args": ["python3", "--key", SECRET]}
    write(
        {
            "bundle/config.json": json.dumps({"ociVersion": "1.0.0", "process": process, "root": {"path": "rootfs"}}),
            "bundle/rootfs/usr/bin/python3.11": "",
            "bundle/rootfs/usr/lib/python3.11/os.py": "",
            f"{site}/torch/__init__.py": "",
            f"{site}/torch/version.py": "__version__ = '2.9.1+cu130'\ncuda = '13.0'\n",
            f"{site}/torch-2.9.1.dist-info/METADATA": f"Name: torch\nVersion: 2.9.1\nRequires-Dist: triton @ {WHEEL}\n",
            f"{site}/torch-2.9.1.dist-info/direct_url.json": json.dumps({"url": WHEEL, "archive_info": {}}),
        }
    )
    os.chmod("bundle/rootfs/usr/bin/python3.11", 0o755)
    os.symlink("python3.11", "bundle/rootfs/usr/bin/python3")
    assert "https://mirror.example/***/torch-2.9.1" in every_command("--root", "bundle")


def test_in_a_site_s_matrices():
    header = "torch,os,machine,cuda,index,architectures,cudnn,confidence,source"
    row = f"2.9.1,linux,x86_64,12.1,{INDEX},sm_37 sm_75,9.10.2,read,our own build"
    write({"site/torch_builds.csv": f"{header}\n{row}\n", "r.txt": "torch==2.9.1+cu130\n"})
    asked = ("--matrices", "site", "--from", "r.txt", "--gpu", "T4", "--driver", "535")
    printed("check", *asked, formats=report.FORMATS)
    assert "mirror.example/YOUR-TOKEN/whl/cu130" in printed("matrix", *asked, formats=lookup.FORMATS)


def test_in_code():
    write({"a.py": f"import torch\nlogin('{SECRET}'); torch.compile(f)\n", "b.py": f"login('{SECRET}' torch\n"})
    assert "a.py" in printed("check", "--example", "healthy", "--code", ".", "--verbose", formats=report.FORMATS)


@pytest.mark.parametrize("redact", [(), ("--redact",)])
def test_in_a_log(redact):
    for start in range(0, len(LINES), 8):
        write({"train.log": "\n".join([*LINES[start : start + 8], NO_KERNEL])})
        assert "***" in printed("explain", "--log", "train.log", "--verbose", *redact, formats=explanation.FORMATS)
