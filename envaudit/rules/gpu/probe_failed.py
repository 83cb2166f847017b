from envaudit.rules.case import Case
from envaudit.rules.common.probe import REMEDY, SOURCES, probe_hits
from envaudit.rules.rule import Outcomes, rule


@rule("gpu/probe-failed", "A GPU operation failed when it was probed", needs=["probe"], remedy=REMEDY, sources=SOURCES)
def probe_failed(case: Case) -> Outcomes:
    """With `--probe`, a small operation on a GPU raised an error, crashed, hung or disagreed with the CPU. Nothing
    that envaudit knows predicted it. Where only one of several like GPUs does this, suspect the card.
    """
    return probe_hits(case, "gpu")
