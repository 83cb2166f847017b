"""Which of a log's events is the first real error, and which others belong to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from envaudit.explain.lines import Kind
from envaudit.explain.scan import Event
from envaudit.explain.suspects import rule_id
from envaudit.model.explanation import LogLine
from envaudit.model.secrets import without_secrets

_ABOUT_THE_GPU = (
    r"(?i)cuda|cudnn|cublas|nccl|\bgpus?\b|nvidia|triton|segmentation fault|illegal instruction|段错误|\.so\b|\bDLL\b"
)
_SHOWN = 400
_KINDS: dict[Kind, Literal["error", "warning", "echo"]] = {Kind.ERROR: "error", Kind.WARNING: "warning"}


class JobFault(NamedTuple):
    """An error that is known to come from the job's code, data or size, on a sound install too."""

    pattern: str
    what: str
    advice: str


_JOB_FAULTS = (
    JobFault(
        r"CUDA out of memory|OutOfMemoryError: (?:CUDA|HIP|Allocation)",
        "it asked for more GPU memory than was free",
        "Use a smaller batch or model, and see with nvidia-smi whether another process holds memory.",
    ),
    JobFault(
        r"thread: \[.*Assertion|device-side assert",
        "a kernel refused a value that it was given",
        "Run one batch on the CPU, where a label or an index that is out of range gives a plain error.",
    ),
    JobFault(
        r"Expected all tensors to be on the same device|and weight type \(.{1,60}\) should be the same",
        "one operation was given tensors on different devices or of different types",
        "Move the model and every input to one device and type, with .to().",
    ),
    JobFault(
        r"shapes cannot be multiplied|The size of tensor a \(\d+\) must match|is invalid for input of size"
        r"|stack expects each tensor to be equal size|to match target batch_size",
        "the shapes of its tensors do not fit",
        "Print the shapes of the operands at the last line of your own code in the traceback.",
    ),
    JobFault(
        r"backward through the graph a second time|does not require grad and does not have a grad_fn"
        r"|has been modified by an inplace operation",
        "autograd cannot go back through the graph that it built",
        "Rerun under torch.autograd.detect_anomaly(), which shows the forward operation concerned.",
    ),
)


class Story(NamedTuple):
    error: Event | None
    telling: list[Event]
    """The lines whose symptoms name the causes."""
    warnings: list[Event]
    """The known warnings that came before the error."""


def story_of(events: Sequence[Event]) -> Story:
    error = _first_real_error(events)
    warnings = [each for each in events if each.reading.kind is Kind.WARNING and not (error and each.line > error.line)]
    if error is None:
        return Story(warnings[0] if warnings else None, warnings, [])
    failure = [error, *error.sequels]
    if error.reading.kind is Kind.ECHO:
        failure = [each for each in events if each.reading.kind is Kind.ECHO]
    if job_fault(error):  # whatever follows a failed assertion is its consequence
        return Story(error, [error], [])
    if any(each.clues for each in failure):
        foretelling = [each for each in warnings if _families([each]) & _families(failure)]
        return Story(error, failure + foretelling, warnings)
    unexplained = error.reading.kind is Kind.ECHO or is_about_the_gpu(error)
    return Story(error, warnings if unexplained else [], [])


def _first_real_error(events: Sequence[Event]) -> Event | None:
    """An unknown error that the job outlived gives way to a later one that is known, or else to one that was fatal."""
    sequels = {sequel for each in events for sequel in each.sequels if each.line < sequel.line}
    errors = [each for each in events if each.reading.kind is Kind.ERROR and each not in sequels]
    telling = [each for each in errors if not each.survived or job_fault(each) or _is_known(each)]
    echoes = [each for each in events if each.reading.kind is Kind.ECHO]
    return next(iter(telling or errors or echoes), None)


def _families(events: Sequence[Event]) -> set[str]:
    return {rule_id(clue.symptom.suspect).partition("/")[0] for event in events for clue in event.clues} - {"known"}


def _is_known(error: Event) -> bool:
    return any(each.clues for each in (error, *error.sequels))


def is_about_the_gpu(event: Event) -> bool:
    return bool(re.search(_ABOUT_THE_GPU, event.text[event.reading.start :])) and not job_fault(event)


def job_fault(event: Event) -> JobFault | None:
    return next((each for each in _JOB_FAULTS if re.search(each.pattern, event.text)), None)


def log_line(event: Event) -> LogLine:
    return LogLine(
        text=_excerpt(event),
        line=event.line,
        kind=_KINDS.get(event.reading.kind, "echo"),
        count=event.count,
        ranks=tuple(sorted(event.ranks)),
        rules=tuple(dict.fromkeys(rule_id(clue.symptom.suspect) for clue in event.clues)),
    )


def _excerpt(event: Event) -> str:
    """The part of the line around its message. Secrets go first, so that none is cut in half and missed."""
    focus = event.reading.start or min((clue.span[0] for clue in event.clues), default=0)
    text = without_secrets(event.text)
    start = max(0, len(without_secrets(event.text[:focus])) - _SHOWN // 4) if len(text) > _SHOWN else 0
    shown = text[start : start + _SHOWN].strip()
    return "…" * bool(start) + shown + "…" * (len(text) > start + _SHOWN)
