"""What a job uses: what `--uses` declares, together with what `--code` shows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envaudit.job import read_code
from envaudit.knowledge import Knowledge
from envaudit.knowledge.features import meant_by
from envaudit.model.workload import Workload


def read_workload(uses: Sequence[str], code: Sequence[Path], knowledge: Knowledge) -> Workload:
    watched = {name for entry in knowledge.entries for name in entry.watched}
    workload = read_code(code, watched) if code else Workload()
    typed = [name for text in uses for name in text.replace(",", " ").split()]
    declared = {name: () for each in typed for name in meant_by(each, watched)}
    scripts = {name: files for name, files in workload.scripts.items() if name not in declared}
    return replace(workload, uses={**declared, **workload.uses}, scripts=scripts)
