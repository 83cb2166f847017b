"""Only the GPUs that CUDA offers are judged and counted."""

import itertools
import json

import pytest

from envaudit import api
from envaudit.model.codec import encode
from envaudit.model.report import Policy
from envaudit.rules.visibility import named_devices
from tests.support import alarms, found, server

NEW = {"name": "NVIDIA GeForce RTX 4090", "uuid": "GPU-aaaa1111-0000"}
OLD = {"name": "NVIDIA GeForce GTX 1050 Ti", "uuid": "GPU-bbbb2222-0000"}
P40, H100 = {"name": "Tesla P40"}, {"name": "NVIDIA H100 80GB HBM3", "mig": False}
SPLIT = {**H100, "uuid": "GPU-cccc3333-0000", "mig": True, "mig_instances": 2}


def machine(gpus, visible=None, count=None, order=None, torch="2.9.1+cu130", **facts):
    variables = {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": order}
    host = {"os": "linux", "variables": {name: value for name, value in variables.items() if value is not None}}
    driver = {"version": "580.95.05", "visible_gpus": count, "cuda_status": 0 if count else None}
    return server(torch, gpus, driver, host=host, **facts)


def expecting(number, env, **options):
    return api.check(env, policy=Policy(expect_gpus=number), **options)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("0, 2,-1,1", [0, 2]),
        ("1gpu2,2ampere", [1, 2]),
        ("0,", [0]),
        ("0,0", []),
        ("GPU-aa,MIG-bb", ["GPU-aa", "MIG-bb"]),
    ],
)
def test_reading_the_variable(value, named):
    assert named_devices(value) == named


@pytest.mark.parametrize(
    ("env", "verdict"),
    [
        (machine([NEW, OLD]), "fail"),
        (machine([NEW, OLD], "0", 1), "pass"),
        (machine([NEW, OLD], "0"), "pass"),
        (machine([OLD, NEW], "0", 1), "pass"),
        (machine([OLD, NEW], "1", 1), "fail"),
        (machine([OLD, NEW], "1", 1, "PCI_BUS_ID"), "pass"),
        (machine([OLD, NEW], "0", 1, "PCI_BUS_ID"), "fail"),
        (machine([OLD, NEW, NEW], "1,0", 2), "pass"),
        (machine([OLD, NEW], "0,1", 2), "fail"),
        (machine([OLD, NEW], "0,7,1"), "pass"),
        (machine([OLD, NEW], "0,-1,1"), "pass"),
        (machine([OLD, NEW], "GPU-aaaa", 1), "pass"),
        (machine([OLD, NEW], "GPU-bbbb2222-0000", 1), "fail"),
        (machine([OLD, SPLIT], "MIG-dddd4444", 1), "pass"),
        (machine([OLD, SPLIT], "MIG-GPU-cccc3333-0000/1/0"), "pass"),
        (machine([OLD, SPLIT], count=1), "pass"),
        (machine([{**OLD, "offered": False}, {**NEW, "offered": True}], "1", 1), "pass"),
        (machine([{**OLD, "offered": True}, {**NEW, "offered": False}], "0", 1), "fail"),
        (machine([OLD, NEW], count=1), "unknown"),
        (machine([P40, NEW], "0", 1), "unknown"),
        (machine([OLD, P40], count=1), "fail"),
        (machine([OLD, P40, NEW], count=2), "unknown"),
        (machine([OLD, OLD, NEW], count=2), "fail"),
        (machine([H100, NEW], "0", 1), "pass"),
    ],
)
def test_an_old_card_fails_the_check_only_where_cuda_offers_it(env, verdict):
    report = api.check(env)
    assert (report.verdict, len(report.environment.gpus)) == (verdict, len(env.gpus))


def test_no_order_of_speed_is_taken_for_certain_against_the_memory():
    small, large = {"name": "RTX 3060", "memory_mib": 12288}, {**P40, "memory_mib": 24576}
    assert api.check(machine([small, large], "0", 1)).verdict == "unknown"


def test_the_buss_order_agrees_with_trying_every_choice():
    gpus = [NEW, OLD, H100]
    for size in (1, 2, 3):
        for chosen in itertools.permutations(range(3), size):
            report = api.check(machine(gpus, ",".join(map(str, chosen)), size, "PCI_BUS_ID"))
            assert report.verdict == ("fail" if 1 in chosen else "pass"), chosen


@pytest.mark.parametrize("torch", ["2.6.0+cu124", "2.9.1+cu130"])
def test_a_hidden_card_changes_nothing_but_a_note(torch):
    uses = ["bf16", "fp8", "compile", "extensions", "flash-attn", "distributed"]
    facts = {"torch": torch, "packages": {"flash-attn": "2.8.3", "triton": "3.2.0"}, "toolkit": {"version": "13.0"}}
    alone = api.check(machine([NEW], "0", 1, **facts), uses=uses)
    beside = api.check(machine([NEW, {"name": "Quadro K620"}], "0", 1, **facts), uses=uses)
    note = found(beside, "gpu/not-offered")
    assert (note.severity, note.evidence[0]) == ("note", "GPU 1 is the Quadro K620")
    assert [each for each in beside.findings if each is not note] == list(alone.findings)
    assert beside.fix == alone.fix


@pytest.mark.parametrize(
    ("state", "in_use", "left_out"),
    [
        ({"faults": ["reset-required"]}, "error gpu/faulty", ["warning gpu/faulty"]),
        ({"faults": ["uncorrected-ecc"]}, "warning gpu/faulty", []),
        ({"faults": ["lost"]}, "error gpu/lost", ["warning gpu/lost"]),
        ({"compute_mode": "prohibited"}, "warning gpu/unavailable", []),
    ],
)
def test_the_state_of_a_gpu_that_the_job_leaves_out(state, in_use, left_out):
    gpus = [H100, {**H100, **state}]
    assert in_use in alarms(api.check(machine(gpus)))
    assert alarms(api.check(machine(gpus, "0", 1))) == left_out


def test_no_repair_brings_a_hidden_old_card_back():
    repair = found(api.check(machine([NEW, OLD], "0,5", 1)), "gpu/hidden").repairs[0]
    assert (repair.action, repair.value) == ("set", "0")
    assert found(expecting(2, machine([NEW, OLD], "0", 1)), "gpu/too-few").repairs[0].action == "manual"
    assert found(expecting(2, machine([NEW, NEW], "0", 1)), "gpu/too-few").repairs[0].action == "unset"


@pytest.mark.parametrize(
    ("env", "expected", "status"),
    [
        (machine([SPLIT, H100], count=1), 2, 1),
        (machine([SPLIT, H100], count=3), 3, 0),
        (machine([SPLIT], count=2), 2, 0),
        (machine([SPLIT], count=2), 3, 1),
        (machine([SPLIT, H100]), 2, 3),
        (machine([SPLIT, H100]), 4, 1),
        (machine([H100, H100], "1"), 2, 1),
        (machine([H100, H100]), 2, 0),
        (machine(None), 2, 3),
    ],
)
def test_what_cuda_offers_is_counted(env, expected, status):
    assert expecting(expected, env).exit_status == status


@pytest.mark.parametrize(("expected", "status"), [(2, 0), (3, 1)])
def test_the_count_is_judged_beside_another_driver(expected, status):
    assert expecting(expected, machine([H100, H100], count=2), driver="590").exit_status == status


def test_another_driver_leaves_a_card_hidden():
    assert api.check(machine([OLD, NEW], "0", 1), driver="590").verdict == "pass"


@pytest.mark.parametrize("visible", ["", "-1", "5"])
def test_a_variable_that_hides_all_needs_no_answer_from_cuda(visible):
    assert alarms(api.check(machine([NEW], visible))) == ["error gpu/hidden"]


@pytest.mark.parametrize("options", [{"gpus": ["H100"]}, {"gpus": ["8xH100"], "driver": "580"}, {"driver": "590"}])
def test_a_build_machines_variable_does_not_fail_a_target(options):
    assert api.check(machine([NEW], ""), **options).verdict == "pass"


@pytest.mark.parametrize(("gpus", "status"), [("8xH100", 0), ("4xH100", 1), ("H100", 3)])
def test_the_count_is_judged_on_a_declared_target(gpus, status):
    assert expecting(8, machine([NEW], "0", 1), gpus=[gpus]).exit_status == status


def test_a_driver_alone_does_not_tell_the_count():
    assert expecting(8, machine([]), driver="580").exit_status == 3


def saved(tmp_path, env):
    (tmp_path / "node.json").write_text(json.dumps({"schema_version": 1, "environment": encode(env)}))
    return [tmp_path / "node.json"]


@pytest.mark.parametrize("driver", [None, "590"])
@pytest.mark.parametrize(("visible", "verdict"), [("0", "pass"), ("1", "fail")])
def test_a_saved_target_brings_its_choice_of_gpus(tmp_path, visible, verdict, driver):
    options = {"targets": saved(tmp_path, machine([OLD, NEW], visible, 1)), "driver": driver}
    assert api.check(machine(None, "0,1"), **options).verdict == verdict
    assert found(expecting(2, machine(None), **options), "gpu/too-few")


def image(kind, **variables):
    host = {"os": "linux", "container": "image" if kind == "image" else None, "variables": variables}
    return server("2.9.1+cu130", None, None, host=host, source=kind)


@pytest.mark.parametrize("kind", ["image", "dockerfile"])
@pytest.mark.parametrize(
    ("visible", "gpus", "expected"),
    [
        ("", ["H100"], ["error gpu/hidden"]),
        ("-1", ["H100", "T4"], ["error gpu/hidden"]),
        ("all", ["H100"], ["error gpu/hidden"]),
        ("", [], ["warning gpu/hidden"]),
        ("0", ["H100"], []),
        ("3", ["H100"], []),
        ("3", ["2xH100"], ["error gpu/hidden"]),
    ],
)
def test_an_images_variable_goes_with_it(kind, visible, gpus, expected):
    report = api.check(image(kind, CUDA_VISIBLE_DEVICES=visible), gpus=gpus, driver="580" if gpus else None)
    assert alarms(report) == expected


def test_an_images_variable_limits_what_a_saved_host_offers(tmp_path):
    host = saved(tmp_path, machine([{**H100, "offered": True}] * 2, count=2))
    assert expecting(2, image("image"), targets=host).exit_status == 0
    assert expecting(2, image("image", CUDA_VISIBLE_DEVICES="0"), targets=host).exit_status == 1


@pytest.mark.parametrize("driver", [None, "570"])
def test_a_saved_target_brings_its_container_mode(tmp_path, driver):
    host = saved(tmp_path, server(driver={"version": "580.95.05", "container_mode": "legacy"}))
    report = api.check(image("image", NVIDIA_DRIVER_CAPABILITIES="utility"), targets=host, driver=driver)
    assert "error host/container-capabilities" in alarms(report)
