"""What is read from an image's settings and files, and the same from an unpacked root."""

import gzip
import json
import os
import subprocess
import sys

import pytest

from envaudit.machine.image import collect_image
from envaudit.machine.root import collect_root
from envaudit.model.errors import InputError
from envaudit.model.snapshot import Image
from tests.images import compat, docker_save, hard_link, link, oci, python, tar, torch, write_tree
from tests.support import clean_variables, run, run_json

SOUND = python() | torch()
COMPAT = "/usr/local/cuda/compat"


def conda(prefix, version):
    return (
        python(prefix)
        | torch(version, site=f"{prefix}/lib/python3.11/site-packages")
        | {f"{prefix}/conda-meta/history": ""}
    )


@pytest.mark.parametrize(
    ("settings", "version"),
    [
        ({}, "2.6.0"),
        ({"Env": ["PATH=/opt/conda/bin:/usr/local/bin"]}, "2.4.0"),
        ({"Cmd": ["/opt/conda/bin/python", "train.py"]}, "2.4.0"),
        ({"Entrypoint": ["/opt/nvidia/nvidia_entrypoint.sh"], "Cmd": ["/opt/conda/bin/python"]}, "2.4.0"),
        ({"WorkingDir": "/opt/conda", "Cmd": ["/bin/sh", "-c", "exec bin/python train.py"]}, "2.4.0"),
        ({"Entrypoint": ["conda", "run", "--no-capture-output", "-n", "train", "python", "a.py"]}, "2.5.1"),
        ({"Cmd": ["bash", "-lc", "conda activate train && python a.py"]}, "2.5.1"),
        ({"Cmd": ["bash", "-c", "source /opt/conda/bin/activate train; python a.py"]}, "2.5.1"),
        ({"Entrypoint": ["/start.sh"]}, "2.5.1"),
        ({"Entrypoint": ["/opt/conda/bin/torchrun", "a.py"]}, "2.4.0"),
        ({"Entrypoint": ["/supervisord"]}, "2.6.0"),
        ({"Env": ["PATH=/usr/bin:/usr/local/bin"], "Cmd": ["python3"]}, "2.6.0"),
        ({"Env": ["PATH=/usr/bin:/usr/local/bin"], "Cmd": ["python3", "a.py"]}, None),
    ],
)
def test_the_python_that_the_image_runs(tmp_path, settings, version):
    scripts = {
        "start.sh": '#!/bin/bash\n# it\'s the way in\nconda activate train\nexec "$@"\n',
        "opt/conda/bin/torchrun": "#!/opt/conda/bin/python\nimport sys\n",
        "supervisord": "#!/usr/bin/python3\n",
    }
    files = SOUND | python("usr") | conda("opt/conda", "2.4.0") | conda("opt/conda/envs/train", "2.5.1") | scripts
    image = oci(files, **settings).folder(tmp_path)
    assert collect_image(image).torch.version == (version and f"{version}+cu124")
    assert collect_image(image, "/opt/conda").torch.version == "2.4.0+cu124"


def test_what_an_image_says_of_itself(tmp_path):
    variables = ["NVIDIA_REQUIRE_CUDA=cuda>=12.4", "HF_TOKEN=hf_0123456789"]
    found = collect_image(oci(SOUND, platform="linux/arm64", name="app:1", Env=variables).folder(tmp_path))
    assert (found.source, found.host.container, found.host.machine) == ("image", "image", "aarch64")
    assert found.host.variables == {"NVIDIA_REQUIRE_CUDA": "cuda>=12.4"}
    assert (found.image, found.gpus) == (Image(reference="app:1"), None)


@pytest.mark.parametrize(
    ("files", "path", "folder", "on_path"),
    [
        ({}, "/usr/local/nvidia/lib64", COMPAT, False),
        ({}, f"/usr/local/nvidia/lib64:{COMPAT}/", COMPAT, True),
        ({"lib": link("usr/lib"), "usr/lib/x86_64-linux-gnu/a": ""}, f"/lib/x86_64-linux-gnu:{COMPAT}", COMPAT, False),
        ({"etc/ld.so.conf.d/cuda.conf": "/usr/local/cuda-12.4/compat/\n"}, "", "/usr/local/cuda-12.4/compat", None),
        ({"etc/ld.so.conf.d/00-compat-1.conf": COMPAT}, "", COMPAT, False),
    ],
)
def test_compat_library(tmp_path, files, path, folder, on_path):
    layout = oci(SOUND | compat("550.54.15", [470, 535]) | files, name="app", Env=[f"LD_LIBRARY_PATH={path}"])
    assert collect_image(layout.folder(tmp_path)).image == Image("app", "550.54.15", folder, (470, 535), on_path)


def test_ngc_compat_is_left_to_its_entry_point(tmp_path):
    files = compat("550.54.15", folder="usr/local/cuda-12.4/compat/lib.real")
    files["usr/local/cuda-12.4/compat/lib"] = link("lib.real")
    image = collect_image(oci(SOUND | files, Env=[f"LD_LIBRARY_PATH={COMPAT}/lib"]).folder(tmp_path)).image
    assert (image.compat_path, image.compat_on_path) == (f"{COMPAT}/lib.real", False)


def test_a_bundle_gives_the_variables(tmp_path):
    config = {"root": {"path": "rootfs"}, "process": {"env": ["CUDA_VERSION=12.4.1"], "cwd": "/"}}
    write_tree(tmp_path, {"config.json": json.dumps(config)})
    for name in ("rootfs", "other"):
        write_tree(tmp_path / name, SOUND)
    assert collect_root(tmp_path).host.variables == {"CUDA_VERSION": "12.4.1"}
    assert collect_root(tmp_path / "rootfs").host.variables == {"CUDA_VERSION": "12.4.1"}
    assert collect_root(tmp_path / "other").host.variables == {}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "No such file"), ("app.tar", "use --image"), ("oci", "is an OCI layout"), ("empty", "is empty")],
)
def test_not_a_root(tmp_path, name, cause):
    oci(SOUND).archive(tmp_path / "app.tar")
    oci(SOUND).folder(tmp_path / "oci")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=cause):
        collect_root(tmp_path / name)


def test_command_fails_an_image_for_one_driver(tmp_path):
    image = oci(SOUND, Env=["NVIDIA_REQUIRE_CUDA=cuda>=12.4"]).archive(tmp_path / "app.tar")
    for driver, refused in (("535", True), ("550", False)):
        report = run_json("check", "--image", image, "--gpu", "H100", "--gpu", "T4", "--driver", driver)
        assert ("driver/container-requirement" in [finding["rule"] for finding in report["findings"]]) == refused


def test_command_names_the_cause_in_one_line(tmp_path):
    (tmp_path / "app.tar").write_bytes(tar(docker_save(SOUND))[:3000])
    done = run("check", "--image", tmp_path / "app.tar")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "it is truncated" in done.stderr


def test_a_name_in_an_error_stays_text(tmp_path):
    done = run("check", "--image", oci({"a\n\x1b[2J": hard_link("b")}).folder(tmp_path))
    assert (done.returncode, done.stderr.count("\n"), "\x1b" in done.stderr) == (2, 1, False)


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "envaudit", "collect", "--image", oci(SOUND).folder(tmp_path)]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=clean_variables(TERM="xterm"), check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"image" in terminal.read(1 << 16)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_command_reads_a_pipe(compress):
    command = [sys.executable, "-m", "envaudit", "collect", "--image", "-"]
    snapshot = json.loads(subprocess.check_output(command, input=compress(tar(docker_save(SOUND)))))
    assert snapshot["environment"]["torch"]["version"] == "2.6.0+cu124"
