"""Rules and entries as things that may have caused an error, and how well each fits a line."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from envaudit.explain.prefilter import Words, shape
from envaudit.knowledge import Knowledge
from envaudit.knowledge.entries import Entry, SafePattern
from envaudit.rules.engine import all_rules
from envaudit.rules.rule import Rule

Candidate = Rule | Entry
_FILLER = frozenset({b"runtimeerror", b"importerror", b"oserror", b"userwarning", b"modulenotfounderror", b"error"})


def all_candidates(knowledge: Knowledge) -> list[Candidate]:
    return [*all_rules().values(), *knowledge.entries]


def rule_id(candidate: Candidate) -> str:
    return candidate.id if isinstance(candidate, Rule) else candidate.rule


class Symptom:
    """One pattern of one candidate."""

    def __init__(self, candidate: Candidate, position: int, regex: str) -> None:
        self.candidate = candidate
        self.position = position
        """A candidate's likeliest symptom comes first."""
        self.regex = regex
        self._limited = SafePattern(regex) if isinstance(candidate, Entry) and not candidate.bundled else None

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.regex, re.I)

    @property
    def timed_out(self) -> bool:
        return bool(self._limited and self._limited.timed_out)

    def search(self, text: str) -> tuple[int, int] | None:
        if self._limited:
            return self._limited.search(text)
        found = self._compiled.search(text)
        return found.span() if found else None


def symptoms_of(candidates: Iterable[Candidate]) -> list[Symptom]:
    return [Symptom(each, position, text.regex) for each in candidates for position, text in enumerate(each.symptoms)]


class SymptomMatch(NamedTuple):
    """A symptom that a line shows."""

    symptom: Symptom
    span: tuple[int, int]
    weight: int
    """How much of the line the pattern spells out. What a wildcard covers is not counted."""


def weigh(alternatives: Sequence[Words], line: str) -> int:
    letters = shape(line)
    fitting = (words for words in alternatives if all(word in letters for word in words if not word.isdigit()))
    return max((sum(len(word) for word in words if word.strip(b":") not in _FILLER) for words in fitting), default=0)
