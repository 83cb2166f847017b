"""A fault keeps its id whichever way it was found."""

import pytest

from envaudit import api
from envaudit.model.findings import Repair
from envaudit.model.versions import cuda_tag, dotted, installer_of
from tests.collector.tree import SITE, Tree, judge
from tests.support import alarms, environment, found, server


@pytest.fixture
def venv(tmp_path):
    tree = Tree(tmp_path)
    tree.venv()
    tree.torch()
    return tree


def needs(report, rule):
    return [each.needs for each in report.undecided if each.rule == rule]


@pytest.mark.parametrize(("driver", "noted"), [("580.65.06", True), ("999.1", False)])
def test_a_cudnn_that_names_a_newer_driver(driver, noted):
    env = server("2.14.1+cu130", driver={"version": driver, "cuda": "13.0"}, cudnn={"version": "9.26.0"})
    report = api.check(env)
    assert (bool(found(report, "cudnn/driver-too-old")), alarms(report)) == (noted, [])


@pytest.mark.parametrize(("memory", "noted"), [(32768, True), (80000, False)])
def test_a_host_with_less_memory_than_its_gpu(memory, noted):
    env = server(gpu=[{"name": "A100", "memory_mib": 81920}], host={"memory_mib": memory})
    assert bool(found(api.check(env), "host/little-memory")) == noted


@pytest.mark.parametrize(
    ("numpy", "wanted", "noted"),
    [("2.1.0", "numpy<2", True), ("1.26.4", "numpy>=2.0", True), ("2.1.0", "numpy<2.3", False)],
)
def test_a_package_that_asks_for_the_other_numpy(numpy, wanted, noted):
    asking = {"name": "mine", "version": "1.0", "tags": ["cp311-cp311-linux_x86_64"], "requires": [wanted]}
    env = server(packages={"numpy": numpy, "mine": "1.0"}, distributions=[asking])
    assert bool(found(api.check(env), "numpy/other-major")) == noted


@pytest.mark.parametrize(("behind", "noted"), [("2.1.0", True), ("2.6.0", False)])
def test_another_torch_behind_this_one(behind, noted):
    env = server(distributions=[{"name": "torch", "version": behind, "shadowed": True}])
    assert bool(found(api.check(env), "torch/installed-twice")) == noted


@pytest.mark.parametrize(("machine", "expected"), [("aarch64", ["error torch/wrong-platform"]), ("x86_64", [])])
def test_a_torch_copied_from_another_machine_type(machine, expected):
    wheel = {"name": "torch", "version": "2.6.0+cu124", "tags": [f"cp311-cp311-linux_{machine}"]}
    assert alarms(api.check(server(distributions=[wheel]))) == expected


def test_an_unknown_torch_is_not_taken_for_a_cpu_build():
    report = api.check(environment(unknown={"torch.version": "it is not pinned"}), gpus=["H100"], driver="535")
    assert needs(report, "torch/unknown") == ["torch's version: it is not pinned"]
    assert needs(report, "driver/too-old") == needs(report, "gpu/no-kernels") == ["torch's version"]
    assert needs(api.check(server("2.6.0+cpu")), "driver/too-old") == ["a CUDA build of torch"]


def test_a_lost_gpu_is_not_asked_for_its_capability():
    assert not needs(api.check(server(gpu=[{"name": "A100"}, {"faults": ["lost"]}])), "gpu/no-kernels")
    assert needs(api.check(server(gpu=[{"name": "A100"}, {}])), "gpu/no-kernels")


def test_an_inferred_list_of_kernels_says_so():
    rows = [row for row in api.load_knowledge().matrices.torch_builds if row.os == "linux" and row.machine == "x86_64"]
    for confidence in ("read", "inferred"):
        row = next(row for row in rows if row.confidence == confidence and row.cuda < (12, 0))
        report = api.check(server(f"{dotted(row.torch)}+{cuda_tag(row.cuda)}", "RTX 5090"))
        assert ("is inferred" in str(found(report, "gpu/no-kernels").evidence)) == (confidence == "inferred")


def test_an_extension_outlives_the_torch_that_it_was_built_for():
    env = server(packages={"mine": "1.0"}, binaries={"packages": {"mine": {"loads": True}}})
    assert not found(api.check(env), "extension/needs-rebuild")
    finding = found(api.check(env, with_=["torch==2.8.0"]), "extension/needs-rebuild")
    assert finding.repairs == (Repair("rebuild", "mine"),)


def test_a_fork_that_keeps_the_originals_folder(venv):
    for name in ("mine", "mine-fork"):
        venv.install(name, "1.0", {"mine/_C.so": name}, requires=["torch"])
    assert found(judge(venv.collect()), "extension/overwritten").evidence[1].endswith("mine-fork 1.0")


@pytest.mark.parametrize(
    ("package", "version", "rule"),
    [
        ("torchvision", "0.21.0", "companion/files-missing"),
        ("numpy", "2.1.0", "numpy/files-missing"),
        ("mine", "1.0", "extension/files-missing"),
    ],
)
def test_a_deleted_library(venv, package, version, rule):
    venv.install(package, version, {f"{package}/__init__.py": "", f"{package}/_C.so": "code"}, requires=["torch"])
    assert not found(judge(venv.collect()), rule)
    venv.at(f"{SITE}/{package}/_C.so").unlink()
    assert found(judge(venv.collect()), rule).repairs == (Repair("reinstall", package, version),)


def test_a_variable_that_no_shell_can_export_is_given_to_env():
    report = api.check(server("2.7.1+cu128", "B300", packages={"triton": "3.3.1"}))
    assert "env 'TRITON_PTXAS-BLACKWELL_PATH=PATH' python" in found(report, "triton/ptxas-too-old").remedy


@pytest.mark.parametrize(
    ("version", "installer"),
    [
        ("2.1.0a0+32f93b1", "ngc"),
        ("2.5.0a0+e000cf0ad9.nv24.10", "ngc"),
        ("2.4.0+nvidia", "ngc"),
        ("1.7.0a0+32f93b1", "source"),
        ("2.4.0+git1234567", "source"),
        ("2.8.0a0", "source"),
        ("2.6.0+cu124", "pip"),
        ("2.6.0+cpu", "pip"),
    ],
)
def test_every_input_agrees_on_who_built_a_torch(venv, tmp_path, version, installer):
    venv.at(f"{SITE}/torch-2.6.0.dist-info").rename(tmp_path / "uninstalled")
    venv.torch(version)
    (tmp_path / "list.txt").write_text(f"Package Version\n------- -------\ntorch   {version}\n")
    inputs = [venv.collect(), server({"version": version}), api.collect(files=[tmp_path / "list.txt"])]
    assert {installer_of(version), *(api.check(env).environment.torch.installer for env in inputs)} == {installer}


def test_an_older_ngc_torch_has_the_cuda_of_its_toolkit():
    report = api.check(server({"version": "2.1.0a0+32f93b1"}, toolkit={"version": "12.2"}))
    assert (report.environment.torch.cuda, report.verdict) == ("12.2", "pass")


def test_a_plan_names_the_requirement_of_a_package_that_knows_nothing_of_torch(tmp_path):
    tree = Tree(tmp_path)
    tree.venv()
    tree.torch("2.2.2+cu121", "12.1")
    tree.install("numpy", "2.1.0", {"numpy/__init__.py": ""})
    tree.install("plots", "1.0", {"plots/__init__.py": ""}, requires=["numpy>=2.0", "pillow>=9"])
    env = tree.collect()
    assert env.constraints == {"plots": ("numpy>=2.0",)}
    assert "plots" in "\n".join(api.check(env, keep=["torch"]).fix.commands)
