from envaudit.rules.case import Case
from envaudit.rules.common.probe import REMEDY, SOURCES, probe_hits
from envaudit.rules.rule import Outcomes, rule


@rule("torch/probe-failed", "torch failed when it was probed", needs=["probe"], remedy=REMEDY, sources=SOURCES)
def probe_failed(case: Case) -> Outcomes:
    """With `--probe`, torch or triton would not import, or a small operation went wrong before any GPU was used.
    Nothing that envaudit knows predicted it.
    """
    return probe_hits(case, "torch")
