"""What following a job's imports through the installed packages found."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from envaudit.model.location import Location

UNKNOWN_TEXT = "…"
"""Stands in an error for a part that reading cannot tell."""


@dataclass(frozen=True)
class JobImport:
    """An import, from outside its own code and the standard library, that the job makes and does not guard."""

    statement: str
    """`import peft`, `from transformers import Trainer`, or for a module's attribute `import numpy; numpy.float_`."""
    module: str
    """The module that it names: `transformers`."""
    package: str | None = None
    """The distribution that installed that module."""
    location: Location | None = None
    """Missing for one that `--uses` stands for."""
    certain: bool = True
    """False in one of a folder's several scripts, which may not be the job."""
    prepared: bool = False
    """The job first changes the search path, a module or a variable, so the statement may fail alone and work there."""


@dataclass(frozen=True)
class ImportFailure:
    """An error that one of the job's imports is sure to raise."""

    at: JobImport
    error: str
    """As Python would print it: `ImportError: cannot import name 'AdamW' from 'transformers'`."""
    cause: str | None = None
    """The first error, where `error` was raised in handling it."""
    chain: tuple[Location, ...] = ()
    """The lines that lead from the job's to the fault, with paths as under site-packages."""
    importer: str | None = None
    """The distribution whose code asks for something. Missing where the job's own does."""
    provider: str | None = None
    """The distribution that lacks it, or whose version is refused; `python` for the standard library."""
    missing: bool = False
    """The provider is not installed."""
    requirement: str | None = None
    """What the importer's metadata or its error demands of the provider, where the install does not meet that."""
    through: tuple[str, ...] = ()
    """Every distribution along the chain."""
    in_call: bool = False
    """It is raised by something that the job then calls, and not by the statement itself."""
    probe: Literal["confirmed", "found"] | None = None
    """It really happened under `--probe`: as reading had predicted, or where reading had not."""


@dataclass(frozen=True)
class Imports:
    """The job's imports, and what became of them."""

    made: tuple[JobImport, ...] = ()
    failures: tuple[ImportFailure, ...] = ()
    reached: tuple[str, ...] = ()
    """The distributions that the job imports, itself or through others, where a failure to load would end it."""
    unfinished: Mapping[str, str] = field(default_factory=dict)
    """The scripts that were not followed to their end, and why."""
    loaded: tuple[str, ...] = ()
    """What really imported under `--probe`: distributions, and the dotted names that the job's statements give."""

    def without(self, names: Collection[str]) -> "Imports":
        """Less what a change to these distributions outdates."""
        kept = (each for each in self.failures if {each.importer, each.provider, *each.through}.isdisjoint(names))
        direct = {each.package for each in self.made}
        reached = self.reached if set(self.reached).isdisjoint(names) else filter(direct.__contains__, self.reached)
        loaded = self.loaded if set(self.loaded).isdisjoint(names) else ()
        return replace(self, failures=tuple(kept), reached=tuple(reached), loaded=loaded)
