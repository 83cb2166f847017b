"""Environments from public bug reports and training logs. A known shortfall must stay listed until it is fixed."""

import json
import re

import pytest

from envaudit import api
from envaudit.explain import explain
from envaudit.model.findings import RANK
from tests.support import FIXTURES, environment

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
