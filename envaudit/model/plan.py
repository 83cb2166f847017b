"""A repair plan."""

from dataclasses import dataclass

from envaudit.model.snapshot import WhatIf


@dataclass(frozen=True)
class Step:
    """One change that the plan cannot do without."""

    summary: str
    commands: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    """What it installs, as `--with` takes it."""
    uninstall: tuple[str, ...] = ()
    """What it removes, as `--without` takes it."""
    driver: str | None = None
    """The driver that it asks for, as `--driver` takes it."""
    by_hand: bool = False
    """A person has to do it: its commands are comments."""
    unproven: bool = False
    """It moves Python packages to releases whose files have not been read: only another check shows that it worked."""


@dataclass(frozen=True)
class Plan:
    """The smallest change after which the audit passes."""

    commands: tuple[str, ...] = ()
    """Shell commands to run in order. One may take several lines. Steps for a person are comments."""
    steps: tuple[Step, ...] = ()
    remaining: tuple[str, ...] = ()
    """The rules that still give a warning or an error afterwards."""
    reason: str | None = None
    """Why there is no plan, or none that fixes every error."""
    held_back_by: tuple[str, ...] = ()
    """The `--keep` names without which there would be a plan."""
    alternative: tuple[Step, ...] = ()
    """The other honest way, where there are two: a newer driver in place of another torch."""
    breaks: tuple[str, ...] = ()
    """What works today and would not afterwards: on a machine, or by another package's requirement."""
    what_if: WhatIf | None = None
    """The assumed change, which the steps make too."""
    unjudged: tuple[str, ...] = ()
    """What is still lacking afterwards to judge something that the user named."""
