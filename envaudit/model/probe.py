"""What really happened when `--probe` ran small torch operations and the job's imports."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["passed", "failed", "crashed", "hung", "skipped"]
JOB_IMPORT = "job-import"
"""The name of each step that makes one of the job's imports."""


@dataclass(frozen=True)
class ProbeStep:
    """One small operation on one device."""

    name: str
    outcome: Outcome
    package: str = "torch"
    gpu: int | None = None
    """The N of `cuda:N`, which CUDA_VISIBLE_DEVICES renumbers. Missing for a step on the CPU."""
    capability: str | None = None
    """That GPU's, as torch reported it."""
    text: str | None = None
    """The error, or why the step was skipped. For an import that passed, the error that reading wrongly predicted."""
    output: str | None = None
    """The end of what the step printed, with the errors that led to `text`."""
    statement: str | None = None
    """For one of the job's imports."""

    @property
    def went_wrong(self) -> bool:
        return self.outcome in ("failed", "crashed", "hung")

    @property
    def operation(self) -> str:
        """`import torchvision`, `matmul`, `the job's import peft`."""
        if self.statement:
            return f"the job's {self.statement}"
        return f"import {self.package}" if self.name == "import" else self.name

    @property
    def label(self) -> str:
        """`matmul on cuda:1`."""
        return self.operation if self.gpu is None else f"{self.operation} on cuda:{self.gpu}"
