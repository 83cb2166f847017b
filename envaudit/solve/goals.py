"""Which other release of which package would repair a finding about Python packages, and on what evidence."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

from envaudit.knowledge.breaks import Break
from envaudit.knowledge.import_names import import_name
from envaudit.knowledge.releases import YEAR, Release, Span
from envaudit.model.findings import Repair
from envaudit.model.imports import ImportFailure
from envaudit.model.versions import normalise, numbers, public, requirement_name
from envaudit.rules.common.missing_packages import row_of
from envaudit.solve.demands import Demand, demands
from envaudit.solve.stack import Stack

Basis = Literal["bound", "dates", "guess"]
"""A requirement, an entry or a known break gives the range; dates suggest it; or only its direction is likely."""
_TIME_TO_ADAPT = 90
"""Days after a release by which most of the packages that it broke have answered it."""


class Goal(NamedTuple):
    """Any release of one package within a range."""

    package: str
    demand: Demand
    basis: Basis
    day: int | None = None
    """The release of that day is the first to try. Without one, the nearest to what is installed."""
    other: str | None = None
    """The package that it is to fit."""


def of_repair(repair: Repair, stack: Stack) -> list[Goal]:
    """For a requirement that a finding itself names."""
    name = requirement_name(repair.subject)
    day = None if name in stack.versions else _day_for_new(name, stack)
    return _goal(repair.subject, "bound", stack, day)


def of_break(row: Break, stack: Stack) -> list[Goal]:
    sides = ((row.provider, row.other_provider, row.importer), (row.importer, row.other_importer, row.provider))
    return [
        goal
        for name, version, other in sides
        if version
        for goal in _goal(_beyond(name, version, stack), "bound", stack, other=other)
    ]


def of_failure(failure: ImportFailure, stack: Stack) -> list[Goal]:
    """The provider's come first."""
    importer, provider = failure.importer, provider_of(failure, stack)
    if failure.missing and provider not in stack.versions:
        return _of_missing(failure, provider, stack) if provider and importer else []
    if not provider or provider == importer:
        return _of_one_package(importer, stack) if importer else []
    rows = list(_rows_with_its_error(failure, provider, stack))
    bounds = [_beyond(provider, row.other_provider, stack) for row in rows if row.other_provider][:1]
    if not importer:  # the job's own code has no date
        return [goal for bound in bounds for goal in _goal(bound, "bound", stack)]
    stated = [*demands(stack.env, importer, filter(None, [failure.requirement])), *stack.demands_by(importer)]
    bounds += [each.text for each in stated if each.name == provider and not each.accepts(stack.versions.get(provider))]
    known = _goal(provider + ",".join(each.removeprefix(provider) for each in bounds), "bound", stack) if bounds else []
    own = (row for row in rows if row.importer == importer and row in stack.breaks.among(stack.versions))
    known += [goal for row in list(own)[:1] for goal in of_break(row, stack) if goal.package == importer]
    known = [goal._replace(other=importer if goal.package == provider else provider) for goal in known]
    by_dates = _by_dates(importer, provider, known, stack)
    return [*known, *(goal for goal in by_dates if all(goal.package != each.package for each in known))]


def provider_of(failure: ImportFailure, stack: Stack) -> str | None:
    """As a distribution. Of one that is not installed, the failure may know only the module."""
    provider = failure.provider
    if not failure.missing or not provider or provider in stack.versions:
        return provider
    if failure.requirement:
        return requirement_name(failure.requirement)
    if row := row_of(failure) or import_name(provider.replace("-", "_")):
        return next((name for name in row.distributions if name in stack.versions), row.to_install)
    required = {each.name for each in stack.demands_by(failure.importer or "")}
    return normalise(provider) if normalise(provider) in required or normalise(provider) in stack.table else None


def _goal(text: str, basis: Basis, stack: Stack, day: int | None = None, other: str | None = None) -> list[Goal]:
    return [Goal(each.name, each, basis, day, other) for each in demands(stack.env, "", [text])]


def _beyond(name: str, version: str, stack: Stack) -> str:
    """That release, and those further from the installed one."""
    return f"{name}{'>=' if numbers(version) > numbers(stack.versions.get(name)) else '<='}{version}"


def _rows_with_its_error(failure: ImportFailure, provider: str, stack: Stack) -> Iterator[Break]:
    """Whoever asks a provider for a name, it lost or gained that name in one release. This importer's come first."""
    text, version = f"{failure.error}\n{failure.cause or ''}", stack.versions.get(provider, "")
    rows = [row for row in stack.breaks.rows if row.provider == provider and row.may_cover(row.seen_importer, version)]
    for row in sorted(rows, key=lambda each: each.importer != failure.importer):
        is_its_pair = row.importer == failure.importer and row.may_cover(stack.versions.get(row.importer, ""), version)
        about_a_name = re.search("cannot import name|No module named|attribute|was removed", row.error)
        if (is_its_pair or about_a_name) and re.search(row.pattern, text):
            yield row


def _of_missing(failure: ImportFailure, provider: str, stack: Stack) -> list[Goal]:
    span = stack.span(failure.importer or "")
    day = _day_within(span, stack) if span else _day_for_new(provider, stack)
    return _goal(failure.requirement or provider, "bound", stack, day, failure.importer)


def _of_one_package(name: str, stack: Stack) -> list[Goal]:
    """It fails within itself, which is often for what it finds of the packages that it requires."""
    required = [each for each in stack.demands_by(name) if each.name in stack.versions]
    unmet = [Goal(each.name, each, "bound", other=name) for each in required if not each.accepts(stack.versions[each.name])]
    own = _back_in_step(name, None, stack)
    return [*unmet, *own] or [goal for each in required for goal in _upgraded_alone(each.name, name, stack)]


def _upgraded_alone(name: str, other: str, stack: Stack) -> list[Goal]:
    span = stack.span(name)
    return _back_in_step(name, other, stack) if span and stack.day and span.first > stack.day else []


def _day_for_new(name: str, stack: Stack) -> int:
    """The environment's, unless the package builds on a torch that is much older: few state their least torch."""
    day, torch = stack.day or date.max.toordinal(), stack.span("torch")
    on_torch = any(requirement_name(text) == "torch" for each in stack.table.of(name)[-1:] for text in each.requires)
    return min(day, torch.last + YEAR // 2) if torch and on_torch else day


def _day_within(span: Span, stack: Stack) -> int:
    return span.nearest_to(stack.day or span.first)


def _by_dates(importer: str, provider: str, known: Sequence[Goal], stack: Stack) -> list[Goal]:
    """The provider as it was when the importer came out, or the importer as it was in the provider's time."""
    asks, gives = stack.span(importer), stack.span(provider)
    if not asks or not gives:
        in_step = [*_back_in_step(provider, importer, stack), *_back_in_step(importer, provider, stack)]
        return in_step + _guesses(importer, provider, stack)
    provider_is_too_old = asks.first > gives.last
    for goal in (each for each in known if each.package == provider):
        fitting = [each.version for each in stack.choices(provider) if goal.demand.accepts(each.version)]
        provider_is_too_old = (
            numbers(fitting[0]) > numbers(stack.versions[provider]) if fitting else provider_is_too_old
        )
    if provider_is_too_old:
        return [
            *_as_of(provider, _day_within(asks, stack), lambda span: span.last >= asks.first, 1, importer, stack),
            *_as_of(importer, _day_within(gives, stack), lambda span: span.first <= gives.last, -1, provider, stack),
        ]
    day = _day_within(asks, stack)
    adapted = max(gives.first + _TIME_TO_ADAPT, stack.day or 0)
    return [
        *_as_of(
            provider,
            day if day < gives.first else asks.first,
            lambda span: span.first <= asks.last,
            -1,
            importer,
            stack,
        ),
        *_as_of(importer, adapted, lambda span: span.first >= gives.first, 1, provider, stack),
        *_guesses(importer, provider, stack),
    ]


def _as_of(
    name: str, day: int, suits: Callable[[Span], bool], direction: int, other: str | None, stack: Stack
) -> list[Goal]:
    """The releases on one side of the installed one whose time suits."""
    installed = numbers(stack.versions.get(name))

    def is_wanted(release: Release) -> bool:
        span, version = stack.table.span(name, release.version), numbers(release.version)
        return bool(span and suits(span)) and (version > installed if direction > 0 else version < installed)

    wanted = list(filter(is_wanted, stack.table.of(name)))
    if not wanted:
        return []
    return _goal(
        f"{name}>={wanted[0].version}" if direction > 0 else f"{name}<={wanted[-1].version}", "dates", stack, day, other
    )


def _back_in_step(name: str, other: str | None, stack: Stack) -> list[Goal]:
    """Where it is much older or newer than the rest of the environment."""
    span, day = stack.span(name), stack.day
    if not span or not day or not stack.is_out_of_step(name):
        return []
    if span.first > day:
        return _as_of(name, day, lambda each: each.first <= day, -1, other, stack)
    return _as_of(name, day, lambda each: each.last >= day, 1, other, stack)


def _guesses(importer: str, provider: str, stack: Stack) -> list[Goal]:
    """Most such failures are of an importer that is too old, unless it is known to be recent."""
    asks, gives = stack.span(importer), stack.span(provider)
    if asks and gives:
        is_recent = False
        if numbers(stack.versions[importer]) < numbers(stack.table.of(importer)[-1].version):
            return []  # dates have chosen among the newer ones
    elif gives:
        made_after = max((_floor_day(each, stack) for each in stack.demands_by(importer)), default=0)
        is_recent = made_after > gives.first
    else:
        is_recent = bool(asks)
    name, other = (provider, importer) if is_recent else (importer, provider)
    version = stack.versions.get(name)
    return _goal(f"{name}>{public(version)}", "guess", stack, date.max.toordinal(), other) if version else []


def _floor_day(demand: Demand, stack: Stack) -> int:
    """A package cannot be older than the least release that it requires."""
    floors = (each.version for each in demand.specifier if each.operator in (">=", "==", "~="))
    return max((span.first for each in floors if (span := stack.table.span(demand.name, each))), default=0)
