"""Which of a log's events is the first real error, and which others belong to it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from envaudit.explain.candidates import rule_id
from envaudit.explain.lines import Kind
from envaudit.explain.scan import Event
from envaudit.model.explanation import LogLine
from envaudit.model.secrets import without_secrets
from envaudit.rules.families import KNOWN, family_of

_ABOUT_THE_GPU = (
    r"(?i)cuda|cudnn|cublas|nccl|\bgpus?\b|nvidia|triton|ptxas|nvcc"
    r"|segmentation fault|illegal instruction|段错误|\.so\b|\bDLL\b"
)
_FAILED_KERNEL = r"thread: \[.*Assertion|device-side assert"
_COLLECTIVE = r"NCCL error|DistBackendError|nccl\w+Error|/gloo/"
_NEAR_LINES = 200
_SHOWN = 400
_MOST_LINES = 20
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
        _FAILED_KERNEL,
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


class FirstError(NamedTuple):
    """The error that ended the job, and the lines that go with it."""

    error: Event | None
    evidence: list[Event]
    """The lines whose symptoms name the causes."""
    warnings: list[Event]
    """The known warnings, and known errors that did not end the job, that came before the error."""
    failure: Sequence[Event] = ()
    """The error, with the rest of its message and of its chain."""


def find_first_error(events: Sequence[Event]) -> FirstError:
    first = _first_real_error(events)
    if first is None:
        warnings = [each for each in events if each.reading.kind is Kind.WARNING]
        return FirstError(warnings[0] if warnings else None, warnings, [])
    failure = [first, *(each for each in first.follow_ups if first.survived or not _is_handled(each))]
    if first.reading.kind is Kind.ECHO:
        failure = [each for each in events if each.reading.kind is Kind.ECHO]
    error = _most_specific(first)
    warnings = [each for each in events if each.matches and each.line <= first.last_line and each not in failure]
    warnings = [each for each in warnings if each.reading.kind is not Kind.ECHO]
    if job_fault(error):  # whatever follows a failed assertion is its consequence
        return FirstError(error, [error], [], [error])
    if any(each.matches for each in failure):
        related = [each for each in warnings if _families([each]) & _families(failure)]
        return FirstError(error, failure + related, warnings, failure)
    unexplained = error.reading.kind is Kind.ECHO or is_about_the_gpu(error)
    return FirstError(error, warnings if unexplained else [], [], failure)


def _first_real_error(events: Sequence[Event]) -> Event | None:
    """The first that the job did not outlive, unless that only tells of a failure on another rank."""
    follow_ups = {
        follow_up
        for each in events
        for follow_up in each.follow_ups
        if each.line < follow_up.line and (_is_handled(follow_up) or not _is_handled(each))
    }
    errors = [each for each in events if each.reading.kind is Kind.ERROR and each not in follow_ups]
    echoes = [each for each in events if each.reading.kind is Kind.ECHO]
    last = sorted((each for each in errors if not _is_handled(each)), key=_unlikeliness)
    if not echoes and not any(each.ranks or each.in_a_burst for each in last):
        last = [each for each in last if not each.raised_again] or last  # one process, which can die only once
    if not last:
        echoes = [each for each in echoes if not errors or each.last_line > errors[-1].last_line or each.raised]
    fatal = next(iter(last or echoes), None)
    if fatal is None:
        if errors and errors[-1].raised and not _recurs(errors[-1]):
            return errors[-1]  # Python flushes its buffered output as it exits, after the traceback
        return next(filter(_is_known, errors), errors[0] if errors else None)
    if fatal.reading.kind is Kind.ECHO or re.search(_COLLECTIVE, fatal.text):
        return next((each for each in errors if _may_have_ended_a_rank(each, fatal)), fatal)
    return fatal


def _is_handled(error: Event) -> bool:
    """Kernels run behind the Python code, which logs on for a while after one has failed."""
    went_on = error.survived or (error.handled and not _looks_fatal(error))
    return went_on and not re.search(_FAILED_KERNEL, error.text)


def _looks_fatal(error: Event) -> bool:
    return error.raised or error.reading.is_crash or (error.reading.is_exception and _is_known(error))


def _unlikeliness(error: Event) -> tuple[bool, bool]:
    """One that was outlived before comes last, and a line that was merely logged after a traceback or a crash."""
    return error.handled and not re.search(_FAILED_KERNEL, error.text), not _looks_fatal(error)


def _recurs(error: Event) -> bool:
    return error.count > max(len(error.ranks), 1) and error.handled and error.survived


def _may_have_ended_a_rank(error: Event, echo: Event) -> bool:
    """The progress that follows it may be that of other ranks, or output that was flushed late."""
    is_near = echo.line - error.last_line <= _NEAR_LINES
    return error.raised and not _recurs(error) and error.line < echo.line and (is_near or _is_known(error))


def _most_specific(first: Event) -> Event:
    """Of a chain of exceptions: the first that is recognised, else the first that was not caught and replaced."""
    chain = [first]
    while chain[-1].successor and chain[-1].successor[1] not in chain:
        chain.append(chain[-1].successor[1])
    recognised = [each for each in chain if each.matches or job_fault(each)] or list(filter(is_about_the_gpu, chain))
    uncaught = [each for each in chain if not each.successor or each.successor[0] is not Kind.HANDLING]
    return next(iter(recognised or uncaught), first)


def _families(events: Sequence[Event]) -> set[str]:
    return {family_of(rule_id(match.symptom.candidate)) for event in events for match in event.matches} - {KNOWN}


def _is_known(error: Event) -> bool:
    return any(each.matches for each in (error, *error.follow_ups))


def is_about_the_gpu(event: Event) -> bool:
    return bool(re.search(_ABOUT_THE_GPU, event.text[event.reading.start :])) and not job_fault(event)


def job_fault(event: Event) -> JobFault | None:
    return next((each for each in _JOB_FAULTS if re.search(each.pattern, event.text)), None)


def log_line(event: Event) -> LogLine:
    text, rest = _excerpt(event), [_cut(line) for line in without_secrets("\n".join(event.rest)).splitlines()]
    if text.endswith(":") and rest:  # the first line says nothing by itself
        text += " " + rest.pop(0)
        while rest and len(text) + len(rest[0]) < _SHOWN:
            text += " " + rest.pop(0)
    return LogLine(
        text=text,
        line=event.line,
        kind=_KINDS.get(event.reading.kind, "echo"),
        count=event.count,
        ranks=tuple(sorted(event.ranks)),
        rules=tuple(dict.fromkeys(rule_id(match.symptom.candidate) for match in event.matches)),
        rest=tuple(rest if len(rest) <= _MOST_LINES else [*rest[:_MOST_LINES], "…"]),
        survived=_is_handled(event),
    )


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "…"


def _excerpt(event: Event) -> str:
    """The part of the line around its message. Secrets go first, so that none is cut in half and missed."""
    focus = event.reading.start or min((match.span[0] for match in event.matches), default=0)
    text = without_secrets(event.text)
    start = max(0, len(without_secrets(event.text[:focus])) - _SHOWN // 4) if len(text) > _SHOWN else 0
    shown = text[start : start + _SHOWN].strip()
    return ("…" if start else "") + shown + ("…" if len(text) > start + _SHOWN else "")
