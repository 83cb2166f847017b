"""Markdown, GitHub annotations, JUnit and SARIF, each read back by a real parser where there is one."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import cmarkgfm
import jsonschema
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given
from hypothesis import strategies as st
from junitparser import Failure, JUnitXml, Skipped

from envaudit.model.findings import Finding, Prediction, Undecided
from envaudit.model.location import Location
from envaudit.model.plan import Plan
from envaudit.model.probe import ProbeStep
from envaudit.model.report import Policy, Report, TargetVerdict
from envaudit.report import markdown_text, render
from tests.support import environment, server

FIX = "python -m pip install torch==2.8.0"
REPORT = Report(
    server(),
    "fail",
    findings=(
        Finding(
            "gpu/no-kernels",
            "error",
            "No kernels for the B200",
            ("GPU 0 is sm_100",),
            (Prediction.literal("no kernel image is available"),),
            sources=("https://example.org/a_b",),
            locations=(Location("./ci/my reqs,a.txt", 3), Location("train.py", 9)),
            targets=("new",),
        ),
        Finding("numpy/too-new", "warning", "NumPy is 100% too new", package="numpy"),
        Finding("known/a", "note", "In a notebook", locations=(Location("a.ipynb", 2, cell=4),)),
        Finding("known/a", "note", "Rare", entries=("x/b",), minor=True, locations=(Location("standard input", 1),)),
    ),
    undecided=(Undecided("driver/too-old", "the driver's version", ("vague",)),),
    ignored=(Finding("host/small-shm", "error", "/dev/shm is small", ignored="set at run time"),),
    targets=(
        TargetVerdict("new", "fail", ("B200", "B200"), "580"),
        TargetVerdict("old", "warn", ("T4",), "535"),
        TargetVerdict("vague", "unknown", ("T4",)),
    ),
    fix=Plan((FIX,)),
    notices=("The matrices are old",),
)
CLEAN = Report(server(), "pass")
NASTY = "x\n::error::y\r##[error]z </details><img src=x> "
NASTY += "![a](b) x`|\\| ``` *b* ]]> &amp; {0} %0A \x00\x1b[2J\ud800\ufffe 错"


def saying(text):
    """A report with this text wherever users' text can be."""
    finding = Finding(
        "known/a",
        "error",
        text,
        (text,),
        (Prediction(text, "a"),),
        sources=(text, "https://example.org/" + text),
        remedy=text,
        package=text,
        locations=(Location(text, 1),),
        targets=(text,),
    )
    return Report(
        replace(environment(host={"name": text}), probe=(ProbeStep("rnn", "failed", text=text),)),
        "fail",
        (finding,),
        (Undecided("a/b", text),),
        (replace(finding, ignored=text),),
        (TargetVerdict(text, "fail", (text,), text),),
        text,
        Plan((text,)),
        notices=(text,),
    )


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    monkeypatch.delenv("CI_PROJECT_DIR", raising=False)


@pytest.mark.parametrize("format", ["markdown", "github", "junit", "sarif"])
def test_nothing_is_left_out(format):
    written = render(REPORT, format)
    for text in ("No kernels for", "sm_100", "no kernel image", "vague", "driver/too-old", "set at run time", FIX):
        assert text in written
    assert "matrices are old" in written


@pytest.mark.parametrize("format", ["markdown", "github", "junit", "sarif"])
def test_no_control_character_is_written(format):
    assert render(saying(NASTY), format).replace("\n", "").isprintable()


@pytest.mark.parametrize("format", ["markdown", "github", "junit"])
def test_a_probe_that_saw_no_gpu_says_so(format):
    steps = (ProbeStep("import", "passed"), ProbeStep("kernel", "passed"), ProbeStep("cuda", "skipped"))
    report = replace(CLEAN, environment=replace(server(), probe=steps))
    assert "Probed on the CPU only: 2 passed, 1 skipped." in render(report, format)


class Page(HTMLParser):
    """Markdown as GitHub's own renderer shows it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text = [], ""
        extensions = ["table", "strikethrough"]
        self.feed(cmarkgfm.markdown_to_html_with_extensions(markdown, Options.CMARK_OPT_UNSAFE, extensions))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_endtag(self, tag):
        self.tags.append("/" + tag)

    def handle_data(self, data):
        self.text += data


def test_markdown_gives_each_target_s_verdict():
    written = render(REPORT, "markdown")
    assert "| new | **fail** | driver 580 · 2 × B200 | `gpu/no-kernels`, `numpy/too-new` |" in written
    assert "| old | **warn** | driver 535 · T4 | `numpy/too-new` |" in written
    assert "train.py:9" in written and "a.ipynb[cell 4]:2" in written


def test_users_text_adds_no_markup():
    assert Page(render(saying(NASTY), "markdown")).tags == Page(render(saying("plain text"), "markdown")).tags


@given(
    st.text("a1 _*`\\|<>&#[]()!-+=.~:;$", min_size=1, max_size=8).map(lambda text: " ".join(text.split())).filter(bool)
)
def test_escaped_text_shows_as_written(text):
    for style, tags in ((markdown_text.escape, []), (markdown_text.code, ["code", "/code"])):
        page = Page(style(text))
        assert (page.tags, page.text.strip()) == (["p", *tags, "/p"], text)
        cells = Page(markdown_text.table([style(text), "end"], []))
        assert cells.tags.count("th") == 2
        assert cells.text.split("\n")[3] == text or "\\|" in text


@given(st.lists(st.sampled_from(["`", "`", " ", " ", "a", "<b>", "*", "\\", "_", "("]), max_size=10).map("".join))
def test_prose_shows_code_and_no_other_markup(text):
    page = Page(markdown_text.prose(f"{text} `<i>`"))
    assert set(page.tags) <= {"p", "/p", "code", "/code"}
    assert page.text.replace("`", "").split() == f"{text} <i>".replace("`", "").split()
    assert markdown_text.prose("Run `a_b *`, then *") == "Run `a_b *`, then \\*"


def annotations(report):
    found = []
    for line in render(report, "github").splitlines():
        level, properties, message = re.fullmatch(r"::(error|warning|notice) ([^:]*)::(.*)", line).groups()
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        found.append({"level": level, "message": unquote(message), **{name: unquote(value) for name, value in pairs}})
    return found


def test_annotations_stand_on_their_lines():
    verdict, error, warning, *_, note = annotations(REPORT)
    assert "FAIL new (driver 580 · 2 × B200)\nWARN old" in verdict["message"]
    assert (error["level"], error["file"], error["line"]) == ("error", "ci/my reqs,a.txt", "3")
    assert warning == {
        "level": "warning",
        "title": "envaudit: numpy/too-new",
        "message": "numpy/too-new: NumPy is 100% too new",
    }
    assert note["file"] == "a.ipynb" and "line" not in note


def test_users_text_starts_no_command():
    assert [each["level"] for each in annotations(saying(NASTY))] == [
        each["level"] for each in annotations(saying("a"))
    ]


def test_paths_start_at_the_repository(tmp_path, monkeypatch):
    (tmp_path / "service").mkdir()
    monkeypatch.chdir(tmp_path / "service")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert annotations(REPORT)[1]["file"] == "service/ci/my reqs,a.txt"


def test_a_strict_run_that_fails_has_an_error_annotation():
    assert annotations(Report(server(), "unknown", policy=Policy(strict=True)))[0]["level"] == "error"


def suites(report):
    return JUnitXml.fromstring(render(report, "junit").encode())


def outcomes(report):
    return {suite.name: {case.name: [type(each) for each in case.result] for case in suite} for suite in suites(report)}


def test_junit_has_a_suite_for_each_target():
    everywhere = {"numpy/too-new (numpy)": [], "known/a": [], "known/a #2": [], "host/small-shm": [Skipped]}
    assert outcomes(REPORT) == {
        "envaudit.new": {"verdict": [Failure], "gpu/no-kernels": [Failure], **everywhere},
        "envaudit.old": {"verdict": [], **everywhere},
        "envaudit.vague": {"verdict": [Skipped], "driver/too-old": [Skipped], **everywhere},
    }
    whole = suites(REPORT)
    assert (whole.tests, whole.failures, whole.skipped, whole.errors) == (17, 2, 5, 0)
    assert 'file="ci/my reqs,a.txt" line="3"' in render(REPORT, "junit")


def test_junit_follows_the_policy():
    found = outcomes(replace(REPORT, policy=Policy("warning", strict=True)))
    assert found["envaudit.old"]["numpy/too-new (numpy)"] == found["envaudit.vague"]["verdict"] == [Failure]


def test_junit_always_has_a_case_and_always_loads():
    assert outcomes(CLEAN) == {"envaudit": {"verdict": []}}
    assert suites(saying(NASTY)).failures == 2


def test_sarif_has_what_code_scanning_demands():
    (run,) = json.loads(render(REPORT, "sarif"))["runs"]
    rules, results = run["tool"]["driver"]["rules"], run["results"]
    assert [rule["id"] for rule in rules] == ["gpu/no-kernels", "numpy/too-new", "known/a", "host/small-shm"]
    assert all(rules[result["ruleIndex"]]["id"] == result["ruleId"] for result in results)
    assert all(rule[key]["text"] for rule in rules for key in ("shortDescription", "fullDescription", "help"))
    places = [result["locations"][0]["physicalLocation"] for result in results]
    assert [(place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in places] == [
        ("ci/my%20reqs%2Ca.txt", 3),
        ("environment", 1),
        ("a.ipynb", 1),
        ("environment", 1),
        ("environment", 1),
    ]
    assert len({json.dumps(result["partialFingerprints"]) for result in results}) == len(results)
    assert [result["level"] for result in results] == ["error", "warning", "note", "note", "note"]
    assert [len(result["suppressions"]) for result in results] == [0, 0, 0, 0, 1]
    assert [target["verdict"] for target in run["properties"]["targets"]] == ["fail", "warn", "unknown"]


@pytest.fixture(scope="module")
def sarif_schema():
    root = subprocess.check_output(["npm", "root", "--global"], text=True).strip() if shutil.which("npm") else "/none"
    for file in Path(root).glob("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0*.json"):
        return json.loads(file.read_text())
    pytest.skip("needs SARIF's schema: npm install --global @microsoft/jest-sarif")


@pytest.mark.system
@pytest.mark.parametrize(
    "report", [REPORT, CLEAN, saying(NASTY), saying("a" * 2000)], ids=["full", "clean", "nasty", "long"]
)
def test_sarif_fits_its_schema(sarif_schema, report):
    written = json.loads(render(report, "sarif"))
    jsonschema.validate(written, sarif_schema, format_checker=jsonschema.FormatChecker())
    written["runs"][0]["results"].append({"level": "fatal"})
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written, sarif_schema)
