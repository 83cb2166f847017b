from envaudit.rules.case import Case
from envaudit.rules.common.probe import REMEDY, SOURCES, probe_hits
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/probe-failed",
    "A compiled package failed when it was probed",
    needs=["probe"],
    remedy=REMEDY,
    sources=SOURCES,
)
def probe_failed(case: Case) -> Outcomes:
    """With `--probe`, a package that is compiled against torch would not load. Nothing that envaudit knows
    predicted it."""
    return probe_hits(case, "extension")
