"""The metrics, the alerts and the dashboard, against a real node_exporter and Prometheus on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from dataclasses import replace

import pytest
import yaml

from envaudit import api
from envaudit.fleet.change import FleetChange
from envaudit.fleet.formats import render
from envaudit.model.documents import read_environment
from envaudit.model.findings import Finding
from envaudit.report.metrics import MAX_LABEL_LENGTH, MAX_LABEL_VALUES
from tests.fleet.nodes import CUDA_13, HOSTILE, OLD_DRIVER, hostile_node, judge, node, rack
from tests.support import REPOSITORY

ALERTS = REPOSITORY / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((REPOSITORY / "deploy/grafana/dashboard.json").read_text())
QUERIES = {panel["title"]: target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())}
BROKEN = {"driver": OLD_DRIVER, "torch": CUDA_13}


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def metrics(stored):
    return api.render(api.check(read_environment(stored)), "prometheus")


def test_series_stay_few_and_short_whatever_the_reports_hold(tmp_path):
    nodes = [node(f"n{number}", gpus=[{"name": f"{number} " + "x" * 500}], torch=None) for number in range(80)]
    series = [line for line in render(judge(tmp_path, nodes), "prometheus").splitlines() if "gpu_model=" in line]
    assert len(series) == MAX_LABEL_VALUES + 1
    assert max(map(len, series)) < MAX_LABEL_LENGTH + 80
    assert sum(int(line.split()[-1]) for line in series) == 80

    findings = tuple(Finding(f"known/{number}", "warning", "") for number in range(80))
    text = api.render(replace(api.check(read_environment(node("a"))), findings=findings), "prometheus")
    assert text.count("envaudit_rule_findings{") == MAX_LABEL_VALUES + 1
    assert 'rule="other",severity="warning"} 30\n' in text


def test_the_timestamp_is_when_the_environment_was_read():
    text = metrics(node("a", collected_at="2001-09-09T01:46:40Z"))
    assert 'envaudit_collected_timestamp_seconds{environment="/opt/train"} 1000000000\n' in text


@pytest.fixture(scope="module")
def textfiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("textfiles")
    long = "/" + "deep/" * 40
    environments = [node("a", **BROKEN), node("a", prefix=long + "1"), node("a", prefix=long + "2")]
    for number, each in enumerate([*environments, hostile_node("".join(HOSTILE[::-1]))]):
        (folder / f"{number}.prom").write_text(metrics(each), encoding="utf-8")
    nodes = [*rack("gpu", 1, 212, **BROKEN), *rack("gpu", 213, 700), *map(hostile_node, HOSTILE)]
    fleet = judge(
        tmp_path_factory.mktemp("reports"), nodes, expected=["gpu[001-703]"], change=FleetChange.of(["tqdm==4"])
    )
    (folder / "fleet.prom").write_text(render(fleet, "prometheus"), encoding="utf-8")
    return folder


@pytest.mark.system
def test_promtool_accepts_the_metrics(textfiles):
    for file in textfiles.iterdir():
        done = subprocess.run([program("promtool"), "check", "metrics"], input=file.read_bytes(), capture_output=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.system
def test_promtool_tests_every_alert():
    cases = ALERTS.with_name("alerts.test.yml")
    done = subprocess.run([program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    tests = yaml.safe_load(cases.read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case["exp_alerts"]}
    assert fired == {rule["alert"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


@contextlib.contextmanager
def serving(*command):
    with subprocess.Popen(command) as server:
        try:
            yield
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def query(textfiles, tmp_path_factory):
    exporter, prometheus = program("prometheus-node-exporter", "node_exporter"), program("prometheus")
    folder, (scraped, address) = tmp_path_factory.mktemp("prometheus"), free_addresses(2)
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [scraped]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(expression):
        with direct.open(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}", timeout=20) as answer:
            return [(each["metric"], float(each["value"][1])) for each in json.load(answer)["data"]["result"]]

    collectors = ("--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={textfiles}")
    storage = (f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data")
    with (
        serving(exporter, f"--web.listen-address={scraped}", *collectors),
        serving(prometheus, f"--web.listen-address={address}", *storage),
    ):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if ask('ALERTS{alertname="EnvauditError"} and on () ALERTS{alertname="EnvauditFleetError"}'):
                    break
            time.sleep(0.3)
        yield ask


@pytest.mark.system
def test_every_sample_is_scraped(query, textfiles):
    lines = [line for file in textfiles.iterdir() for line in file.read_bytes().splitlines()]
    assert [value for _, value in query("node_textfile_scrape_error")] == [0]
    assert len(query('{__name__=~"envaudit_.*"}')) == sum(not line.startswith(b"#") for line in lines)
    assert [value for _, value in query('envaudit_fleet_rule_nodes{rule="driver/too-old"}')] == [212]


@pytest.mark.system
def test_the_alerts_see_the_real_metrics(query):
    pending = {labels["alertname"] for labels, _ in query("ALERTS")}
    assert pending == {"EnvauditError", "EnvauditFleetError", "EnvauditFleetIncomplete", "EnvauditFleetDrift"}


@pytest.mark.system
@pytest.mark.parametrize("panel", QUERIES)
def test_each_of_the_dashboards_queries_returns_data(query, panel):
    assert query(QUERIES[panel].replace("$instance", ".*"))
