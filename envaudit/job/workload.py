"""What a job uses: what `--uses` declares, together with what `--code` shows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from envaudit.job import read_code
from envaudit.job.project import Script
from envaudit.knowledge import Knowledge
from envaudit.knowledge.features import load_features, meant_by
from envaudit.machine.software import Software
from envaudit.model.imports import Imports
from envaudit.model.workload import Workload


class Job(NamedTuple):
    """What was read of a job."""

    workload: Workload
    scripts: Sequence[Script] = ()
    packages: Sequence[str] = ()
    """What `--uses` names, other than features."""
    code: Sequence[Path] = ()

    def follow_imports(self, software: Software) -> Imports | None:
        installed = [name for name in self.packages if name in software.environment.packages]
        if not self.scripts and not installed:
            return None
        from envaudit.job.imports import follow_imports

        return follow_imports(self.scripts, installed, software)


def read_job(uses: Sequence[str], code: Sequence[Path], knowledge: Knowledge) -> Job:
    watched = {name for entry in knowledge.entries for name in entry.watched}
    workload, runnable = read_code(code, watched) if code else (Workload(), [])
    typed = [name for text in uses for name in text.replace(",", " ").split()]
    declared = {name: () for each in typed for name in meant_by(each, watched)}
    scripts = {name: files for name, files in workload.scripts.items() if name not in declared}
    packages = [name for name in declared if name not in load_features().meanings]
    return Job(replace(workload, uses={**declared, **workload.uses}, scripts=scripts), runnable, packages, code)
