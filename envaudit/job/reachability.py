"""Which blocks are certain to run."""

from collections.abc import Collection, Iterable, Iterator

from envaudit.job.values import Block, Definition

_MAX_CALLERS_DEEP = 100


class Reachability:
    """A definition runs if a block that runs uses it, or if it is an entry point: nothing that was read uses it."""

    def __init__(self) -> None:
        self._reached: dict[Definition, bool] = {}
        self._starters: dict[Definition, set[Definition]] = {}
        self._depth = 0

    def runs(self, block: Block) -> bool:
        return block.parent is None and self._is_reached(block.owner)

    def running(self, blocks: Collection[Block]) -> set[Block]:
        """Those of the blocks that always run, or that between them cover both branches of a choice that does."""
        covered = _with_covered_parents(blocks)
        running = set()
        for block in blocks:
            top = block
            while top.parent and top.other in covered:
                top = top.parent
            if self.runs(top):
                running.add(block)
        return running

    def scripts(self, blocks: Iterable[Block]) -> Iterator[Definition]:
        """The modules that nothing imports, and whose running makes these running blocks run."""
        pending = list(dict.fromkeys(block.owner for block in blocks))
        seen = set(pending)
        for definition in pending:
            if definition not in self._starters:
                self._starters[definition] = self._starters_of(definition)
            if not self._starters[definition] and definition.parent is None:
                yield definition
            fresh = self._starters[definition] - seen
            pending += fresh
            seen |= fresh

    def _starters_of(self, definition: Definition) -> set[Definition]:
        uses = _uses(definition) or ({definition.parent} if definition.parent else set())
        return {block.owner for block in _with_covered_parents(uses) if self.runs(block)}

    def _is_reached(self, definition: Definition) -> bool:
        if definition not in self._reached:
            if self._depth > _MAX_CALLERS_DEEP:
                return False
            self._reached[definition] = False  # a cycle of calls does not start itself
            self._depth += 1
            self._reached[definition] = self._decide(definition)
            self._depth -= 1
        return self._reached[definition]

    def _decide(self, definition: Definition) -> bool:
        if uses := _uses(definition):
            return any(map(self.runs, _with_covered_parents(uses)))
        if definition.parent is None:
            return True
        holder = definition.parent.owner
        unused_helper = holder.kind == "module" and bool(holder.mentions)
        return not unused_helper and self.runs(definition.parent)


def _uses(definition: Definition) -> set[Block]:
    uses = {*definition.mentions, *(call.block for call in definition.calls)}
    return {block for block in uses if not _is_inside(block, definition)}


def _with_covered_parents(blocks: Collection[Block]) -> set[Block]:
    covered = set(blocks)
    for block in blocks:
        while block.parent and block.other in covered:
            block = block.parent
            covered.add(block)
    return covered


def _is_inside(block: Block | None, definition: Definition) -> bool:
    while block and block.owner is not definition:
        block = block.owner.parent
    return block is not None
