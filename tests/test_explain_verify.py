"""The facts that each rule says it needs are enough: no fault is ruled out for want of one."""

import json
from copy import deepcopy

from envaudit import api
from envaudit.explain.verify import verify
from envaudit.knowledge.derive import complete
from envaudit.model.codec import encode
from envaudit.model.workload import Workload
from envaudit.rules.case import Case
from envaudit.rules.engine import all_rules
from envaudit.rules.rule import Hit
from envaudit.text.examples import example_names
from tests.support import FIXTURES, SHARED, environment, needs_shared, server

KNOWLEDGE = api.load_knowledge()
RULES = [rule for rule in all_rules().values() if rule.symptoms]
"""Only these can be suspected of an error."""


def case_of(facts):
    return Case(complete(environment(**facts), KNOWLEDGE.matrices), KNOWLEDGE, Workload())


def with_less_known(facts):
    """The snapshot without each of its parts in turn, and without each fact of a part."""
    facts = {**facts, "source": "paste"}
    for part, value in facts.items():
        yield (
            part,
            {name: each for name, each in facts.items() if name != part}
            | ({"packages_complete": False} if part == "packages" else {}),
        )
        for name in value if part in ("driver", "torch", "cudnn", "toolkit", "packages") and value else ():
            less = deepcopy(facts) | ({"packages_complete": False} if part == "packages" else {})
            del less[part][name]
            yield f"{part}.{name}", less


def wrongly_cleared(snapshots):
    """Each rule that finds a fault, and is ruled out once a fact is unknown; and how many rules found one."""
    cleared, tried = set(), set()
    for facts in snapshots:
        case = case_of(facts)
        hits = {rule.id: (rule, hit) for rule in RULES for hit in rule.test(case) if isinstance(hit, Hit)}
        tried |= hits.keys()
        for fact, less in with_less_known(facts) if hits else ():
            lesser = case_of(less)
            for rule, hit in () if lesser.env.is_derived(fact) else hits.values():
                error = f"{hit.package}: {rule.symptoms[0].text}"
                if verify(rule, lesser, error).status == "ruled-out":
                    cleared.add(f"{rule.id} without {fact}")
    return sorted(cleared), len(tried)


def test_a_fault_is_not_ruled_out_for_want_of_a_fact():
    environments = [api.collect(example=name) for name in example_names()]
    environments += [api.collect(files=[file]) for file in sorted(FIXTURES.glob("format-1/snapshot-*.json"))]
    environments += [
        server(torch, gpu, driver, packages=packages, toolkit={"version": nvcc, "gcc": "14.2.0"})
        for torch in ("2.0.1+cu117", "2.2.2+cu121", "2.13.0+cu130", "2.6.0+cpu")
        for gpu, driver, nvcc in (("K80", "580", "12.4"), ("B200", "470", "11.8"), ("RTX 4090", "535", "11.7"))
        for packages in ({"torchvision": "0.16.0+cu118", "numpy": "2.1.0", "triton": "3.1.0"}, {"flash-attn": "2.5.8"})
    ]
    cleared, rules = wrongly_cleared(map(encode, environments))
    assert (cleared, rules >= 10) == ([], True)


@needs_shared
def test_nor_is_a_real_failure():
    cases = map(json.loads, (SHARED / "cases/broken.jsonl").read_text().splitlines())
    cleared, rules = wrongly_cleared(case["environment"] for case in cases)
    assert (cleared, rules >= 10) == ([], True)
