"""`package/known-break`, on rows of our own and on the bundled ones."""

import re

import pytest

from envaudit.audit import audit
from envaudit.knowledge import load_knowledge
from envaudit.knowledge.breaks import READ_ONLY, Break, BreakTable
from envaudit.knowledge.entries.ranges import contains
from envaudit.knowledge.matrices import Matrices
from envaudit.model.findings import Repair
from envaudit.model.location import Location
from envaudit.model.workload import Workload
from tests.support import found, run_json, server

RULE = "package/known-break"
ROW = Break(
    importer="trl",
    importer_versions=">=0.8.0,<=0.9.6",
    provider="transformers",
    provider_versions=">=4.46.0,<=4.50.3",
    statement="import trl",
    beside=(),
    error="ImportError: cannot import name 'Gone' from 'transformers' (transformers/__init__.py)",
    seen_importer="0.9.6",
    seen_provider="4.46.0",
    other_importer="0.10.1",
    other_provider="4.45.2",
    open_end=False,
    established="bisection; 4 of 90 pairs imported",
    date="2026-01-31",
)
NARROW = ROW._replace(statement="from trl import SFTTrainer")
LINE = (Location("train.py", 3),)


def judged(rows=(ROW,), trl="0.9.0", transformers="4.48.1", workload=None, **facts):
    knowledge = load_knowledge()._replace(matrices=Matrices())
    knowledge.matrices.breaks = BreakTable(rows)
    env = server(packages={"trl": trl, "transformers": transformers, **facts.pop("packages", {})}, **facts)
    return found(audit(env, knowledge, workload), RULE)


def importing(*names):
    return Workload(imports=dict.fromkeys(names, LINE))


@pytest.mark.parametrize(
    ("trl", "transformers", "hit"),
    [
        ("0.8.0", "4.46.0", True),
        ("0.9.6", "4.50.3", True),
        ("0.9.0", "4.48.0.dev0", True),
        ("0.7.11", "4.46.0", False),
        ("0.9.7", "4.46.0", False),
        ("0.9.0", "4.45.2", False),
        ("0.9.0", "4.46.0.dev0", False),
        ("0.9.0", "4.50.4", False),
        ("0.9.0", "4", False),
        ("unknown", "4.48.1", False),
    ],
)
def test_only_releases_within_both_ranges_are_warned_of(trl, transformers, hit):
    finding = judged(trl=trl, transformers=transformers)
    assert (finding and finding.severity) == ("warning" if hit else None)


@pytest.mark.parametrize(
    ("row", "workload", "severity"),
    [
        (ROW, Workload(uses={"trl": ()}), "error"),
        (ROW, importing("trl", "trl.DPOTrainer"), "error"),
        (ROW, importing("trlx", "transformers"), "warning"),
        (ROW, Workload(possible={"trl": LINE}), "warning"),
        (NARROW, importing("trl", "trl.SFTTrainer"), "error"),
        (NARROW, importing("trl", "trl.DPOTrainer", "trl.SFTTrainerX"), "warning"),
        (NARROW, Workload(uses={"trl": ()}), "warning"),
    ],
)
def test_it_is_an_error_where_the_job_makes_that_import(row, workload, severity):
    assert judged([row], workload=workload).severity == severity


def test_the_import_that_the_job_makes_leads():
    other = NARROW._replace(statement="from trl import DPOTrainer", error="ImportError: no DPO")
    finding = judged([other, NARROW], workload=importing("trl", "trl.SFTTrainer"))
    assert "SFTTrainer" in finding.summary and finding.locations == LINE
    assert [each.text for each in finding.predicts] == [NARROW.error, other.error]


def test_a_package_reached_through_another_is_imported_but_not_its_parts():
    assert judged(imports={"reached": ["trl"]}).severity == "error"
    assert judged([NARROW], imports={"reached": ["trl"]}).severity == "warning"


def test_past_an_open_end_it_is_never_more_than_a_warning():
    rows, workload = [ROW._replace(open_end=True)], Workload(uses={"trl": ()})
    assert judged(rows, transformers="4.50.3", workload=workload).severity == "error"
    finding = judged(rows, transformers="9.0.0", workload=workload)
    assert (finding.severity, "probably" in finding.summary) == ("warning", True)
    assert not judged(rows, transformers="4.45.2") and not judged(rows, trl="0.10.1", transformers="9.0.0")


@pytest.mark.parametrize("copy", [{"editable": True}, {"installer": "conda"}])
def test_files_that_are_not_those_of_pypi_may_differ(copy):
    copies = [{"name": "trl", "version": "0.9.0", **copy}]
    assert judged(workload=Workload(uses={"trl": ()}), distributions=copies).severity == "warning"


@pytest.mark.parametrize(
    "row",
    [ROW._replace(established=READ_ONLY), ROW._replace(error="ModuleNotFoundError: No module named 'pkg_resources'")],
)
def test_a_row_that_may_not_hold_is_never_an_error(row):
    assert judged([row], workload=Workload(uses={"trl": ()})).severity == "warning"


def test_a_job_that_patches_a_module_first_may_get_round_it():
    made = [{"statement": "import trl", "module": "trl", "prepared": True}]
    assert judged(workload=importing("trl"), imports={"made": made}).severity == "warning"
    assert judged(workload=Workload(imports={"trl": LINE}, prepares_imports=True)).severity == "warning"


def test_the_same_failure_in_the_files_gives_one_finding():
    at = {"statement": "import trl", "module": "trl", "package": "trl"}
    failure = {"at": at, "error": ROW.error, "importer": "trl", "provider": "transformers"}
    assert not judged(workload=importing("trl"), imports={"failures": [failure]})


def test_a_version_that_may_be_of_the_copy_within_setuptools_is_not_judged():
    rows = [ROW._replace(provider="typing-extensions", provider_versions=">=4.6.3,<=4.13.2")]
    assert judged(rows, packages={"typing-extensions": "4.12.2"})
    assert not judged(rows, packages={"typing-extensions": "4.12.2", "autocommand": "2.2.2", "jaraco-text": "3.12.1"})


def test_what_was_beside_the_two_must_be_there():
    rows = [ROW._replace(beside=("torch", "peft"))]
    assert not judged(rows)
    assert judged(rows, packages={"peft": "0.10.0"})


def test_the_repair_passes_over_the_next_break():
    earlier = ROW._replace(provider_versions=">=4.44.0,<=4.45.2", other_provider="4.43.4", error="ImportError: other")
    finding = judged([ROW, earlier])
    assert finding.repairs == (Repair("install", "transformers<=4.43.4", "4.43.4"),)
    assert finding.remedy == "Install transformers<=4.43.4, or trl>=0.10.1."
    assert judged([ROW._replace(other_provider="")]).repairs == (Repair("install", "trl>=0.10.1", "0.10.1"),)


def test_torch_is_not_moved_by_a_bare_install():
    row = ROW._replace(provider="torch", provider_versions=">=2.4.0,<=2.7.1", other_provider="2.3.1")
    assert judged([row]).repairs == (Repair("install", "trl>=0.10.1", "0.10.1"),)


def test_the_text_has_this_version_and_the_pattern_takes_any():
    text = "ImportError: transformers>=4.40,<4.46.0 is required for this module, but found transformers=={}."
    [predicted] = judged([ROW._replace(error=text.format("4.46.0"))]).predicts
    assert predicted.text == text.format("4.48.1")
    assert re.search(predicted.regex, text.format("4.49.0.dev0"))
    assert re.search(ROW.pattern, "ImportError: cannot import name 'Gone' from 'transformers' (C:\\x\\__init__.py)")
    assert not re.search(ROW.pattern, "ImportError: cannot import name 'Here' from 'transformers'")


def test_the_bundled_rows_hold_together():
    rows = load_knowledge().matrices.breaks.rows
    assert rows
    for row in rows:
        assert row.covers(row.seen_importer, row.seen_provider), row
        assert re.search(row.pattern, row.error) and len(row.pattern) > 12, row
        assert not contains(row.importer_versions, row.other_importer), row
        assert not contains(row.provider_versions, row.other_provider), row
        assert not re.search(r"[ ('\"]/\w", row.error), row
        assert row.established and row.date, row


def test_a_list_of_versions_is_enough(tmp_path):
    (tmp_path / "requirements.txt").write_text("datasets==2.14.7\nhuggingface_hub==1.0.0\n")
    report = run_json("check", "--from", tmp_path / "requirements.txt", "--uses", "datasets")
    [finding] = [each for each in report["findings"] if each["rule"] == RULE]
    assert finding["severity"] == "error" and "cannot import name 'HfFolder'" in finding["predicts"][0]["text"]
