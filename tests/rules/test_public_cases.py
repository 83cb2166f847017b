"""Environments from public bug reports and training logs. A known shortfall must stay listed until it is fixed."""

import json
import re

import pytest

from envaudit import api
from envaudit.explain import explain
from envaudit.model.findings import RANK
from tests.support import FIXTURES, SHARED, environment, needs_shared

KNOWLEDGE = api.load_knowledge()


def each_case(name):
    cases = list(map(json.loads, (FIXTURES / "reports" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()))
    return pytest.mark.parametrize("case", cases, ids=["/".join(case["source"].split("/")[4:7]) for case in cases])


def findings(case):
    return api.check(environment(**case["environment"]), uses=case.get("uses", []), knowledge=KNOWLEDGE).findings


def family(item):
    return item.rule.partition("/")[0]


@each_case("broken")
def test_the_cause_is_caught_predicted_and_explained(case):
    severe = [each for each in findings(case) if RANK[each.severity] >= RANK[case["at_least"]]]
    found = [each for each in severe if family(each) in case["families"]]
    results = {"caught": bool(found)}
    if text := case.get("symptom"):
        patterns = [prediction.regex for each in found for prediction in each.predicts]
        results["foretold"] = any(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)
        results["explained"] = any(family(each) in case["families"] for each in explain(text, KNOWLEDGE).causes[:2])
    assert [name for name, held in results.items() if not held] == case.get("not", [])


@each_case("healthy")
def test_what_trained_raises_no_alarm(case):
    def allowed(finding):
        return "warning" if family(finding) in case.get("really_broken", []) else "note"

    assert [each.rule for each in findings(case) if RANK[each.severity] > RANK[allowed(each)]] == []


def wider_cases(name):
    """The newer reports of packages against each other, and of compiled files."""
    cases = map(json.loads, (SHARED / "cases" / "wider" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines())
    chosen = [case for case in cases if case["kind"] in ("packages", "binaries")]
    assert chosen
    return chosen


@needs_shared
def test_newer_reports_are_caught_and_predicted():
    def holds(case):
        uses = [word for word in case.get("args", []) if word != "--uses"]
        severe = [each for each in findings({**case, "uses": uses}) if RANK[each.severity] >= RANK[case["at_least"]]]
        patterns = [text.regex for each in severe if family(each) in case["families"] for text in each.predicts]
        return any(re.search(pattern, case["symptom"], re.IGNORECASE) for pattern in patterns)

    assert [case["id"] for case in wider_cases("broken") if not holds(case)] == []


@needs_shared
def test_newer_errors_are_explained():
    def holds(case):
        return any(family(each) in case["families"] for each in explain(case["symptom"], KNOWLEDGE).causes[:2])

    assert [case["id"] for case in wider_cases("errors") if not holds(case)] == []
