from envaudit.rules.case import Case
from envaudit.rules.common.integrity import RECORDS, TWINS_REMEDY, overlaps
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/overwritten",
    "Two distributions install the same library",
    needs=["binaries"],
    remedy=TWINS_REMEDY,
    sources=[RECORDS],
)
def others_overwritten(case: Case) -> Outcomes:
    """A fork or a variant of a package often keeps the original's folder. The last one installed wins."""
    for _, note in overlaps(case, "torch", "companion", "numpy", "extension"):
        yield note
