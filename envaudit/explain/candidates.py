"""Rules and entries as things that may have caused an error, and how well each fits a line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from envaudit.explain.prefilter import Words, shape
from envaudit.knowledge import Knowledge
from envaudit.knowledge.entries import Entry, SafePattern
from envaudit.rules.engine import all_rules
from envaudit.rules.rule import Rule

PossibleCause = Rule | Entry


def all_suspects(knowledge: Knowledge) -> list[PossibleCause]:
    return [*all_rules().values(), *knowledge.entries]


def rule_id(suspect: PossibleCause) -> str:
    return suspect.id if isinstance(suspect, Rule) else suspect.rule


class Symptom:
    """One pattern of one suspect."""

    def __init__(self, suspect: PossibleCause, position: int, regex: str) -> None:
        self.suspect = suspect
        self.position = position
        """A suspect's likeliest symptom comes first."""
        self.regex = regex
        self._limited = SafePattern(regex) if isinstance(suspect, Entry) and not suspect.bundled else None
        self._compiled: re.Pattern[str] | None = None

    @property
    def timed_out(self) -> bool:
        return bool(self._limited and self._limited.timed_out)

    def search(self, text: str) -> tuple[int, int] | None:
        if self._limited:
            return self._limited.search(text)
        self._compiled = self._compiled or re.compile(self.regex, re.I)
        found = self._compiled.search(text)
        return found.span() if found else None


def symptoms_of(suspects: Iterable[PossibleCause]) -> list[Symptom]:
    return [Symptom(each, *pair) for each in suspects for pair in enumerate(text.regex for text in each.symptoms)]


class Clue(NamedTuple):
    """A symptom that a line shows."""

    symptom: Symptom
    span: tuple[int, int]
    weight: int
    """How much of the line the pattern spells out. What a wildcard covers is not counted."""


def weigh(ways: Sequence[Words], line: str) -> int:
    letters = shape(line)
    fitting = (way for way in ways if all(word in letters for word in way if not word.isdigit()))
    return max((sum(len(word) for word in way if word.strip(b":") not in _FILLER) for way in fitting), default=0)


_FILLER = frozenset({b"runtimeerror", b"importerror", b"oserror", b"userwarning", b"modulenotfounderror", b"error"})
