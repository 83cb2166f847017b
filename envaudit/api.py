"""The Python interface. Each function does what the command of its name does, and raises `InputError` for bad input.

The larger parts that a plain check does not use are imported where they are called: imports are most of its time.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args

from envaudit.audit import audit
from envaudit.audit.assumptions import parse_pins
from envaudit.audit.ignores import unknown_ignores
from envaudit.audit.whatif import has_hardware, what_if
from envaudit.config import TargetSpec
from envaudit.knowledge import Knowledge, load_knowledge
from envaudit.machine.live import collect_live
from envaudit.machine.root import collect_root
from envaudit.model.documents import document, snapshot_document
from envaudit.model.errors import InputError, did_you_mean
from envaudit.model.findings import Finding
from envaudit.model.report import FailOn, Policy, Report
from envaudit.model.scrub import scrubbed
from envaudit.model.snapshot import Environment, Host
from envaudit.model.versions import package_name
from envaudit.model.workload import Workload
from envaudit.targets import resolve_targets, spec_target
from envaudit.text import read_inputs
from envaudit.text.examples import read_example

if TYPE_CHECKING:
    from envaudit.job.workload import Job
    from envaudit.model.difference import Comparison
    from envaudit.model.explanation import Explanation
    from envaudit.model.fleet import Fleet
    from envaudit.model.lookup import Lookup

__all__ = [
    "Comparison",
    "Environment",
    "Explanation",
    "Finding",
    "Fleet",
    "InputError",
    "Knowledge",
    "Lookup",
    "Policy",
    "Report",
    "TargetSpec",
    "check",
    "collect",
    "diff",
    "explain",
    "fleet",
    "load_knowledge",
    "matrix",
    "read_job",
    "redact",
    "render",
    "to_json",
]

StrPath = str | os.PathLike[str]
_T = TypeVar("_T")
_RESULTS = {
    "Report": ("envaudit.model.report", "envaudit.report"),
    "Explanation": ("envaudit.model.explanation", "envaudit.report.explanation"),
    "Lookup": ("envaudit.model.lookup", "envaudit.report.lookup"),
    "Comparison": ("envaudit.model.difference", "envaudit.fleet.diff.formats"),
    "Fleet": ("envaudit.model.fleet", "envaudit.fleet.formats"),
}
"""For each kind of result, the module that defines it, and the one that has its `FORMATS` and `render`."""


def __getattr__(name: str) -> type:
    """The other commands' results, which are imported on first use."""
    if name not in _RESULTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return cast(type, getattr(importlib.import_module(_RESULTS[name][0]), name))


def read_job(uses: Sequence[str] = (), code: Sequence[StrPath] = (), knowledge: Knowledge | None = None) -> Job | None:
    """What a job uses, read once for both `collect` and `check`. None where nothing is said of it."""
    if not uses and not code:
        return None
    from envaudit.job import workload

    return workload.read_job(_several(uses), [Path(path) for path in _several(code)], knowledge or load_knowledge())


def collect(
    python: StrPath | None = None,
    *,
    root: StrPath | None = None,
    image: StrPath | None = None,
    platform: str | None = None,
    files: Sequence[StrPath] = (),
    example: str | None = None,
    target: StrPath | None = None,
    active: bool = False,
    job: Job | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Environment:
    """A snapshot of this machine, or of one of `root`, `image`, `files` (the command's `--from`) and `example`.

    `python` names the interpreter or environment to read. On this machine that is by default the calling one, and with
    `active` the one that the command would choose. Markers in requirements are read for the platform of the snapshot
    `target`. The imports of `job` are followed through the installed files. `progress` is told the bytes of an image
    done, and in all.
    """
    files = _several(files)
    named = {"--root": root, "--image": image, "--from": files or None, "--example": example}
    given = [name for name, value in named.items() if value is not None]
    if empty := [name for name in given if named[name] == ""]:
        raise InputError(f"{empty[0]} was given an empty value")
    if len(given) > 1 or (python and (files or example)):
        raise InputError(f"{' and '.join([*given, '--python'][:2])} name different things to audit: give one")
    if platform and not image:
        raise InputError("--platform chooses among the platforms of an --image, and there is none")
    interpreter = None if python is None else os.fspath(python)
    follow = job.follow_imports if job else None
    if example:
        return read_example(example)
    if files:
        host = collect(files=[target]).host if target else None
        platform_of_target = host and Host(os=host.os, machine=host.machine)
        return scrubbed(read_inputs([os.fspath(file) for file in files], platform_of_target))
    if image:
        from envaudit.machine.image import collect_image

        return collect_image(Path(image), interpreter, platform, progress, follow)
    if root:
        return collect_root(Path(root), interpreter, follow)
    return collect_live(interpreter, calling=python is None and not active, follow=follow)


def check(
    environment: Environment | None = None,
    *,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    targets: Sequence[StrPath | TargetSpec] = (),
    own_host: bool = False,
    other_targets: Sequence[TargetSpec] = (),
    with_: Sequence[str] = (),
    without: Sequence[str] = (),
    uses: Sequence[str] = (),
    code: Sequence[StrPath] = (),
    job: Job | None = None,
    probe: bool = False,
    policy: Policy | None = None,
    keep: Sequence[str] = (),
    knowledge: Knowledge | None = None,
) -> Report:
    """The report on `environment`, else on this machine, with the plan that repairs it.

    `targets` are saved snapshots or `TargetSpec`s. With `own_host`, the environment's own GPUs and driver are judged
    beside them. `probe` runs the environment's interpreter, so use it only on what `collect` has just read from this
    machine. `other_targets` are not judged, but the plan avoids breaking them, or says that it does. `job` stands in
    place of `uses` and `code`; give it to `collect` too, which follows its imports.
    """
    knowledge, policy = knowledge or load_knowledge(), _checked(policy)
    gpus, targets = _several(gpus), _several(targets)
    hosts = resolve_targets(gpus, driver, targets, knowledge.matrices)
    pins, removed = parse_pins(_several(with_)), [package_name(name) for name in _several(without)]
    job = _job(job, uses, code, knowledge)
    workload = _workload(job)
    env = environment or collect(job=job)
    if own_host and targets and has_hardware(env):
        hosts = resolve_targets(gpus, driver, targets, knowledge.matrices, env.host.name or "this host")
    if probe:
        if pins or removed:
            raise InputError("--probe runs what is installed, so it cannot be combined with --with or --without")
        from envaudit.machine.probe import run_probe

        env = run_probe(env, workload, job.code if job else ())
    missing = [name for name in removed if name != "torch" and name not in env.packages]
    notices = [f"--without {name} changes nothing{did_you_mean(name, env.packages, '.')}" for name in missing]
    installed, env = env, what_if(env, pins, removed, knowledge.matrices)
    kept = _kept(keep, env)
    report = audit(env, knowledge, workload, policy, hosts)
    found = any(finding.severity != "note" for finding in report.findings)
    if found or env.what_if or any(each.asked for each in report.undecided):
        from envaudit.solve import plan_repair

        others = []
        for spec in other_targets:
            try:
                others.append(spec_target(spec, knowledge.matrices))
            except InputError as error:
                notices.append(f"The plan was not tried on the target {spec.name}: {error}")
        plan = plan_repair(env, report, knowledge, hosts, keep=kept, installed=installed, others=others)
        report = replace(report, fix=plan)
    return replace(report, notices=(*report.notices, *notices, *unknown_ignores(policy, knowledge)))


def matrix(
    environment: Environment | None = None,
    *,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    targets: Sequence[StrPath | TargetSpec] = (),
    torch: str | None = None,
    knowledge: Knowledge | None = None,
) -> Lookup:
    """The torch builds that run on the machines named, else on `environment`'s, for its Python and platform."""
    from envaudit.solve.lookup import look_up

    knowledge = knowledge or load_knowledge()
    hosts = resolve_targets(_several(gpus), driver, _several(targets), knowledge.matrices)
    return look_up(environment or Environment(), knowledge, hosts, torch)


def explain(
    text: str | None = None,
    *,
    log: StrPath | None = None,
    report: Report | None = None,
    knowledge: Knowledge | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Explanation:
    """The causes of an error message, of the first real error in the file `log`, or of a rule or entry id.

    With the `report` on the environment that the error came from, causes are ruled in or out.
    """
    from envaudit.explain import explain as explain_text
    from envaudit.text.logs import read_log

    if (text is None) == (log is None):
        raise InputError("give an error message or a log, and not both")
    source = text if text is not None else read_log(log or "", progress)
    return explain_text(source, knowledge or load_knowledge(), report=report)


def diff(
    a: Environment,
    b: Environment,
    *,
    names: tuple[str, str] = ("A", "B"),
    uses: Sequence[str] = (),
    code: Sequence[StrPath] = (),
    job: Job | None = None,
    policy: Policy | None = None,
    knowledge: Knowledge | None = None,
) -> Comparison:
    """What differs between two environments, with the differences that change a finding first."""
    from envaudit.fleet.diff import compare

    knowledge = knowledge or load_knowledge()
    return compare(a, b, knowledge, _workload(_job(job, uses, code, knowledge)), _checked(policy), names)


def fleet(
    paths: Sequence[StrPath],
    *,
    with_: Sequence[str] = (),
    without: Sequence[str] = (),
    driver: str | None = None,
    gpus: Sequence[str] = (),
    software: Environment | None = None,
    uses: Sequence[str] = (),
    code: Sequence[StrPath] = (),
    job: Job | None = None,
    expect_hosts: Sequence[str] = (),
    stale_after: timedelta | None = timedelta(days=2),
    fixes: bool = False,
    builds: bool = False,
    policy: Policy | None = None,
    knowledge: Knowledge | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Fleet:
    """The reports in these files, folders and patterns, judged anew. Those that cannot be read are in `unreadable`.

    `with_`, `without`, `driver`, `gpus` and `software` ask what if. `fixes` asks for each configuration's repair, and
    `builds`, like any what-if, for the fewest torch builds that cover the fleet.
    """
    from envaudit.fleet.change import FleetChange
    from envaudit.fleet.survey import survey

    knowledge = knowledge or load_knowledge()
    change = FleetChange.of(_several(with_), _several(without), driver, _several(gpus), software)
    return survey(
        _several(paths),
        knowledge,
        workload=_workload(_job(job, uses, code, knowledge)),
        policy=_checked(policy),
        change=change,
        expected=_several(expect_hosts),
        stale_after=stale_after,
        fixes=fixes,
        builds=builds or change is not None,
        progress=progress,
    )


def render(
    result: Report | Explanation | Lookup | Comparison | Fleet,
    format: str = "text",
    *,
    width: int = 80,
    colour: bool = False,
    verbose: bool = False,
) -> str:
    """The result as its command's `--format` writes it. `width` and `colour` are for text."""
    if (kind := type(result).__name__) not in _RESULTS:
        raise InputError(f"render takes one of {', '.join(_RESULTS)}, and not {kind}: see to_json")
    formats = importlib.import_module(_RESULTS[kind][1])
    if format not in formats.FORMATS:
        raise InputError(f"no format {format!r}: choose from {', '.join(formats.FORMATS)}")
    return cast(str, formats.render(result, format, width=width, colour=colour, verbose=verbose))


def to_json(result: object) -> dict[str, Any]:
    """Any result of this module as the JSON value that `--format json` writes. An `Environment` gives a snapshot."""
    return snapshot_document(result) if isinstance(result, Environment) else document(result)


def redact(result: _T) -> _T:
    """A result without host and user names, home paths, UUIDs and serial numbers. A tuple shares its pseudonyms."""
    from envaudit.model.difference import Comparison
    from envaudit.model.fleet import Fleet
    from envaudit.report.redact import redact as redacted

    if isinstance(result, Comparison):  # it does not show which of its values name hosts
        raise InputError("redact the environments before they are compared: diff(*redact((a, b)))")
    if isinstance(result, Fleet):
        from envaudit.fleet.redaction import redact_fleet

        return cast(_T, redact_fleet(result))
    return redacted(result)


def _several(given: Sequence[_T]) -> Sequence[_T]:
    """A lone name, path or target stands for a list of one, and not for its letters or fields."""
    return [cast(_T, given)] if isinstance(given, (str, os.PathLike, TargetSpec)) else given


def _checked(policy: Policy | None) -> Policy:
    policy = policy or Policy()
    if policy.fail_on not in get_args(FailOn):
        raise InputError(f"fail_on must be one of {', '.join(get_args(FailOn))}, not {policy.fail_on!r}")
    ignore: Mapping[str, str] | Sequence[str] = policy.ignore
    return policy if isinstance(ignore, Mapping) else replace(policy, ignore=dict.fromkeys(_several(ignore), ""))


def _kept(keep: Sequence[str], env: Environment) -> set[str]:
    names = set(map(package_name, _several(keep)))
    known = {"driver", *env.packages}
    if "torch" not in env.absent:
        known.add("torch")
    if unknown := sorted(names - known):
        raise InputError(f"--keep {unknown[0]}: this environment has no such package{did_you_mean(unknown[0], known)}")
    return names


def _job(job: Job | None, uses: Sequence[str], code: Sequence[StrPath], knowledge: Knowledge) -> Job | None:
    if job and (uses or code):
        raise InputError("give a job, or uses and code, and not both")
    return job or read_job(uses, code, knowledge)


def _workload(job: Job | None) -> Workload:
    return job.workload if job else Workload()
