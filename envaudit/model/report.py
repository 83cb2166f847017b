"""The result of an audit, and the policy that shapes it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from envaudit.model.findings import Finding, Undecided
from envaudit.model.plan import Plan
from envaudit.model.snapshot import Environment
from envaudit.model.workload import Workload

Verdict = Literal["pass", "warn", "unknown", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "warn", "unknown", "fail")
"""From best to worst."""
FailOn = Literal["error", "warning", "never"]


@dataclass(frozen=True)
class Policy:
    """What the user wants an environment judged on, and what that means for the exit status."""

    fail_on: FailOn = "error"
    strict: bool | None = None
    """Whether an `unknown` verdict gives status 3. By default it does where something named was not judged."""
    ignore: Mapping[str, str] = field(default_factory=dict)
    """Rule or entry ids, each with the reason given (empty for none)."""
    expect_gpus: int | None = None

    def stops_unknown(self, undecided: Iterable[Undecided]) -> bool:
        """Does the verdict `unknown` give status 3, with these questions open?"""
        return any(each.asked for each in undecided) if self.strict is None else self.strict

    def exit_status(self, severities: Collection[str], stopped: bool) -> int:
        """1 with a finding at or above `fail_on`; else 3 where an unknown verdict stops the run."""
        failing = {"error": {"error"}, "warning": {"error", "warning"}, "never": set()}[self.fail_on]
        return 1 if failing.intersection(severities) else 3 if stopped else 0


@dataclass(frozen=True)
class TargetVerdict:
    """How the software fares on one declared target."""

    name: str
    verdict: Verdict
    gpus: tuple[str, ...] = ()
    driver: str | None = None


@dataclass(frozen=True)
class Report:
    """A snapshot and what the rules made of it."""

    environment: Environment
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    """Most severe first."""
    undecided: tuple[Undecided, ...] = ()
    ignored: tuple[Finding, ...] = ()
    """Findings that the policy set aside. They count towards nothing."""
    targets: tuple[TargetVerdict, ...] = ()
    needs: str | None = None
    """The driver and GPUs that this software needs, where the host is not fully known."""
    fix: Plan = field(default_factory=Plan)
    workload: Workload = field(default_factory=Workload)
    policy: Policy = field(default_factory=Policy)
    notices: tuple[str, ...] = ()
    """Limits of this audit: what was not checked, entries not understood, matrices older than the software."""
    envaudit: str | None = None
    """The version that judged."""
    matrices_date: str | None = None

    @property
    def exit_status(self) -> int:
        stopped = self.verdict == "unknown" and self.policy.stops_unknown(self.undecided)
        return self.policy.exit_status({finding.severity for finding in self.findings}, stopped)
