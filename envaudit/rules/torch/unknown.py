from envaudit.rules.case import Case
from envaudit.rules.common.torch import GET_STARTED
from envaudit.rules.rule import Needs, Outcomes, rule


@rule(
    "torch/unknown",
    "It is not known which torch this is",
    needs=["torch.version"],
    remedy="Pin torch, or audit the installed environment.",
    sources=[GET_STARTED],
)
def unknown(case: Case) -> Outcomes:
    """An unpinned requirement or an unreadable install leaves every rule about torch undecided."""
    if reason := case.env.unknown.get("torch") or case.env.unknown.get("torch.version"):
        yield Needs(f"torch's version: {reason}", asked="torch" in case.env.ranges or "torch" in case.env.locations)
