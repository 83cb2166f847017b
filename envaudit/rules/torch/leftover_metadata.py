from envaudit.model.findings import Repair
from envaudit.rules.case import Case
from envaudit.rules.common.integrity import RECORDS, recorded
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "torch/leftover-metadata",
    "A package is still recorded in a version that is no longer there",
    needs=["damage"],
    remedy="Move that record aside by hand: uninstalling it would take the other version's files along.",
    sources=[RECORDS],
)
def leftover_metadata(case: Case) -> Outcomes:
    """conda and pip do not remove each other's records, and an interrupted upgrade or a copied folder leaves the old
    one too. The package works, but its installer, and code that asks for its version, may be told the wrong one.
    """
    for leftover in recorded(case).leftovers:
        name = leftover.package
        there = f"{case.named(name)} is what is installed" if name in case.env.packages else "its files are gone"
        stated = f"records {leftover.version}" if leftover.version else "has no METADATA"
        yield Hit(
            "note",
            f"{name} has a leftover record",
            [f"{leftover.record} {stated}", there],
            cause=f"overlap:{name}",
            from_files=True,
            package=name,
            repairs=[Repair("manual", f"Move {leftover.record} out of its folder")],
        )
