"""Repairs findings about Python packages by moving releases, and tells which failed imports a change answers."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from envaudit.audit.merge import key_of
from envaudit.knowledge.import_names import modules_of
from envaudit.knowledge.packages import FOLLOWERS
from envaudit.knowledge.torch import release_numbers
from envaudit.model.findings import Finding, Repair
from envaudit.model.imports import ImportFailure
from envaudit.model.versions import public
from envaudit.rules.case import Case
from envaudit.solve import builds, goals
from envaudit.solve.change import Change, Move
from envaudit.solve.goal import Goal
from envaudit.solve.moves import Chosen, Resolver
from envaudit.solve.packages import Pin, follower_pin, unlisted_follower_pin
from envaudit.solve.stack import Stack, goes_with_torch

_COST_OF_BASIS = {"bound": 0.0, "dates": 0.5, "guess": 8.0}
_COST_OF_RANGE = 4.0
_Option = tuple[Goal, tuple[ImportFailure, ...]]


class PackageRepairs:
    """For one environment, as it is before any change. The packages in `held` stay as they are."""

    def __init__(self, case: Case, held: Collection[str]) -> None:
        self.case, self.held, self.stack = case, held, Stack(case, held)

    @cached_property
    def _goals(self) -> dict[ImportFailure, list[Goal]]:
        failures = self.case.env.imports.failures if self.case.env.imports else ()
        return {each: goals.of_failure(each, self.stack) for each in failures}

    def _parties(self, failure: ImportFailure) -> list[str]:
        return list(filter(None, [failure.importer, goals.provider_of(failure, self.stack)]))

    def failures_of(self, finding: Finding) -> list[ImportFailure]:
        return [each for each in self._goals if self._parties(each)[:1] == [finding.package]]

    def turns_on_torch(self, finding: Finding) -> bool:
        """Might another torch repair it?"""
        wanted = [goal.package for each in self.failures_of(finding) for goal in self._goals[each]]
        wanted += [
            row.provider for row in self.stack.breaks.among(self.stack.versions) if row.importer == finding.package
        ]
        return any(map(goes_with_torch, [*wanted, finding.package or ""]))

    def answered(self, finding: Finding, packages: Collection[str]) -> tuple[ImportFailure, ...]:
        """The finding's failures that a repair of its own, which changes these packages, is meant for."""
        return tuple(
            each for each in self.failures_of(finding) if any(name in packages for name in self._parties(each))
        )

    def still_failing(self, changes: Sequence[Change], changed: Mapping[str, str | None]) -> tuple[ImportFailure, ...]:
        """A what-if forgets every failure whose chain it touches. A plan may count only on those that it answers."""
        answered = {failure for change in changes for failure in change.answers}

        def is_answered(failure: ImportFailure) -> bool:
            wanted = self._goals[failure]
            if failure.importer in changed and all(each.package != failure.importer for each in wanted):
                return True
            return failure in answered or any(each.demand.accepts(changed.get(each.package)) for each in wanted)

        return tuple(each for each in self._goals if not is_answered(each))

    def change_for(
        self, finding: Finding, base: Case, after: Case, held: Collection[str], earlier: Change | None
    ) -> Change | None:
        """`base` has the plan's other changes, and `after` also the `earlier` move.

        A change to exact releases takes the place of that move. One that leaves the choice to pip comes beside it.
        """
        stack = Stack(base, {*self.held, *held})
        before = earlier.move if earlier and earlier.move else Move()
        resolver, start = Resolver(stack, before.goals), {each.package: each for each in before.releases}
        best, least = None, math.inf
        for goal, answers in _in_step_first(list(self._options(finding, after)), stack):
            basis = _COST_OF_BASIS[goal.basis]
            if solution := resolver.solve(goal, start, most=least - basis):
                move = self._move(before, goal, solution.chosen, resolver, base)
                answers = tuple(dict.fromkeys((*(earlier.answers if earlier else ()), *answers)))
                repairs = tuple(Repair("install", f"{each.package}=={each.version}") for each in move.releases)
                best, least = Change(repairs=repairs, move=move, answers=answers), solution.cost + basis
            elif goal.package not in start and _COST_OF_RANGE + basis < least:
                fixed = None if goal.package in stack.versions else key_of(finding)
                if change := _left_to_pip(goal, stack, after):
                    best, least = change._replace(answers=answers, assumed_fixed=fixed), _COST_OF_RANGE + basis
        return best

    def _options(self, finding: Finding, after: Case) -> Iterator[_Option]:
        """Of the first fault in the finding that anything is known to repair."""
        stack, left = Stack(after, ()), after.env.imports.failures if after.env.imports else ()
        failure = next((each for each in self.failures_of(finding) if each in left and self._goals[each]), None)
        row = next((each for each in stack.breaks.among(stack.versions) if each.importer == finding.package), None)
        named = [goal for each in finding.repairs if each.action == "install" for goal in goals.of_repair(each, stack)]
        yield from ((goal, self.answered(finding, [goal.package])) for goal in named)
        if failure:
            bounded = {goal.package for goal in named}
            yield from ((goal, (failure,)) for goal in self._goals[failure] if goal.package not in bounded)
        elif row:
            yield from ((goal, ()) for goal in goals.of_break(row, stack))

    def _move(self, before: Move, goal: Goal, chosen: Chosen, resolver: Resolver, base: Case) -> Move:
        stack, wanted = resolver.stack, tuple(dict.fromkeys((*before.goals, goal)))
        required = {demand.name for release in chosen.values() for demand in resolver.of(release)}
        lacking = [name for name in FOLLOWERS if name in required and base.lacks_package(name)]
        pins = tuple(filter(None, (_follower(name, base) for name in lacking)))
        first = [*(each.package for each in wanted), *sorted(chosen)]
        return Move(
            releases=tuple(chosen[name] for name in dict.fromkeys(first)),
            goals=wanted,
            followers=pins,
            alone=resolver.is_whole(chosen, [pin.name for pin in pins]),
            held=_held(stack, [], chosen),
        )

    def is_consistent(self, move: Move, case: Case) -> bool:
        """Does it still meet every requirement where `case` has the plan's other changes?"""
        return Resolver(Stack(case, ()), ()).suits({each.package: each for each in move.releases})


def _in_step_first(options: Sequence[_Option], stack: Stack) -> list[_Option]:
    """In the order to try them: of two that cost the same, the later is taken.

    A package that is out of step may also go all the way back to the rest, where the nearest release would drag others.
    """
    odd = [(goal, answers) for goal, answers in options if goal.day is None and stack.is_out_of_step(goal.package)]
    return [*((goal._replace(day=stack.day), answers) for goal, answers in odd), *reversed(options)]


def _follower(name: str, case: Case) -> Pin | None:
    torch = builds.installed(case)
    return follower_pin(case, name, torch) if torch else unlisted_follower_pin(case, name)


def _left_to_pip(goal: Goal, stack: Stack, after: Case) -> Change | None:
    """A range, for a package of which the table has no such release. It keeps to what the others require of it."""
    name, env = goal.package, after.env
    if not stack.may_move(name) or any(goal.demand.accepts(each.version) for each in stack.table.of(name)):
        return None
    if name in env.packages and not env.python.search_path and not (modules_of(name) or name in stack.table):
        return None  # a list does not say where it came from, and that name on PyPI may be a stranger's
    specifier = goal.demand.specifier
    for demand in Stack(after, ()).demands_on(name):
        specifier &= demand.specifier
    requirement, version = f"{name}{specifier}", None
    if name in after.matrices.companions.packages:  # each of its releases is for one torch, which is to stay
        rows = after.matrices.companions.paired_with(name, release_numbers(env.torch.version))
        fitting = (each.version for each in reversed(rows) if not each.open_ended and specifier.contains(each.version))
        if not (version := next(fitting, None)):
            return None
    repair = Repair("install", f"{name}=={version}" if version else requirement)
    held = _held(Stack(after, stack.held), filter(None, [goal.other]), [name])
    return Change(repairs=(repair,), move=Move(goals=(goal,), held=held))


def _held(stack: Stack, more: Iterable[str], moved: Collection[str]) -> tuple[str, ...]:
    """What pip is to leave alone while it resolves, besides torch."""
    names = dict.fromkeys([*more, *FOLLOWERS, *sorted(stack.held)])
    wanted = (name for name in names if name in stack.env.packages and name not in moved and name != "torch")
    return tuple(f"{name}=={public(stack.versions[name])}" for name in wanted)
