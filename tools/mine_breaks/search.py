"""The order of the work: what reading proposes for every pair, then what only imports can find."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from tools.mine_breaks.grid import Cell, Grid
from tools.mine_breaks.packages import Package
from tools.mine_breaks.proposed import Proposals
from tools.mine_breaks.reading import Readings, is_of
from tools.mine_breaks.releases import Shelf
from tools.mine_breaks.table import Row, row_of
from tools.mine_breaks.trials import Trials
from tools.mine_breaks.unread import unread_breaks


def mine(
    packages: Sequence[Package],
    only: Collection[str],
    trials: Trials,
    since: str,
    say: Callable[[str], None],
    proposed_only: bool = False,
) -> Iterator[Row]:
    """The rows for the importers in `only`."""
    readings = Readings(trials.shelf.folder("readings"))
    covered: dict[tuple[str, str, str], set[Cell]] = {}

    def cells(grid: Grid) -> set[Cell]:
        """Where `import NAME` fails, nothing more is said of the other statements."""
        pair = grid.importer.name, grid.provider.name
        own = covered.setdefault((*pair, grid.statement), set())
        own |= covered.get((*pair, grid.importer.statements[0]), set())
        return own

    importers, asking = [each for each in packages if each.name in only], []
    _read(importers, packages, readings, trials.shelf, since)
    statements = [(importer, statement) for importer in importers for statement in importer.statements]
    for importer, statement in sorted(statements, key=lambda each: each[1] not in each[0].statements[:2]):
        for provider in (each for each in packages if each.name != importer.name and trials.shelf.releases(each.name)):
            grid = Grid(importer, statement, provider, trials, since)
            proposals = Proposals(grid, readings)
            if found := proposals.confirmed(cells(grid)):
                say(f"`{statement}` and {provider.name}: {len(found)} proposed by reading")
            for each in found:
                cells(grid).update(each.box.cells())
                yield row_of(grid, each)
            if statement in importer.statements[:2] and proposals.are_related:
                asking.append(grid)
    for grid in () if proposed_only else asking:
        for each in unread_breaks(grid, cells(grid)):
            say(f"`{grid.statement}` and {grid.provider.name}: one more by imports alone")
            yield row_of(grid, each)


def _read(
    importers: Sequence[Package], providers: Sequence[Package], readings: Readings, shelf: Shelf, since: str
) -> None:
    """So that each wheel is opened once for all that is asked of it."""
    read = (readings.asks(release, each.statements) for each in importers for release in shelf.since(each.name, since))
    every = {ask for statements in read for asks in statements.values() for ask in asks}
    for provider in providers:
        asks = [ask for ask in every if is_of(ask, provider)]
        for release in shelf.since(provider.name, since):
            readings.lacks(release, asks)
