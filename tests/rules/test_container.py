"""Images against hosts: the container runtime's tests, cuda-compat, and the machine type."""

from dataclasses import replace

import pytest

from envaudit import api
from envaudit.rules.common.nvidia_require import Device, InvalidExpression, holds, requirements
from tests.support import alarms, found, server

REQUIREMENT, COMPAT = "driver/container-requirement", "driver/compat-unusable"
GEFORCE, H100 = "NVIDIA GeForce RTX 4090", "NVIDIA H100 80GB HBM3"
CUDA_13 = {"compat_driver": "580.82.07", "compat_path": "/usr/local/cuda/compat", "compat_on_path": False}
LISTED = {**CUDA_13, "compat_branches": [535, 550, 570, 575, 580]}


def nvidia_requires(cuda, *branches):
    """As NVIDIA's images write it."""
    brands = ("unknown", "tesla", "nvidia", "quadro", "quadrortx", "nvidiartx")
    older = [f"brand={brand},driver>={branch},driver<{branch + 1}" for branch in branches for brand in brands]
    return {"NVIDIA_REQUIRE_CUDA": " ".join([f"cuda>={cuda}", *older])}


def in_image(variables=None, machine="x86_64", container="image", mode="legacy", driver="580.95.05", **facts):
    host = {"os": "linux", "machine": machine, "container": container, "variables": variables or {}}
    return server(host=host, driver={"version": driver, "container_mode": mode}, **facts)


def check(*arguments, **facts):
    return api.check(in_image(*arguments, **facts))


def undecided(report):
    return {each.rule for each in report.undecided}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("", True),
        ("cuda>=12.2", True),
        ("cuda>=12.10", False),
        ("CUDA=12.2.0", True),
        ("cuda=12", False),
        ("cuda>12", True),
        ("cuda!12.2", False),
        ("driver<=535", False),
        ("driver>=535.104.5", True),
        ("arch>=7.5,arch<8", True),
        ("brand=Tesla", True),
        ("brand!=tesla", False),
        ("cuda>=13  brand=tesla,,driver>=535,driver<536 ", True),
        ("cuda>=13 brand=tesla,driver>=470,driver<471", False),
        ("cuda>=12 nonsense", True),
        ("cuda>=13,nonsense", False),
    ],
)
def test_expression(expression, expected):
    assert holds(expression, Device((12, 2), (535, 104, 5), (7, 5), ("tesla",))) is expected


@pytest.mark.parametrize("term", ["cuda", "cuda>=", "cuda==12", "cuda=>12", ">=12", "cuda>=12.x", "brand>a", "gpu=1"])
def test_invalid_expression(term):
    with pytest.raises(InvalidExpression):
        holds(f"cuda>=99 {term}", Device((12, 2)))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("driver>=535,driver<536", True),
        ("driver>=535.86", None),
        ("driver=535.104.05", None),
        ("driver>=550.54", False),
        ("cuda>=12", None),
        ("cuda>=12 driver>500", True),
        ("brand=tesla", None),
        ("brand=tesla brand=nvidia", True),
        ("brand=geforce", False),
    ],
)
def test_expression_with_facts_missing(expression, expected):
    assert holds(expression, Device(driver=(535,), brands=("tesla", "nvidia"))) is expected


def test_which_variables_count():
    variables = {
        "NVIDIA_REQUIRE_ARCH": "arch>=8",
        "NVIDIA_REQUIRE_JETPACK": "csv-mounts=all",
        "CUDA_VERSION": "9.0.176",
    }
    expected = {"NVIDIA_REQUIRE_ARCH": "arch>=8", "CUDA_VERSION": "cuda>=9.0"}
    assert requirements(variables) == requirements({**variables, "NVIDIA_DISABLE_REQUIRE": "yes"}) == expected
    assert requirements({**variables, "NVIDIA_DISABLE_REQUIRE": "1"}) == {}


@pytest.mark.parametrize(
    ("gpu", "driver", "refused"),
    [
        (H100, "535", False),
        ("T4", "535.104.05", False),
        (H100, "545", True),
        (GEFORCE, "535", True),
        (GEFORCE, "550", False),
    ],
)
def test_requirement(gpu, driver, refused):
    report = check(nvidia_requires("12.4", 470, 535), gpu=gpu, driver=driver)
    assert (f"error {REQUIREMENT}" in alarms(report)) == refused
    assert REQUIREMENT not in undecided(report)


def test_refusal_names_the_gpu_and_predicts_the_text():
    report = check(nvidia_requires("12.4", 535), gpu=[{"name": H100}, {"name": GEFORCE}], driver="535.104.05")
    finding = found(report, REQUIREMENT)
    assert finding.evidence[1] == "the host has driver 535.104.05, CUDA 12.2, RTX 4090"
    assert "unsatisfied condition: cuda>=12.4, please update your driver" in finding.predicts[0].text
    assert "NVIDIA_DISABLE_REQUIRE" in finding.remedy


def test_requirement_that_cannot_be_read():
    assert "invalid expression" in found(check({"NVIDIA_REQUIRE_CUDA": "12.4"}), REQUIREMENT).predicts[0].text


def test_a_capability_alone_does_not_tell_the_brand():
    report = check(nvidia_requires("12.4", 535), gpu=[{"capability": "8.6"}], driver="535")
    assert (report.verdict, REQUIREMENT in undecided(report)) == ("unknown", True)


def test_a_running_container_is_judged_only_for_a_target():
    running = in_image(nvidia_requires("12.8"), container="docker", driver="550.54.15", source="live")
    assert not found(api.check(running), REQUIREMENT)
    assert found(api.check(running, gpus=["H100"], driver="550"), REQUIREMENT)


@pytest.mark.parametrize(("container", "refused"), [(None, False), ("apptainer", False), ("docker", True)])
def test_cuda_version_binds_only_under_nvidias_runtime(container, refused):
    report = api.check(in_image({"CUDA_VERSION": "12.8.1"}, container=container), gpus=["H100"], driver="550")
    assert bool(found(report, REQUIREMENT)) == refused


@pytest.mark.parametrize(
    ("image", "gpu", "driver", "expected", "error"),
    [
        (LISTED, H100, "535", None, None),
        (LISTED, "NVIDIA RTX A6000", "535", None, None),
        (LISTED, GEFORCE, "535", "error", "804"),
        (LISTED, GEFORCE, "580", None, None),
        (LISTED, GEFORCE, "580.65.06", "warning", "804"),
        (LISTED, GEFORCE, "590", None, None),
        (LISTED, H100, "545", "warning", "803"),
        ({**LISTED, "compat_path": "/usr/local/cuda/compat/lib.real"}, GEFORCE, "535", None, None),
        ({**LISTED, "compat_on_path": True}, H100, "590", "error", "803"),
        ({**LISTED, "compat_on_path": True}, H100, "580.126.09", "error", "803"),
        ({**LISTED, "compat_on_path": True}, GEFORCE, "580.82.07", None, None),
        ({**LISTED, "compat_on_path": None}, H100, "590", "warning", "803"),
        ({**LISTED, "compat_driver": "590.44.01"}, "Tesla V100", "535", "error", "no CUDA-capable device"),
    ],
)
def test_compat(image, gpu, driver, expected, error):
    finding = found(check(image=image, gpu=gpu, driver=driver), COMPAT)
    assert (finding and finding.severity) == expected
    assert error is None or error in finding.predicts[0].text


@pytest.mark.parametrize(
    ("image", "variables", "gpu", "driver", "verdict"),
    [
        (None, {}, H100, "535", "fail"),
        (LISTED, {}, H100, "535", "pass"),
        (LISTED, {}, H100, "545", "fail"),
        (CUDA_13, nvidia_requires("13.0", 535), H100, "535", "pass"),
        (CUDA_13, {}, H100, "535", "unknown"),
        ({**CUDA_13, "compat_path": "/usr/local/cuda/compat/lib.real"}, {}, H100, "535", "unknown"),
        ({**LISTED, "compat_path": "/usr/local/cuda/compat/lib.real"}, {}, GEFORCE, "535", "fail"),
    ],
)
def test_compat_lets_cuda_13_run_on_an_older_driver(image, variables, gpu, driver, verdict):
    assert check(variables, torch="2.9.1+cu130", image=image, gpu=gpu, driver=driver).verdict == verdict


def test_a_refusal_and_its_compat_are_one_finding():
    report = check(nvidia_requires("13.0", 535), image=LISTED, gpu=GEFORCE, driver="535")
    assert alarms(report) == [f"error {REQUIREMENT}"]
    assert "NVIDIA_DISABLE_REQUIRE" not in found(report, REQUIREMENT).remedy


@pytest.mark.parametrize(
    ("value", "corrected"),
    [
        ("", None),
        ("all", None),
        ("compute, video", None),
        ("graphics", "compute,graphics,utility"),
        ("compute utility", "compute,utility"),
    ],
)
def test_driver_capabilities(value, corrected):
    finding = found(check({"NVIDIA_DRIVER_CAPABILITIES": value}), "host/container-capabilities")
    assert (finding and finding.repairs[0].value) == corrected


@pytest.mark.parametrize(("value", "hides"), [("all", 0), ("0,1", 0), ("void", 1), ("", 1), ("none", 1), ("0,void", 1)])
def test_visible_devices(value, hides):
    image = in_image({"NVIDIA_VISIBLE_DEVICES": value}, gpu=None)
    for gpus, expected in ((["H100"], "warning"), ([], "note")):
        finding = found(api.check(image, gpus=gpus), "host/container-hides-gpus")
        assert (finding and finding.severity) == (expected if hides else None)


@pytest.mark.parametrize(
    ("variables", "rule", "under_csv"),
    [
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=13.1"}, REQUIREMENT, "warning"),
        ({"NVIDIA_REQUIRE_CUDA": "12.4"}, REQUIREMENT, "warning"),
        ({"NVIDIA_DRIVER_CAPABILITIES": "utility"}, "host/container-capabilities", None),
        ({"NVIDIA_DRIVER_CAPABILITIES": "compute,gpu"}, "host/container-capabilities", None),
    ],
)
def test_the_hooks_tests_are_as_sure_as_the_mode(variables, rule, under_csv):
    for mode, severity in {"legacy": "error", None: "warning", "cdi": None, "csv": under_csv}.items():
        assert alarms(check(variables, mode=mode)) == ([f"{severity} {rule}"] if severity else [])


def test_cdi_does_not_save_a_torch_that_the_driver_cannot_run():
    report = check(nvidia_requires("13.0"), torch="2.9.1+cu130", driver="550.54.15", mode="cdi")
    assert alarms(report) == ["error driver/too-old"]


@pytest.mark.parametrize(
    ("machine", "gpu", "target", "wrong"),
    [
        ("x86_64", "GH200", None, True),
        ("aarch64", "GH200", None, False),
        ("aarch64", H100, None, False),
        ("aarch64", H100, "x86_64", True),
    ],
)
def test_machine_type(machine, gpu, target, wrong):
    report = api.check(replace(in_image(machine=machine, gpu=gpu), target_machine=target))
    assert bool(found(report, "host/image-machine")) == wrong
