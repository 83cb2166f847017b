import contextlib
import csv
import io
import json
import os
import pty
import subprocess
import sys

import jsonschema
import pytest

from envaudit.fleet.formats import FORMATS, render
from envaudit.fleet.redaction import redact_fleet
from tests.fleet.nodes import CUDA_13, HOSTILE, OLD_DRIVER, ago, hostile_node, judge, lines, node, rack
from tests.support import run, run_json

NODES = [*rack("gpu", 1, 212, driver=OLD_DRIVER, torch=CUDA_13), *rack("gpu", 213, 700, torch=CUDA_13)]


def test_the_text_leads_with_the_cause_and_its_hosts():
    done = run("fleet", "-", input=lines(NODES))
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("FAIL  212 of 700 nodes will fail\n")
    assert "212 nodes: Driver 535.183.01 cannot run CUDA 13.0\n           gpu[001-212]\n" in done.stdout


def test_every_format_from_one_run(tmp_path):
    (tmp_path / "hosts").write_text("# the training pool\ngpu[001-702]\n")
    also = [f"--also={name}={tmp_path / name}" for name in FORMATS]
    done = run("fleet", "-", "--driver=580", f"--expect-hosts=@{tmp_path}/hosts", *also, input=lines(NODES))
    assert done.returncode == 3, done.stderr  # two expected hosts are missing
    written = {name: (tmp_path / name).read_text() for name in FORMATS}
    assert all("212 nodes would be fixed" in written[name] for name in ("text", "markdown", "html"))
    assert 'envaudit_fleet_rollout_nodes{what_if="driver 580",outcome="mended"} 212\n' in written["prometheus"]
    stored = json.loads(written["json"])
    jsonschema.Draft202012Validator(run_json("schema", "fleet")).validate(stored)
    assert stored["missing"] == {"count": 2, "hosts": ["gpu[701-702]"]}
    rows = [(row["host"], row["verdict_before"], row["verdict"]) for row in csv.DictReader(io.StringIO(written["csv"]))]
    assert (len(rows), rows[0], rows[-1]) == (702, ("gpu001", "fail", "pass"), ("gpu702", "", "missing"))


@pytest.mark.parametrize(
    ("nodes", "options", "status"),
    [
        ([node("a")], ["--strict"], 0),
        (NODES[:1], ["--fail-on=never"], 0),
        (NODES[:1], ["--ignore=driver/too-old"], 0),
        ([node("a", torch="2.2.2+cu121", packages={"numpy": "2.1.3"})], ["--fail-on=warning"], 1),
        ([node("a", count=7)], ["--expect-gpus=8"], 1),
        ([node("a", driver=None)], ["--strict"], 3),
        ([node("a")], ["--strict", "--stale-after=30m"], 3),
        ([*NODES[:1], {}], [], 2),
    ],
)
def test_exit_statuses(nodes, options, status):
    assert run("fleet", "-", *options, input=lines(nodes)).returncode == status


@pytest.mark.parametrize(
    "options",
    [
        ["--stale-after=soon"],
        ["--expect-hosts=gpu[1-"],
        ["--expect-hosts="],
        ["--expect-hosts=@gone"],
        ["--with=torch"],
        ["gone"],
    ],
)
def test_bad_usage_is_one_line(options, tmp_path):
    done = run("fleet", "-", *options, input=lines([node("a")]), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "fault in envaudit" not in done.stderr


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_hides_an_unreadable_report(tmp_path, format):
    (tmp_path / "cut.json").write_text("{")
    for nodes in ([node("a")], []):
        output = render(judge(tmp_path, nodes), format)
        assert f"unreadable_reports {2 - len(nodes)}" in output if format == "prometheus" else "cut.json" in output


def test_a_terminal_shows_progress(tmp_path):
    (tmp_path / "nodes.jsonl").write_text(lines(NODES))
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "envaudit", "fleet", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=writer, env={**os.environ, "TERM": "xterm"}):
        os.close(writer)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux tells of a terminal's end
            while data := os.read(reader, 4096):
                shown += data
    os.close(reader)
    assert b"Reading" in shown and b"100%" in shown


def test_long_lists_are_cut_and_say_so(tmp_path):
    nodes = [
        node(f"gpu{number}x{'ab'[number % 2] * number}", driver=f"535.{number}", torch=CUDA_13) for number in range(30)
    ]
    fleet = judge(tmp_path, nodes)
    for format in ("text", "markdown"):
        short, whole = render(fleet, format), render(fleet, format, verbose=True)
        assert (short.count("cannot run CUDA"), whole.count("cannot run CUDA")) == (20, 30)
        assert "and 10 more" in short and "more;" not in whole


@pytest.fixture
def hostile(tmp_path):
    (tmp_path / "\x1b[2J=<b>.json").write_text("")
    return judge(tmp_path, map(hostile_node, HOSTILE), expected=["=1+1"])


@pytest.mark.parametrize("format", FORMATS)
def test_no_control_character_comes_through(hostile, format):
    assert len(hostile.nodes) == len(HOSTILE)
    assert render(hostile, format, verbose=True).replace("\n", "").isprintable()


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_cell_is_a_formula(hostile, delimiter):
    rows = list(csv.reader(io.StringIO(render(hostile, "csv")), delimiter=delimiter))
    assert len(rows) == len(HOSTILE) + 3
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_markdown_makes_no_markup_of_a_name(hostile):
    page = pytest.importorskip("cmarkgfm").github_flavored_markdown_to_html(render(hostile, "markdown", verbose=True))
    assert "&lt;img src=x" in page
    assert not [mark for mark in ("<img", "<script", "<strong", "<a ", "raw HTML") if mark in page]


@pytest.mark.parametrize("format", FORMATS)
def test_redaction_hides_names_in_ranges_patterns_and_files(tmp_path, format):
    folder = tmp_path / "zebra"
    folder.mkdir()
    (folder / "zebra77.json").write_text("")
    own = {"prefix": "/home/okapi/venv"}
    nodes = [
        *rack("zebra", 1, 5, **own),
        node("zebra006", driver=OLD_DRIVER, torch=CUDA_13, collected_at=ago(days=9), **own),
    ]
    fleet = redact_fleet(judge(folder, nodes, expected=["zebra[001-009]"], fixes=True))
    assert (fleet.totals["fail"], fleet.missing.hosts, len(fleet.drift)) == (1, ("host-[7-9]",), 2)
    output = render(fleet, format)
    assert "zebra" not in output and "okapi" not in output


def test_a_misspelt_ignore_is_named():
    done = run("fleet", "-", "--ignore", "gpu/no-kernel", input=run("collect", "--example", "healthy").stdout)
    assert "did you mean gpu/no-kernels?" in done.stdout
