from envaudit.rules.case import Case
from envaudit.rules.common.integrity import OVERLAP_REMEDY, RECORDS, overlaps
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/overwritten",
    "Two distributions install the same library",
    needs=["damage"],
    remedy=OVERLAP_REMEDY,
    sources=[RECORDS],
)
def overwritten(case: Case) -> Outcomes:
    """A fork or a variant of a package often keeps the original's folder. The last one installed wins."""
    for _, note in overlaps(case, "torch", "companion", "numpy", "extension"):
        yield note
