from envaudit.rules.case import Case
from envaudit.rules.rule import Needs, Outcomes, rule


@rule(
    "input/unread",
    "Part of the input was not read",
    needs=[],
    remedy="Correct the line or the file that is named, or make it readable.",
    sources=["https://pip.pypa.io/en/stable/reference/requirements-file-format/"],
)
def unread(case: Case) -> Outcomes:
    """An include, a line, a script or a folder that was not read may hold the very thing that fails."""
    for place, why in {**case.env.unread, **case.workload.unread}.items():
        yield Needs(f"{place}, which was not read: {why}", asked=True)
