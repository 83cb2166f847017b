"""The options that several commands share, in groups.

A command takes a group by naming it as a parameter's type, under `@grouped`, or one option by its alias here.
"""

import functools
import inspect
import os
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from envaudit.cli.overwriting import sparing_inputs
from envaudit.model.errors import InputError

_AUDIT, _ASSUME, _WORK, _POLICY, _OUTPUT = "What to audit", "What to assume", "Workload", "Policy", "Output"
_FOR_SEVERAL_DRIVERS = "for several, name each machine under [tool.envaudit.targets] or give a --target FILE for each"
_FOR_SEVERAL_OUTPUTS = "check and fleet write more with --also FORMAT=FILE"


class Option(NamedTuple):
    """One option, to stand in `Annotated`. `app.py` makes typer's of it."""

    names: tuple[str, ...]
    metavar: str | None
    panel: str | None
    help: str
    choices: tuple[str, ...] = ()
    least: int | None = None
    for_several: str = "run once for each"
    """What to do in place of repeating an option that takes one value."""


def option(name: str, metavar: str | None, panel: str | None, help: str, *short: str, **more: Any) -> Option:
    return Option((name, *short), metavar, panel, help, **more)


class FailOnChoice(str, Enum):
    error = "error"
    warning = "warning"
    never = "never"


class LangChoice(str, Enum):
    en = "en"
    zh = "zh"


Gpus = Annotated[list[str] | None, option("--gpu", "NAME", _ASSUME, "A GPU to run on: H100, 8.6 or sm_86. Repeatable.")]
DriverVersion = Annotated[
    str | None,
    option("--driver", "VERSION", _ASSUME, "The driver: 535 or 535.104.05.", for_several=_FOR_SEVERAL_DRIVERS),
]
Targets = Annotated[
    list[Path] | None,
    option("--target", "FILE", _ASSUME, "A snapshot's GPUs and driver, or a target in the settings. Repeatable."),
]
With = Annotated[list[str] | None, option("--with", "NAME==VERSION", _ASSUME, "As if this were installed. Repeatable.")]
Without = Annotated[list[str] | None, option("--without", "NAME", _ASSUME, "As if this were uninstalled. Repeatable.")]
Probe = Annotated[bool, option("--probe", None, _WORK, "Confirm by running small torch operations in a child process.")]
Keep = Annotated[
    list[str] | None,
    option("--keep", "NAME", _POLICY, "A package, or driver, that the fix must not change. Repeatable."),
]
Output = Annotated[
    Path | None,
    option(
        "--output",
        "FILE",
        _OUTPUT,
        "Write to this file, atomically. Never over an input.",
        "-o",
        for_several=_FOR_SEVERAL_OUTPUTS,
    ),
]
Also = Annotated[list[str] | None, option("--also", "FORMAT=FILE", _OUTPUT, "Write another format too. Repeatable.")]
Redact = Annotated[
    bool, option("--redact", None, _OUTPUT, "Remove host and user names, IP addresses, home paths and serials.")
]
Verbose = Annotated[bool, option("--verbose", None, _OUTPUT, "Show all that the text leaves out or counts.", "-v")]


def outputs(
    format: str, display: "Display", also: list[str] | None, formats: tuple[str, ...]
) -> dict[Path | None, str]:
    """The format to write to each file. None is standard output."""
    wanted = {display.output: format}
    for text in also or ():
        name, _, file = text.partition("=")
        if name not in formats or not file:
            raise InputError(f"--also takes FORMAT=FILE, with one of {', '.join(formats)}, and not {text!r}")
        path = next((each for each in wanted if each and os.path.realpath(each) == os.path.realpath(file)), Path(file))
        if wanted.setdefault(path, name) != name:
            raise InputError(f"{file} cannot hold both {wanted[path]} and {name}")
    return wanted


def format_option(formats: tuple[str, ...]) -> Option:
    """For `Annotated[str, format_option(...)]`."""
    help = f"One of {', '.join(formats)}." if formats[1:] else f"Only {formats[0]}."
    return option("--format", "NAME", _OUTPUT, help, "-f", choices=formats, for_several=_FOR_SEVERAL_OUTPUTS)


class Source(NamedTuple):
    """What to audit."""

    python: Annotated[str | None, option("--python", "PATH", _AUDIT, "An interpreter, or an environment's folder.")] = (
        None
    )
    root: Annotated[Path | None, option("--root", "DIR", _AUDIT, "An unpacked file system. Nothing in it is run.")] = (
        None
    )
    image: Annotated[str | None, option("--image", "PATH", _AUDIT, "A docker save archive or an OCI layout.")] = None
    platform: Annotated[
        str | None, option("--platform", "OS/ARCH", _AUDIT, "linux/arm64, say: of the image, or for matrix.")
    ] = None
    files: Annotated[
        list[str] | None,
        option("--from", "FILE", _AUDIT, "A snapshot, report, lock file or paste; - is standard input. Repeatable."),
    ] = None
    example: Annotated[
        str | None, option("--example", "NAME", _AUDIT, "A bundled one: new-gpu, old-driver, mapping-error, healthy.")
    ] = None


class Assumptions(NamedTuple):
    """What to assume."""

    gpus: Gpus = None
    driver: DriverVersion = None
    targets: Targets = None
    with_: With = None
    without: Without = None


class Work(NamedTuple):
    """What the job does."""

    uses: Annotated[
        list[str] | None,
        option("--uses", "FEATURE", _WORK, "compile, extensions, bf16, distributed, a package, ... Repeatable."),
    ] = None
    code: Annotated[
        list[Path] | None, option("--code", "PATH", _WORK, "Training code to read, never to run. Repeatable.")
    ] = None


class Rules(NamedTuple):
    """What counts, and what is known."""

    fail_on: Annotated[
        FailOnChoice | None, option("--fail-on", None, _POLICY, "Exit with 1 from this severity. Default: error.")
    ] = None
    strict: Annotated[
        bool | None, option("--strict/--no-strict", None, _POLICY, "Exit with 3 on any unknown, or never.")
    ] = None
    ignore: Annotated[
        list[str] | None, option("--ignore", "ID", _POLICY, "A rule or entry to set aside. Repeatable.")
    ] = None
    expect_gpus: Annotated[int | None, option("--expect-gpus", "N", _POLICY, "Fail with fewer GPUs.", least=1)] = None


class Site(NamedTuple):
    """A site's own settings and knowledge."""

    config: Annotated[Path | None, option("--config", "FILE", _POLICY, "Settings, in place of pyproject.toml's.")] = (
        None
    )
    entries: Annotated[
        list[Path] | None, option("--entries", "DIR", _POLICY, "More known-error entries. Repeatable.")
    ] = None
    matrices: Annotated[
        list[Path] | None, option("--matrices", "DIR", _POLICY, "Rows to lay over the matrices. Repeatable.")
    ] = None
    lang: Annotated[
        LangChoice | None, option("--lang", None, _OUTPUT, "For known-error entries. Default: the locale's.")
    ] = None


class Display(NamedTuple):
    """Where the result goes, and how much of it."""

    output: Output = None
    redact: Redact = False
    verbose: Verbose = False


_GROUPS = (Source, Assumptions, Work, Rules, Site, Display)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Offer each group's options one by one, and hand them to `command` together. Its outputs spare its inputs."""
    hints, flat, groups = inspect.get_annotations(command, eval_str=True), [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if hints[name] not in _GROUPS:
            flat.append(parameter.replace(annotation=hints[name], kind=parameter.KEYWORD_ONLY))
            continue
        groups[name] = hints[name]
        for field, hint in inspect.get_annotations(hints[name]).items():
            default = hints[name]._field_defaults[field]
            flat.append(inspect.Parameter(field, parameter.KEYWORD_ONLY, default=default, annotation=hint))

    @functools.wraps(command)
    def run(**given: Any) -> None:
        files = [given.get("output"), *(text.partition("=")[2] for text in given.get("also") or ())]
        packed = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        with sparing_inputs(Path(file) for file in files if file and str(file) != "-"):
            command(**packed, **given)

    return with_parameters(run, flat)


def with_parameters(function: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function
