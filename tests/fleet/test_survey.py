import copy
import gzip
import json
import os
from datetime import timedelta

import pytest

from envaudit import api
from envaudit.fleet import judge as judging
from envaudit.fleet.survey import survey
from envaudit.model.documents import document, read_environment
from envaudit.model.errors import InputError
from envaudit.model.fleet import Deviation
from envaudit.model.report import Policy
from tests.fleet.nodes import A100, CUDA_13, NEW_DRIVER, OLD_DRIVER, ago, judge, lines, node, rack
from tests.support import SHARED, needs_shared

BROKEN = {"driver": OLD_DRIVER, "torch": CUDA_13}


def hosts(fleet):
    return [each.host for each in fleet.nodes]


def drift(fleet):
    return {",".join(each.nodes.hosts): each.deviations for each in fleet.drift}


def test_nodes_are_grouped_by_cause_and_by_configuration(tmp_path):
    fleet = judge(
        tmp_path, [*rack("gpu", 213, 300), *rack("gpu", 1, 200, **BROKEN), *rack("gpu", 201, 212, gpu=A100, **BROKEN)]
    )
    (cause,) = (each for each in fleet.causes if each.severity != "note")
    assert (cause.rule, cause.nodes.count, cause.nodes.hosts) == ("driver/too-old", 212, ("gpu[001-212]",))
    assert [each.nodes.hosts for each in fleet.configurations] == [
        ("gpu[001-200]",),
        ("gpu[201-212]",),
        ("gpu[213-300]",),
    ]
    assert cause.configurations == (0, 1)
    assert (fleet.verdict, fleet.exit_status) == ("fail", 1)
    assert fleet.totals == {"fail": 212, "unknown": 0, "warn": 0, "pass": 88}


def test_a_stored_verdict_counts_for_nothing(tmp_path):
    fleet = judge(tmp_path, [node("a", **BROKEN) | {"verdict": "pass"}, node("b") | {"verdict": "fail", "findings": 7}])
    assert [(each.host, each.verdict) for each in fleet.nodes] == [("a", "fail"), ("b", "pass")]


def test_like_machines_are_audited_once(tmp_path, monkeypatch):
    audits, real = [], judging.audit
    monkeypatch.setattr(judging, "audit", lambda *arguments: audits.append(1) or real(*arguments))
    nodes = rack("gpu", 1, 9, count=1)
    for number, each in enumerate(nodes):
        env = each["environment"]
        env["host"] |= {"memory_mib": 2_063_901 + number, "pci_gpus": {f"000{number}:00:00.0": "nvidia"}}
        env["gpus"][0]["bus_id"] = f"000{number}:00:00.0"
        env["collected_at"] = ago(minutes=number)
    nodes[0]["environment"] = dict(reversed(nodes[0]["environment"].items()))
    assert len(judge(tmp_path, nodes).nodes) == 9
    assert len(audits) == 1


def test_a_gpu_chosen_by_uuid_is_judged_as_check_judges_it(tmp_path):
    mixed = node("a", torch=CUDA_13, gpus=[{"name": A100, "uuid": "GPU-1"}, {"name": "Tesla V100", "uuid": "GPU-2"}])
    mixed["environment"]["host"]["variables"] = {"CUDA_VISIBLE_DEVICES": "GPU-1"}
    assert judge(tmp_path, [mixed]).configurations[0].findings == api.check(read_environment(mixed)).findings


@needs_shared
@pytest.mark.slow
def test_every_public_case_gets_the_findings_of_check(tmp_path):
    texts = [(SHARED / "cases" / name).read_text() for name in ("broken.jsonl", "healthy.jsonl")]
    stored = [
        {"schema_version": 1, "environment": json.loads(line)["environment"]} for line in "".join(texts).splitlines()
    ]
    for number, each in enumerate(stored):
        each["environment"].setdefault("host", {})["name"] = str(number)
    fleet, knowledge = judge(tmp_path, stored), api.load_knowledge()
    assert len(fleet.nodes) == len(stored)
    for each in fleet.nodes:
        report = judging.audit(read_environment(stored[int(each.host)]), knowledge)
        assert (each.verdict, fleet.configurations[each.configuration].findings) == (report.verdict, report.findings)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other_date", [ago(hours=5), None, ago(days=-400), "2020-01-01T23:00:00+09:00"], ids=range(4))
def test_the_newest_credible_report_of_each_environment_counts(tmp_path, order, other_date):
    nodes = [node("a", collected_at=other_date, **BROKEN), node("a"), node("a", prefix="/opt/other")]
    fleet = judge(tmp_path, nodes[::order])
    assert [(each.environment, each.verdict) for each in fleet.nodes] == [
        ("/opt/other", "pass"),
        ("/opt/train", "pass"),
    ]
    assert (fleet.hosts, fleet.superseded, fleet.shared_names.count) == (1, 1, 0)


def test_machines_that_share_a_name_are_pointed_out(tmp_path):
    clone = node("other")
    clone["environment"]["host"]["name"] = "ubuntu"
    assert judge(tmp_path, [node("ubuntu"), clone]).shared_names.hosts == ("ubuntu",)


def test_nameless_reports_are_never_taken_for_one_node(tmp_path):
    (tmp_path / "all.json").write_text(json.dumps([node(None)] * 3))
    names = [name.removeprefix(f"{tmp_path}/") for name in hosts(judge(tmp_path, [node(None)]))]
    assert names == ["all.json:1", "all.json:1#2", "all.json:1#3", "nodes.jsonl"]


def test_a_reports_workload_and_gpu_count_still_hold_and_its_ignores_do_not(tmp_path):
    def report(stored, **options):
        return document(api.check(read_environment(stored), **options))

    nodes = [
        report(node("few", count=7), policy=Policy(expect_gpus=8)),
        report(node("ignoring", **BROKEN), policy=Policy(ignore={"driver/too-old": ""})),
        report(node("pascal", gpu="Tesla P100"), uses=["compile"]),
        report(node("sound", gpu="Tesla P100")),
    ]
    assert [each.verdict == "fail" for each in judge(tmp_path, nodes).nodes] == [True, True, True, False]
    assert judge(tmp_path, nodes, policy=Policy(ignore={"driver/too-old": ""})).totals["fail"] == 2


def test_drift_finds_the_odd_ones(tmp_path):
    nodes = [
        *rack("gpu", 1, 20),
        node("gpu021", driver="570.172.08"),
        node("gpu022", count=7),
        node("gpu023", gpu=A100),
    ]
    fleet = judge(tmp_path, nodes)
    assert drift(fleet) == {
        "gpu021": (Deviation("driver.version", "570.172.08", NEW_DRIVER),),
        "gpu022": (Deviation("gpus.count", "7", "8"),),
        "gpu023": (Deviation("gpus.name", "A100-SXM4-80GB", "H100 80GB HBM3"),),
    }
    assert [each.drift for each in fleet.nodes[19:]] == [(), (0,), (1,), (2,)]
    assert fleet.exit_status == 0


def test_drift_in_packages_is_within_one_environment(tmp_path):
    def having(**packages):
        return {"packages": packages, "packages_complete": True}

    nodes = [
        *rack("gpu", 1, 6, **having(numpy="2.1.3", tqdm="4.67")),
        node("gpu007", **having(numpy="2.2.0", six="1.17")),
        node("gpu008", packages={"numpy": "2.1.3"}),
        *rack("gpu", 1, 3, prefix="/opt/old", **having(numpy="1.26.4")),
    ]
    assert drift(judge(tmp_path, nodes)) == {
        "gpu007": (
            Deviation("packages.numpy", "2.2.0", "2.1.3"),
            Deviation("packages.tqdm", "none", "4.67"),
            Deviation("packages.six", "1.17", "none"),
        )
    }


def test_hosts_with_random_names_are_compared_by_gpu_model(tmp_path):
    nodes = [
        *map(node, ("pool-xkq", "pool-mzt", "pool-bbw")),
        node("pool-hhd", count=7),
        node("pool-t", gpu=A100, count=1),
    ]
    assert list(drift(judge(tmp_path, nodes))) == ["pool-hhd"]


@pytest.mark.parametrize(
    "nodes",
    [
        [*rack("train", 1, 30), *rack("dev", 1, 3, driver=OLD_DRIVER, count=2)],
        [*rack("gpu", 1, 30), *rack("gpu", 31, 35, gpu=A100, driver=OLD_DRIVER)],
        [*rack("h100-", 1, 30), *rack("h200-", 1, 2, gpu="NVIDIA H200")],
        [*rack("gpu", 1, 6), *rack("gpu", 7, 10, driver=OLD_DRIVER)],
        [*rack("gpu", 1, 6), node("gpu007", driver=None)],
        [node("gpu1"), node("gpu2", count=4)],
    ],
    ids=["another pool", "another generation", "named for the model", "no clear majority", "unknown", "too few"],
)
def test_what_is_not_drift(tmp_path, nodes):
    assert not judge(tmp_path, nodes).drift


def test_stale_reports_leave_the_fleet_undecided(tmp_path):
    dates = {"fresh": ago(hours=47), "old": ago(hours=49), "ahead": ago(days=-2), "undated": None}
    nodes = [node(name, collected_at=date) for name, date in dates.items()]
    fleet = judge(tmp_path, nodes)
    assert (fleet.stale.hosts, fleet.verdict, fleet.exit_status) == (("ahead", "old"), "unknown", 0)
    assert "Of unknown age: 1 undated report" in fleet.notices
    assert judge(tmp_path, nodes, policy=Policy(strict=True)).exit_status == 3
    assert judge(tmp_path, nodes, stale_after=timedelta(days=3)).stale.hosts == ("ahead",)
    assert judge(tmp_path, nodes, stale_after=None).verdict == "pass"


def test_expected_hosts_match_with_or_without_their_domain(tmp_path):
    nodes = map(node, ("gpu1.example.com", "GPU2", "gpu3", "gpu6.example.org", "spare"))
    fleet = judge(tmp_path, nodes, expected=["gpu[1-2,4-5]", "gpu[3,6].example.com"], policy=Policy(strict=True))
    assert (fleet.missing.hosts, fleet.verdict, fleet.exit_status) == (("gpu[4-5]", "gpu6.example.com"), "unknown", 3)


def test_folders_patterns_and_gzip(tmp_path):
    (tmp_path / "a/deep").mkdir(parents=True)
    (tmp_path / "a/deep/1.JSON").write_text(json.dumps(node("n1"), indent=2))
    (tmp_path / "a/2.jsonl.gz").write_bytes(gzip.compress(lines(rack("n", 2, 3, 1)).encode()))
    (tmp_path / "a/.unfinished.json").write_text("{")
    (tmp_path / "a/README").write_text("notes")
    (tmp_path / "a/deep/loop").symlink_to(tmp_path / "a")
    (tmp_path / "n4.report").write_text(lines([node("n4")]))
    (tmp_path / "n[5].json").write_text(lines([node("n5")]))
    fleet = survey([tmp_path / "a", tmp_path / "*.report", tmp_path / "n[5].json"], api.load_knowledge())
    assert (hosts(fleet), fleet.unreadable, fleet.superseded) == (["n1", "n2", "n3", "n4", "n5"], (), 0)
    assert fleet.notices[0].startswith("Passed over 1 file")


def test_bad_reports_are_named_and_the_rest_judged(tmp_path):
    bad = {
        "cut": (json.dumps(node("cut"), indent=2)[:200], "cut short"),
        "empty": ("", "empty"),
        "foreign": ('{"name": "left-pad"}', "not an envaudit snapshot"),
        "newer": (json.dumps(node("newer") | {"schema_version": 2}), "upgrade envaudit"),
        "undatable": (json.dumps(node("x", collected_at="yesterday")), "collected_at"),
        "wrong": (
            json.dumps(node("sound", gpus="eight", collected_at=ago(minutes=1))),
            "environment.gpus must be a list",
        ),
    }
    for name, (text, _) in bad.items():
        (tmp_path / f"{name}.json").write_text(text)
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "link.json").symlink_to("gone")
    fleet = judge(tmp_path, [node("sound")], policy=Policy(fail_on="never"))
    reasons = {os.path.basename(each.source).removesuffix(".json"): each.reason for each in fleet.unreadable}
    assert set(reasons) == {*bad, "pipe", "link"}
    assert all(cause in reasons[name] for name, (_, cause) in bad.items())
    assert (hosts(fleet), fleet.verdict, fleet.exit_status) == (["sound"], "unknown", 2)


def test_no_value_of_the_wrong_kind_stops_the_run(tmp_path):
    sound = node("a", count=1) | {"workload": {"uses": {}}, "policy": {"expect_gpus": 1}}
    sound["environment"]["host"] |= {"memory_mib": 4096, "pci_gpus": {"0": "nvidia"}, "variables": {"A": "b"}}

    def spoilt(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for wrong in (
                None,
                -1,
                1.5,
                "",
                "9999-12-31T23:59:59-23:00",
                "0001-01-01",
                [[]],
                {"": {}},
                *spoilt(value[key]),
            ):
                changed = copy.copy(value)
                changed[key] = wrong
                yield changed

    reports = list(spoilt(sound))
    fleet = judge(tmp_path, reports)
    assert fleet.unreadable
    assert not [each for each in fleet.unreadable if "fault in envaudit" in each.reason]
    assert len(fleet.unreadable) + len(fleet.nodes) + fleet.superseded == len(reports)


def test_a_fault_in_one_audit_spares_the_other_nodes(tmp_path, monkeypatch):
    real = judging.audit
    monkeypatch.setattr(judging, "audit", lambda env, *rest: real(env, *rest) if env.gpus else 1 / 0)
    fleet = judge(tmp_path, [node("odd", count=0), node("sound")])
    assert (hosts(fleet), fleet.exit_status) == (["sound"], 2)
    assert fleet.unreadable[0].source.endswith(":1") and "ZeroDivisionError" in fleet.unreadable[0].reason


def test_nothing_to_read_cannot_pass(tmp_path):
    fleet = survey([tmp_path], api.load_knowledge())
    assert (fleet.unreadable[0].reason, fleet.exit_status) == ("this folder holds no reports", 2)
    with pytest.raises(InputError, match="no such file"):
        survey([tmp_path / "*.json"], api.load_knowledge())
