"""Version ranges such as `>=2.2,<2.4`, `==12.*` and `11.11.x`.

They read like PEP 440 specifiers, but `packaging` would refuse drivers' and vendors' versions, cannot say "perhaps"
of a version that is known only in part, and takes longer to import than all entries take to match.
"""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from envaudit.model.versions import Numbers, is_prerelease, numbers, public

_CLAUSE = re.compile(
    r"\s*(>=|<=|==|!=|~=|>|<|=|)\s*v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,5})(\.post[0-9]+)?((?:\.[x*])*)(\+?)\s*", re.I
)
_ORDERS: dict[str, Callable[[Numbers, Numbers], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_WIDTH = 6


class Clause(NamedTuple):
    """One comparison. `==2.4` covers every 2.4.x."""

    relation: str
    bound: Numbers
    post: str = ""

    def holds(self, found: Numbers, version: str) -> bool | None:
        """None where `found` has too few numbers to tell."""
        unseen = self.bound[len(found) :]
        if unseen and self.bound[: len(found)] == found and (any(unseen) or self.relation not in (">=", "<")):
            return None
        if self.relation in _ORDERS:
            return _ORDERS[self.relation](_padded(found), _padded(self.bound))
        same = found[: len(self.bound)] == self.bound and public(version).endswith(self.post)
        return same == (self.relation == "==")


def _padded(parts: Numbers) -> Numbers:
    return parts + (0,) * (_WIDTH - len(parts))


def _clauses(text: str) -> list[Clause] | None:
    match = _CLAUSE.fullmatch(" ".join(text.split()))
    if not match:
        return None
    relation, digits, post, wildcard, plus = match.groups("")
    bound = numbers(digits)
    if plus:
        return None if relation else [Clause(">=", bound)]
    if relation == "~=":
        return [Clause(">=", bound), Clause("==", bound[:-1])] if len(bound) > 1 else None
    if post and relation in _ORDERS:
        return None
    if wildcard and relation in ("<=", ">"):
        return [Clause("<" if relation == "<=" else ">=", (*bound[:-1], bound[-1] + 1))]
    return [Clause(relation if relation in (*_ORDERS, "!=") else "==", bound, post)]


@cache
def parse_range(text: str) -> tuple[Clause, ...] | None:
    """None where it is not understood."""
    clauses: list[Clause] = []
    for part in text.split(","):
        parsed = _clauses(part)
        if parsed is None:
            return None
        clauses += parsed
    return tuple(clauses)


def contains(text: str, version: str) -> bool | None:
    """Is `version` in this range? None for perhaps: it is cut short, or is a nightly of the range's first release."""
    clauses, found = parse_range(text), numbers(version)
    if clauses is None or not found:
        return None
    answers = [clause.holds(found, version) for clause in clauses]
    if False in answers:
        return False
    if None in answers or (is_prerelease(version) and any(_starts_at(clause, found) for clause in clauses)):
        return None
    return True


def _starts_at(clause: Clause, found: Numbers) -> bool:
    return clause.relation in (">=", "==") and _padded(clause.bound) == _padded(found)
