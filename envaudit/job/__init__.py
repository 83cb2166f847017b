"""`--code`: what a job uses, learned by reading its scripts, packages and notebooks. Nothing is run or imported."""

import gc
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from envaudit.job.feature_uses import MAX_PLACES, FeatureUses
from envaudit.job.project import Project, Script
from envaudit.job.reachability import Reachability
from envaudit.job.rnn_gradients import find_double_backward
from envaudit.job.values import Block
from envaudit.model.workload import Workload


class Code(NamedTuple):
    workload: Workload
    scripts: list[Script]


def read_code(paths: Sequence[Path], watched: Collection[str] = ()) -> Code:
    """The features, packages and `watched` names in these files and folders, and the scripts that may be run."""
    uses, reachability = FeatureUses(watched), Reachability()
    project = Project([Path(path) for path in paths], uses)
    with collector_paused():
        project.read()
        uses.link_methods()
        uses.judge_arguments(reachability)
        find_double_backward(uses, reachability)
        certain, possible, blocks = uses.places(reachability)
        scripts = dict(_unnamed_scripts(blocks, project, reachability))
    workload = Workload(
        uses=certain,
        possible=possible,
        scripts=scripts,
        imports=uses.certain_imports(reachability, None if project.count_scripts() < 2 else project.named),
        prepares_imports=project.prepares_imports,
        files_read=project.files_read,
        unread=project.unread,
        skipped=project.skipped,
    )
    return Code(workload, project.scripts())


def _unnamed_scripts(
    running: Mapping[str, set[Block]], project: Project, reachability: Reachability
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Which of a folder's scripts is the job, and which a demo, only the user can tell."""
    for name, blocks in running.items() if project.count_scripts() > 1 else ():
        scripts = set(reachability.scripts(blocks))
        if scripts and scripts.isdisjoint(project.named):
            yield name, tuple(sorted(script.file for script in scripts)[:MAX_PLACES])


@contextmanager
def collector_paused() -> Iterator[None]:
    """Syntax trees are freed by reference counting; searching them for cycles would take as long as reading them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
