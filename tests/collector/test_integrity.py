"""Damaged installs, from the files to the findings."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from envaudit import api
from envaudit.model.findings import Repair
from envaudit.model.integrity import Damage
from envaudit.model.snapshot import Cudnn
from tests.collector.tree import SITE, judge
from tests.support import alarms, found

NCCL = "nvidia/nccl/lib/libnccl.so.2"
TRUSTING = {
    "torch/utils/_triton.py": "def has_triton_package() -> bool:\n    try:\n        import triton  # noqa\n",
    "torch/_dynamo/utils.py": "types.add(triton.language.dtype)",
}


def triton(tree, name="triton", version="3.2.0"):
    tree.install(name, version, {"triton/__init__.py": f"v = {version}", "triton/_C/libtriton.so": name + version})


@pytest.fixture
def env(venv):
    """A sound torch 2.6.0+cu124 on a machine that can compile."""
    venv.torch(requires=["nvidia-nccl-cu12==2.21.5", "triton==3.2.0"])
    venv.install("nvidia-nccl-cu12", "2.21.5", {"nvidia/__init__.py": "", NCCL: "twelve"})
    venv.install("nvidia-cublas-cu12", "12.4.5.8", {"nvidia/__init__.py": "", "nvidia/cublas/lib/libcublas.so.12": ""})
    venv.install("numpy", "2.0.0", {"numpy/__init__.py": "", "numpy/__config__.py": ""})
    triton(venv)
    venv.write("/usr/bin/gcc")
    venv.write("/usr/bin/g++")
    return venv


def test_a_sound_install_has_no_damage(env):
    assert env.collect().damage == Damage()
    assert alarms(judge(env.collect())) == []


@pytest.mark.parametrize("other", ["thirteen", "thirty"], ids=["by size", "by digest"])
def test_whose_bytes_are_on_disk(env, other):
    env.install("nvidia-nccl-cu13", "2.27.7", {NCCL: other})
    snapshot = env.collect()
    assert [(each.file, each.holders) for each in snapshot.damage.overlaps] == [
        (f"{SITE}/{NCCL}", ("nvidia-nccl-cu13",))
    ]
    assert snapshot.distribution("nvidia-nccl-cu12") is None
    assert snapshot.damage.without("nvidia-nccl-cu12") == Damage()


def test_a_twin_of_a_later_cuda_harms_only_on_a_driver_that_cannot_run_it(env):
    env.install("nvidia-nccl-cu13", "2.27.7", {NCCL: "thirteen"})
    assert found(judge(env.collect()), "libraries/overwritten").severity == "note"
    finding = found(judge(env.collect(), driver="550"), "libraries/overwritten")
    assert (finding.severity, finding.summary) == ("warning", "nvidia-nccl-cu13 has overwritten nvidia-nccl-cu12")
    assert finding.repairs == (
        Repair("uninstall", "nvidia-nccl-cu13"),
        Repair("reinstall", "nvidia-nccl-cu12", "2.21.5"),
    )
    assert "error libraries/overwritten" in alarms(judge(env.collect(), driver="550", uses=["distributed"]))


def test_an_older_cudnn_twin_is_one_finding(env):
    for name, version in (("nvidia-cudnn-cu12", "9.1.0.70"), ("nvidia-cudnn-cu11", "9.0.0.312")):
        env.install(name, version, {"nvidia/cudnn/lib/libcudnn.so.9": name + version})
    report = judge(replace(env.collect(), cudnn=Cudnn("9.0.0")))
    assert alarms(report) == ["warning libraries/overwritten"]
    assert "cuDNN version incompatibility" in found(report, "libraries/overwritten").predicts[0].text


def test_a_twin_that_lost_does_no_harm(env):
    env.install("nvidia-nccl-cu13", "2.27.7", {NCCL: "thirteen"})
    env.write(f"{SITE}/{NCCL}", "twelve")
    report = judge(env.collect(), driver="550", uses=["distributed"])
    assert (found(report, "libraries/overwritten").severity, alarms(report)) == ("note", [])


def test_a_nightly_triton_over_the_release(env):
    triton(env, "pytorch-triton", "3.3.0+git1234")
    report = judge(env.collect())
    assert alarms(report) == ["warning triton/overwritten"]
    assert found(report, "triton/overwritten").repairs[0] == Repair("uninstall", "pytorch-triton")
    triton(env)
    assert alarms(judge(env.collect())) == []


def test_a_library_that_a_twins_uninstall_deleted(env):
    env.at(f"{SITE}/{NCCL}").unlink()
    env.at(f"{SITE}/nvidia/__init__.py").unlink()
    snapshot = env.collect()
    assert [(each.package, each.missing) for each in snapshot.damage.losses] == [("nvidia-nccl-cu12", (NCCL,))]
    finding = found(judge(snapshot), "libraries/files-missing")
    assert finding.predicts[0].text == "libnccl.so.2: cannot open shared object file"
    assert finding.repairs == (Repair("reinstall", "nvidia-nccl-cu12", "2.21.5"),)


def test_a_library_that_torch_does_not_ask_for_is_only_noted(env):
    env.at(f"{SITE}/nvidia/cublas/lib/libcublas.so.12").unlink()
    assert found(judge(env.collect()), "libraries/files-missing").severity == "note"


def test_torch_deleted_under_its_record(env):
    shutil.rmtree(env.at(f"{SITE}/torch"))
    finding = found(judge(env.collect()), "torch/files-missing")
    assert (finding.severity, finding.predicts[0].text) == ("error", "ModuleNotFoundError: No module named 'torch'")


@pytest.mark.parametrize(("files", "severity"), [({}, "warning"), (TRUSTING, "error")])
def test_a_hollow_triton_is_one_finding(env, files, severity):
    env.torch(files=files)
    env.at(f"{SITE}/triton/__init__.py").unlink()
    assert alarms(judge(env.collect())) == [f"{severity} triton/files-missing"]


def test_a_truncated_library_is_told_from_a_stripped_one(env, tmp_path):
    library = tmp_path / "lib.so"
    subprocess.run(["gcc", "-g", "-shared", "-x", "c", "-o", library, "-"], input=b"int f() { return 1; }", check=True)
    env.install("nvidia-nccl-cu12", "2.21.5", {NCCL: library.read_bytes()})
    subprocess.run(["strip", env.at(f"{SITE}/{NCCL}")], check=True)
    assert env.collect().damage.losses == ()
    env.write(f"{SITE}/{NCCL}", library.read_bytes()[:5000])
    assert [each.truncated for each in env.collect().damage.losses] == [(NCCL,)]


def test_files_that_conda_or_an_image_builder_drop_are_no_loss(env):
    env.install("nvidia-nccl-cu12", "2.21.5", {NCCL: ""}, installer="conda")
    env.torch(files={"torch/lib/libtorchbind_test.so": "", "torch/lib/libkineto.a": ""})
    for path in (NCCL, "torch/lib/libtorchbind_test.so", "torch/lib/libkineto.a"):
        env.at(f"{SITE}/{path}").unlink()
    assert env.collect().damage == Damage()


def test_leftover_records(env):
    env.install("torch", "2.1.0", {})
    env.write(f"{SITE}/numpy-1.26.4.dist-info/REQUESTED")
    report = judge(env.collect())
    assert alarms(report) == []
    assert {each.repairs for each in report.findings if each.rule == "torch/leftover-metadata"} == {
        (Repair("manual", f"Move {SITE}/{name}.dist-info out of its folder"),)
        for name in ("torch-2.1.0", "numpy-1.26.4")
    }


@pytest.mark.parametrize("left", [None, "torch/lib/libc10.so"])
def test_condas_torch_whose_files_pip_removed(tree, left):
    site = tree.python("/conda")
    tree.conda("/conda", "pytorch", "2.5.1", "py3.11_cuda12.4_cudnn9.1.0_0")
    tree.conda("/conda", "torchvision", "0.20.1", "py311_cu124")
    if left:
        tree.write(f"{site}/{left}")
    snapshot = tree.collect("/conda")
    assert [each for each in alarms(api.check(snapshot)) if "error" in each] == ["error torch/files-missing"]
    assert (
        "conda install -y --prefix=/conda --force-reinstall pytorch=2.5.1=py3.11_cuda12.4_cudnn9.1.0_0 -c pytorch"
    ) in judge(replace(snapshot, source="live")).fix.commands
    tree.torch(site=site)
    assert tree.collect("/conda").damage.losses == ()


@pytest.mark.parametrize("file", ["torch.py", "torch/__init__.py"])
def test_something_named_torch_ahead_of_it(env, file):
    env.write(f"/work/{file}")
    assert alarms(judge(env.collect(cwd="/work"))) == ["warning torch/import-shadowed"]
    assert alarms(judge(env.collect(cwd="/work", PYTHONSAFEPATH="1"))) == []
    snapshot = env.collect(cwd="/", PYTHONPATH="/other:work/")
    finding = found(judge(snapshot), "torch/import-shadowed")
    assert (finding.severity, finding.repairs) == ("error", (Repair("drop-path", "PYTHONPATH", "work/"),))
    assert snapshot.torch.version == "2.6.0+cu124"


def test_a_plain_folder_hides_nothing_that_is_installed(env):
    env.write("/work/torch/notes.txt")
    env.write("/work/triton/config.pbtxt")
    assert env.collect(cwd="/work", PYTHONPATH="/work").damage == Damage()
    assert env.collect(cwd=SITE).damage == Damage()


def test_a_folder_named_triton_where_none_is_installed(venv):
    venv.torch("2.4.0+cpu", None, files=TRUSTING)
    venv.write("/work/triton/config.pbtxt")
    finding = found(judge(venv.collect(cwd="/work")), "torch/import-shadowed")
    assert (finding.severity, finding.predicts[0].text) == (
        "warning",
        "AttributeError: module 'triton' has no attribute 'language'",
    )


def test_requirements_that_are_left_out_or_too_old(env):
    source = {"torch/__init__.py": "from typing_extensions import (\n  ParamSpec as _P,\n  TypeIs as _T,\n)\n"}
    env.torch(files=source, requires=["typing-extensions (>=4.10.0)", "networkx", 'jinja2; extra == "x"'])
    assert alarms(judge(env.collect())) == ["error torch/missing-dependency", "warning torch/missing-dependency"]
    env.install("networkx", "3.4")
    env.install("typing_extensions", "4.5.0", {"typing_extensions.py": "ParamSpec = None"})
    finding = found(judge(env.collect()), "torch/missing-dependency")
    assert finding.predicts[0].text == "ImportError: cannot import name 'TypeIs' from 'typing_extensions'"
    assert finding.repairs == (Repair("install", "typing-extensions>=4.10.0"),)
    assert alarms(judge(env.collect(), with_=["typing-extensions==4.12.0"])) == []
